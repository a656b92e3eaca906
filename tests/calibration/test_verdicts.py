import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from blemish.inference.scores import box_chances, least_box_score
from conftest import csv_rows, json_rows, put, run_cli, snapshot, surface

import blemish
from blemish import BlemishError
from blemish.calibration.scores import _box_calibration, _class_calibration
from blemish.calibration.thresholds import with_thresholds
from blemish.core.boxes import Boxes
from blemish.core.card import Card, Evidence, Thresholds
from blemish.data.dataset import content_digest
from blemish.data.synthetic import surface_with_defects, write_class_folders, write_voc
from blemish.inference.model_file import with_metadata
from blemish.inference.verdicts import Finding, judge
from blemish.metrics.intervals import exact_bound
from blemish.pretraining.surfaces import generated_surface

CARD = Card(task="classify", network="", classes=("pit", "good", "dent"), input_size=(64, 64), good_class="good")


def test_an_allowance_for_escapes_never_passes_a_clear_defect():
    evidence = Evidence([0.01] * 50, np.linspace(0.9, 1, 50).tolist(), 50, 50)
    limits = with_thresholds(CARD, evidence, 0.2, 0.02).thresholds
    assert (limits.pass_below, limits.fail_from) == (0.5, 0.5)


def test_calibration_undoes_overconfidence():
    rng = np.random.default_rng(0)
    true = rng.dirichlet(np.ones(3), 4000)
    labels, boastful = (rng.random((4000, 1)) > true.cumsum(1)).sum(1), true**2 / (true**2).sum(1, keepdims=True)
    assert _class_calibration(boastful, labels)[0] == pytest.approx(0.5, abs=0.04)
    scores = rng.random(8000)
    assert _box_calibration(scores, rng.random(8000) < box_chances(scores, (1.5, 1.0))) == pytest.approx(
        (1.5, 1.0), abs=0.12
    )
    assert box_chances(np.array(least_box_score(0.3, (1.5, 1.0))), (1.5, 1.0)) == pytest.approx(0.2995, abs=0.0005)


def test_the_three_verdicts():
    card = CARD.changed(thresholds=Thresholds(pass_below=0.1, fail_from=0.7))

    def verdicts(card, *chances, objection=None):
        return [judge(card, Finding(np.array([c, 1 - c, 0]), (9, 9), objection), None).verdict for c in chances]

    assert verdicts(card, 0.09, 0.1, 0.69, 0.7) == ["pass", "review", "review", "fail"]
    assert verdicts(card, 0.0, 1.0, objection="dark") == ["review", "review"]
    assert verdicts(CARD.changed(good_class=None), 0.0, 1.0) == ["fail", "fail"]
    faint = Finding(Boxes(np.array([[1.0, 1, 5, 5]]), np.array([0]), np.array([0.15])), (9, 9))
    result = judge(card.changed(task="detect", good_class=None), faint, None)
    assert (result.verdict, [d.score for d in result.detections]) == ("review", [0.15])


