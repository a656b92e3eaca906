import json

import cv2
import numpy as np
import pytest
from conftest import surface

import blemish
from blemish.data.synthetic_defects import noise
from blemish.inference.ood import OodDetector, blank_shares, brightness
from blemish.pretraining.surfaces import generated_surface


@pytest.fixture(scope="module")
def sheet(detector):
    """A large sound frame that passes."""
    frames = (surface(seed, (512, 288), 0) for seed in range(20))
    return next(frame for frame in frames if detector.model.predict(frame).verdict == "pass")


def covered(pixels, where, cover):
    changed = pixels.copy()
    changed[where] = cv2.GaussianBlur(pixels, (0, 0), 5)[where] if cover == "smear" else cover
    return changed


@pytest.mark.parametrize("cover", [0, 128, 255, "smear"])
def test_a_covered_quarter_is_named_unless_it_lies_outside_the_region(cover, detector, sheet, tmp_path):
    frame = covered(sheet, np.s_[:, :128], cover)
    result = detector.model.predict(frame)
    assert result.verdict == "review" and "in the area [0, 0, " in result.reason
    assert int(result.reason.split(", ")[-2]) <= 256
    for region, verdict in (([140, 0, 512, 288], "pass"), ([60, 0, 512, 288], "review")):
        assert blemish.calibrate(detector, tmp_path / "m.onnx", region=region).predict(frame).verdict == verdict


@pytest.mark.parametrize("name", ["classifier", "detector"])
@pytest.mark.parametrize("cover", [0, 128, 255])
def test_a_partly_covered_frame_of_the_usual_size_never_passes(name, cover, request):
    model = request.getfixturevalue(name).model
    width, height = model.card.input_size
    frames = [covered(surface(s, (width, height), 0), np.s_[: height // 2, width // 2 :], cover) for s in range(10)]
    for result in model.predict_many(frames):
        area = np.array(json.loads(result.reason.partition("in the area")[2]))
        assert result.verdict == "review" and area == pytest.approx([width // 2, 0, width, height // 2], abs=width / 8)


def test_a_defect_in_sight_fails_a_frame_that_is_covered_elsewhere(detector, sheet, examples):
    frame, bad = covered(sheet, np.s_[:, :128], 0), examples[1]
    frame[-96:, -128:] = (bad * (sheet[-96:, -128:].mean() / bad.mean())).clip(0, 255)
    assert detector.model.predict(frame).verdict == "fail"


def test_the_road_model_takes_no_brushed_metal_for_road_and_sees_a_covered_quarter():
    grey = 130 + sum(9 * noise((384, 384), (grain, grain), np.random.default_rng(grain)) for grain in (1, 2, 5))
    pixels, model = np.dstack([grey.clip(0, 255).astype(np.uint8)] * 3), blemish.load("pavement")
    assert all(model.predict(surface(seed, (512, 512), 0)).novelty > 1 for seed in range(5))
    check = OodDetector(model.card.familiar)
    assert check.blank_area(pixels) is None
    assert check.blank_area(covered(pixels, np.s_[:, :96], 255)).cause == "overexposed"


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


@pytest.mark.parametrize("size", [(64, 64), (160, 96), (33, 7)])
def test_views_measured_together_measure_as_each_does_alone(size):
    rng = np.random.default_rng(0)
    views = rng.integers(0, 256, (6, size[1], size[0], 3), np.uint8)
    views[1], views[2, -size[1] // 3 :], views[3, : size[1] // 2] = 0, 255, 128
    together = blank_shares(views)
    assert np.array_equal(together, [blank_shares(view[None])[0] for view in views])
    assert together[1].tolist() == [1, 0, 1, 1] and not together[0].any()
    assert brightness(views) == pytest.approx([view[::16].mean() for view in views])
