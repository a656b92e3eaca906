import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import (
    put,
    run_cli,
    surface,
    voc_xml,
)

import blemish
from blemish.data.synthetic import write_class_folders


def test_defects_of_an_unknown_class_count_and_unreadable_images_flatter_nothing(classifier, tmp_path):
    data = tmp_path / "data"
    write_class_folders(data, 5, (64, 64), seed=8)
    (data / "good").rename(data / "OK")
    for seed in range(12):  # labelled defects that the model cannot see
        put(data / "dent" / f"{seed}.png", surface(500 + seed, (64, 64), 0))
    passed = [
        r.verdict == "pass" for r in classifier.model.predict_many(data) if "/OK/" not in Path(r.image).as_posix()
    ]
    whole = blemish.evaluate(classifier, data, out=tmp_path / "report")
    assert whole.figures["escape_rate"] == np.mean(passed) > 0.2 and whole.promise.good_parts == 5
    assert blemish.evaluate(classifier, data, classes="pit").figures["escape_rate"] == np.mean(passed)
    assert blemish.evaluate(classifier, data, classes="dent=good").promise.defective_parts == 20
    assert blemish.calibrate(classifier, tmp_path / "m.onnx", data).card.thresholds.evidence.defective_groups == 32
    for name in ("OK/empty.jpg", "dent/empty.jpg"):
        put(data / name, b"")
    unread = blemish.evaluate(classifier, data)
    assert unread.intervals["escape_rate"] == whole.intervals["escape_rate"]
    assert unread.figures["review_rate"] == pytest.approx((37 * whole.figures["review_rate"] + 2) / 39)
    assert unread.promise.good_pass_rate == pytest.approx(whole.promise.good_pass_rate * 5 / 6)
    shutil.copytree(data / "dent", tmp_path / "only/dent")
    assert (
        " of 12 independent"
        in run_cli("evaluate", classifier.folder, tmp_path / "only", "--out", tmp_path / "r").stdout
    )


def test_unknown_boxes_count_unless_they_lie_outside_the_region(detector, tmp_path):
    for number, box in enumerate([("dent", 5, 5, 20, 20), ("dent", 100, 70, 120, 90), ("pit", 5, 5, 9, 9)]):
        put(tmp_path / f"data/{number}.png", surface(number, (128, 96), 0))
        put(tmp_path / f"data/{number}.xml", voc_xml(box, size=(128, 96), filename=f"{number}.png"))
    cropped = blemish.calibrate(detector, tmp_path / "m.onnx", region=[0, 0, 64, 64])
    assert [blemish.evaluate(m, tmp_path / "data").promise.defective_parts for m in (detector, cropped)] == [3, 2]
    assert blemish.evaluate(detector, tmp_path / "data", classes="dent=good").promise.defective_parts == 1


@pytest.mark.slow
def test_a_class_that_training_left_out_still_counts(small, tmp_path):
    run = blemish.train(small["classify"], tmp_path, epochs=1, classes="good,pit", precision="float")
    assert "left out" in run.metrics["promise"]["statement"]
    counted = blemish.evaluate(run, small["classify"]).promise.defective_parts
    assert counted == run.metrics["promise"]["defective_parts"] + 15