@pytest.mark.parametrize("name", ["classifier", "detector"])
def test_unfamiliar_images_never_pass_and_ordinary_ones_do(name, request):
    model, rng = request.getfixturevalue(name).model, np.random.default_rng(7)
    size = model.card.input_size
    good = [
        cv2.imencode(".jpg", surface(1000 + seed, size, 0), (cv2.IMWRITE_JPEG_QUALITY, 90))[1] for seed in range(100)
    ]
    ordinary = list(model.predict_many(image.tobytes() for image in good))
    assert (
        sum(r.reason.startswith("unfamiliar") for r in ordinary) <= 5
        and sum(r.verdict == "pass" for r in ordinary) >= 70
    )
    good = [cv2.imdecode(image, cv2.IMREAD_COLOR) for image in good[:20]]
    resaved = [
        cv2.imencode(".jpg", (0.85 * p).astype(np.uint8), (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes() for p in good
    ]
    assert sum(result.reason.startswith("unfamiliar") for result in model.predict_many(resaved)) <= 2
    strange = {
        "darker": [pixels // 5 for pixels in good],
        "blurred or blank": [*(cv2.GaussianBlur(p, (0, 0), 3) for p in good), np.full_like(good[0], 130)],
        "": [cv2.resize(generated_surface(128, rng)[0], size) for _ in range(30)],
    }
    for cause, images in strange.items():
        results = list(model.predict_many(images))
        flagged = [r.verdict == "review" and r.reason.startswith(f"unfamiliar image: {cause}") for r in results]
        assert np.mean(flagged) >= 0.95, cause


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


def test_thresholds_are_set_again_without_training(detector, tmp_path):
    before = snapshot(detector.folder)
    write_voc(tmp_path / "new", 40, (128, 96), seed=4)
    for path in sorted((tmp_path / "new/images").iterdir())[::4]:  # labelled defects that no model can see
        put(path, surface(int(path.stem), (128, 96), 0))
    strict, loose = (
        blemish.calibrate(detector, tmp_path / f"{r}.onnx", tmp_path / "new", max_escape=r) for r in (0.05, 0.6)
    )
    assert strict.card.thresholds.pass_below < loose.card.thresholds.pass_below
    escapes = [blemish.evaluate(model, tmp_path / "new").figures["escape_rate"] for model in (strict, loose)]
    assert escapes[0] <= 0.05 < escapes[1] <= 0.6
    done = run_cli("calibrate", loose.path, "--max-escape", 0.05, "--out", tmp_path / "again.onnx")
    assert done.returncode == 0 and blemish.load(tmp_path / "again.onnx").card.thresholds == strict.card.thresholds
    for out, settings, cause in (
        (detector.model_file, {}, "another --out"),
        (tmp_path / "m.onnx", {"max_escape": 5}, "0.05"),
        (tmp_path / "m.onnx", {"min_size": {"dent": 3}}, "no class"),
        (tmp_path / "m.onnx", {"region": [9, 9, 1, 1]}, "empty"),
    ):
        with pytest.raises(BlemishError, match=cause):
            blemish.calibrate(detector, out, **settings)
    assert snapshot(detector.folder) == before


def test_thresholds_rest_on_no_copy_of_a_training_image(tmp_path):
    model, data = blemish.load(Path(__file__).parents[1] / "format-1" / "run"), tmp_path / "data"
    write_voc(data, 12, (128, 96), seed=4)
    trained = {}
    for path in sorted((data / "images").iterdir())[:4]:
        trained[content_digest(path.read_bytes())] = "train"
        put(path.with_stem(f"copy{path.stem}"), cv2.imread(str(path))[..., ::-1], quality=85)
    put(tmp_path / "m.onnx", with_metadata(model.content[: model.card.graph_bytes], model.card, trained))
    evidence = blemish.calibrate(tmp_path / "m.onnx", tmp_path / "new.onnx", data).card.thresholds.evidence
    assert len(evidence.good) + len(evidence.defective) == 8


def test_the_factorys_rules_are_kept_in_the_model_file(detector, tmp_path):
    pixels, (shape,) = surface_with_defects((128, 96), ["stain"], np.random.default_rng(0))
    side, outside = max(shape.x1 - shape.x0, shape.y1 - shape.y0), [0, 0, 128, 4] if shape.y0 > 15 else [0, 92, 128, 96]
    rules = [
        {},
        {"region": outside},
        {"region": [0, 0, 128, 96]},
        {"min_size": {"Stain": 2 * side}},
        {"min_size": {"stain": side / 2, "pit": 99}},
    ]
    verdicts = [blemish.calibrate(detector, tmp_path / "m.onnx", **rule).predict(pixels).verdict for rule in rules]
    assert verdicts == ["fail", "pass", "fail", "pass", "fail"]
    write_voc(tmp_path / "data", 20, (128, 96), seed=4)
    lenient = blemish.calibrate(detector, tmp_path / "m.onnx", min_size={"stain": 500})
    assert blemish.evaluate(lenient, tmp_path / "data").per_class["stain"]["boxes"] == 0


def test_a_part_gets_the_worst_verdict_of_its_shots(detector, tmp_path):
    images = [surface(seed, (128, 96), seed % 2) for seed in range(20)]
    good, bad = (
        next(i for i in images if detector.model.predict(i).verdict == verdict) for verdict in ("pass", "fail")
    )
    for name, content in {"A_1": good, "A_2": bad, "B_1": good, "B_2": good, "C_1": good, "C_2": b""}.items():
        put(tmp_path / "shots" / f"{name}.png", content)
    run_cli("calibrate", detector.folder, "--part-pattern", r"(.+)_\d", "--out", tmp_path / "m.onnx")
    done = run_cli("predict", tmp_path / "m.onnx", tmp_path / "shots", "--parts", tmp_path / "parts.csv")
    assert [row["part"] for row in json_rows(done.stdout)] == list("AABBCC")
    assert [tuple(row.values()) for row in csv_rows(tmp_path / "parts.csv")] == [
        ("A", "fail", "2"),
        ("B", "pass", "2"),
        ("C", "review", "2"),
    ]
    assert detector.model.predict_part([good, bad]).verdict == "fail"


def test_a_classifier_sees_only_its_region(small, tmp_path):
    model = blemish.train(
        small["classify"], tmp_path, epochs=1, rules={"region": [0, 0, 64, 40]}, precision="float"
    ).model
    pixels, changed = surface(1, (64, 64)), surface(1, (64, 64))
    changed[40:] = 0
    assert model.predict(changed) == model.predict(pixels) != model.predict(pixels[::-1])
    assert "region" in model.predict(pixels[:30]).error


def test_a_set_with_defects_only_among_its_test_images_trains_on_good_ones(small, tmp_path):
    shutil.copytree(small["classify"] / "good", tmp_path / "data/train/good")
    write_class_folders(tmp_path / "data/test", 2, (64, 64), seed=1)
    run = blemish.train(tmp_path / "data", tmp_path / "run", epochs=1, precision="float")
    assert run.model.card.classes == ("good", "anomaly") and run.metrics["promise"]["defective_parts"] == 8


def test_good_images_alone_make_a_model_that_passes_or_asks(class_data, tmp_path):
    shutil.copytree(class_data / "good", tmp_path / "OK")
    run = blemish.train(tmp_path / "OK", tmp_path / "run", epochs=20, precision="float")
    assert run.metrics["promise"]["escape_bound"] is None and "escape_rate" not in run.metrics
    write_class_folders(tmp_path / "new", 25, (64, 64), seed=5)
    (tmp_path / "new/good").rename(tmp_path / "new/ok")
    assert {result.verdict for result in run.model.predict_many(tmp_path / "new")} == {"pass", "review"}
    evaluation = blemish.evaluate(run, tmp_path / "new")
    assert evaluation.figures["escape_rate"] <= 0.1 and evaluation.promise.good_pass_rate >= 0.6
