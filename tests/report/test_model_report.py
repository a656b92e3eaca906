from conftest import put
from dark_spots import plate, write_model

import blemish
from blemish.data.synthetic import write_class_folders
from blemish.metrics.intervals import exact_bound
from blemish.report.model_report import TrainingSummary, write_report


def test_the_report_claims_only_what_its_parts_show(detector, classifier, class_data, tmp_path):
    promise = detector.metrics["promise"]
    escaped = round(detector.metrics["escape_rate"] * promise["defective_parts"])
    assert promise["escape_bound"] == exact_bound(escaped, promise["defective_parts"]) > 0.05
    assert detector.metrics["intervals"]["escape_rate"] == [0, promise["escape_bound"]]
    assert f"{promise['more_defective_parts']} more defective parts" in detector.report.read_text("utf-8")
    write_class_folders(tmp_path, 6, (64, 64), seed=3)
    put(
        tmp_path / "groups.csv",
        "image,group\n" + "".join(f"{p.relative_to(tmp_path)},{p.parent.name}\n" for p in tmp_path.rglob("*.jpg")),
    )
    evaluation = blemish.evaluate(classifier, tmp_path)
    assert evaluation.promise.defective_parts == 4
    assert evaluation.intervals["escape_rate"] == (0, exact_bound(round(4 * evaluation.figures["escape_rate"]), 4))
    assert "thresholds were set on" in " ".join(blemish.evaluate(classifier, class_data, split="val").notes)


def test_a_detectors_confusion_agrees_with_its_recall_and_its_weakest_class_is_named(detector):
    rows, page = detector.metrics["per_class"], detector.report.read_text("utf-8")
    for place, (counts, row) in enumerate(zip(detector.metrics["box_confusion"], rows.values(), strict=False)):
        assert (sum(counts), counts[place] / sum(counts)) == (row["boxes"], row["recall"])
    if len({row["f1"] for row in rows.values()}) > 1:
        assert f"The weakest class is {min(rows, key=lambda name: rows[name]['f1'])}:" in page
    assert "no label (false)" in page and "Train, balanced" in page


def test_an_anomaly_report_names_its_weakest_kind_and_has_no_balanced_column(tmp_path):
    for n, (kind, shade) in enumerate((("good", 140), ("pit", 40), ("haze", 136))):
        put(tmp_path / f"data/{kind}/{n}.png", plate(n, spots=[(8 * n, 8, 30, 30)], shade=shade))
    model = write_model(tmp_path / "model.onnx")
    training = TrainingSummary([], {}, {"Train": {"good": 9}, "Train, balanced (an epoch)": {"good": 7}}, [])
    write_report(tmp_path, blemish.evaluate(model, tmp_path / "data"), model, tmp_path, training)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "The weakest class is haze: Recall 0.0%" in page and "<th>Train</th>" in page and "balanced" not in page
