import cv2
import numpy as np
import pytest
from conftest import put, saved, surface
from PIL import Image

import blemish
from blemish import BlemishError
from blemish.data.synthetic import surface_with_defects


def test_an_image_that_does_not_reach_the_region_never_passes(detector, examples, tmp_path):
    model = blemish.calibrate(detector, tmp_path / "m.onnx", region=[200, 0, 300, 90])
    assert "region" in model.predict(examples[0]).error


@pytest.mark.parametrize(("suffix", "options"), [("tiff", {}), ("png", {}), ("webp", {"lossless": True})])
def test_the_worst_page_decides(suffix, options, detector, examples, tmp_path):
    good, bad = examples
    path = put(tmp_path / f"a.{suffix}", saved([good, bad, good[::-1]], suffix, **options))
    model, alone = detector.model, detector.model.predict(bad)
    with Image.open(path) as opened:
        results = [model.predict(path), model.predict(opened), *model.predict_many([path, opened.copy()])]
    assert [(r.verdict, r.page) for r in results] == [("fail", 2)] * 3 + [("pass", 1)]
    assert results[0].detections == alone.detections
    assert model.predict(saved([good, good * 0], suffix, **options)).verdict == "review"


def test_opencvs_frames_and_its_none(detector, examples):
    model, frame = detector.model, (examples[1] * (1.0, 0.9, 0.8)).astype(np.uint8)
    as_opencv = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR)
    assert model.predict(as_opencv, bgr=True) == model.predict(frame) != model.predict(as_opencv)
    assert model.predict(cv2.cvtColor(frame, cv2.COLOR_RGB2BGRA), bgr=True) == model.predict(frame)
    assert model.predict_part([as_opencv], bgr=True).shots == list(model.predict_many([frame]))
    for call in (model.predict, model.predict_many):
        with pytest.raises(BlemishError, match="None"):
            call(None)
    assert [bool(result.error) for result in model.predict_many([None, frame, 7])] == [True, False, True]


def test_every_kind_of_source_gives_one_result(detector, tmp_path):
    pixels = surface(3, (160, 120), 2)
    path = put(tmp_path / "a.png", pixels)
    sources = [path, str(path), path.read_bytes(), Image.open(path), pixels]
    results = [*map(detector.model.predict, sources), *detector.model.predict_many(sources)]
    boxes = np.array([[detection.box for detection in result.detections] for result in results])
    assert boxes.size and np.ptp(boxes, axis=0).max() <= 0.02
    assert detector.model.predict(pixels / 255).verdict == "review"


def test_boxes_are_in_pixels_of_the_original(detector):
    pixels, (shape,) = surface_with_defects((128, 96), ["stain"], np.random.default_rng(0))
    (box, *_) = blemish.load(detector, tile=0).predict(pixels.repeat(2, 0).repeat(5, 1)).detections
    assert np.array(box.box) / (5, 2, 5, 2) == pytest.approx(shape.corners, abs=5)


def test_min_score_lists_boxes_and_never_changes_a_verdict(detector):
    images = [surface(seed, (128, 96), seed % 2) for seed in range(12)]
    low, usual, high = (list(detector.model.predict_many(images, min_score=s)) for s in (0.001, None, 1.0))
    assert (
        [(r.verdict, r.label) for r in low]
        == [(r.verdict, r.label) for r in usual]
        == [(r.verdict, r.label) for r in high]
    )
    assert {r.verdict for r in usual} >= {"pass", "fail"} and not any(r.detections for r in high)
    assert all(a.detections[: len(b.detections)] == b.detections for a, b in zip(low, usual, strict=True))
    assert sum(len(r.detections) for r in low) > sum(len(r.detections) for r in usual)
