from conftest import put

import blemish
from blemish.data.synthetic import write_class_folders
from blemish.metrics.intervals import exact_bound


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
