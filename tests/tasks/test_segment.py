"""A segmenter's measurements and verdicts, with a hand-made model that outlines whatever is dark."""

import cv2
import numpy as np
import pytest
from conftest import json_rows, put, run_cli
from dark_spots import plate, write_model
from PIL import Image
from sklearn.metrics import f1_score, jaccard_score

import blemish
from blemish import BlemishError
from blemish.cli.options import rules_from
from blemish.core.card import Limits, Rules
from blemish.core.images import cut_out
from blemish.core.polygons import painted
from blemish.data.class_maps import class_map
from blemish.data.loading import load_dataset
from blemish.data.synthetic_scratches import coverage, write_scratches
from blemish.metrics.segmentation import pixel_confusion, pixel_figures
from blemish.training.plan import Framing
from blemish.training.tasks import TRAINING_TASKS

LARGE = (200, 160)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("segmenter") / "dark.onnx", "segment")


def ruled(model, **rules):
    return model.changed(model.card.changed(rules=Rules().changed(rules)))


def marked(*cracks, stains=(), faint=(), size=LARGE):
    pixels = plate(0, size, cracks)
    for boxes, colour in ((stains, (90, 10, 10)), (faint, 91)):
        for x0, y0, x1, y1 in boxes:
            pixels[y0:y1, x0:x1] = colour
    return pixels


def test_a_curved_hairline_across_many_tiles_is_one_defect_of_its_true_size(model):
    truth = coverage(LARGE, 190, 2, np.random.default_rng(3)) >= 0.5
    pixels = marked()
    pixels[truth] = 40
    result = model.at_scale(0.05).predict(pixels)
    (crack,) = result.detections
    assert result.tiles > 6 and result.verdict == "fail" and np.array_equal(result.mask, truth)
    assert (crack.length_px, crack.width_px) == (pytest.approx(190, rel=0.03), pytest.approx(2, abs=1))
    assert (crack.length_mm, crack.area_mm2) == pytest.approx((crack.length_px / 20, truth.sum() / 400), rel=1e-3)
    assert f1_score(truth.ravel(), painted([(1, np.array(crack.outline))], LARGE).ravel()) > 0.8


def test_an_image_that_is_stretched_to_the_input_is_measured_in_its_own_pixels(model):
    for box in ((10, 20, 60, 26), (20, 5, 26, 55)):
        (crack,) = model.predict(plate(0, (84, 62), [box])).detections
        assert (crack.length_px, crack.width_px) == pytest.approx((50, 6), abs=1.2) and crack.length_mm is None


def test_a_crack_that_leaves_a_stain_is_judged_as_a_crack(model):
    pixels = marked((60, 78, 160, 82), stains=[(20, 60, 60, 100)])
    result = ruled(model, allow={"stain": {"area": 5000}}).predict(pixels)
    assert (result.verdict, result.label) == ("fail", "crack")
    assert [(d.label, d.allowance, d.area_px) for d in result.detections] == [
        ("crack", None, 400),
        ("stain", "within", 1600),
    ]
    assert np.bincount(result.mask.ravel())[1:].tolist() == [400, 1600]


@pytest.mark.parametrize(
    ("cracks", "verdict", "standing"),
    [
        ([(50, 50, 130, 53)], "pass", "within"),
        ([(50, 50, 148, 53)], "review", "near"),
        ([(50, 50, 153, 53)], "review", "near"),
        ([(50, 50, 170, 53)], "fail", "over"),
        ([(50, 50, 90, 56)], "review", "near"),
        ([(50, 50, 90, 59)], "fail", "over"),
        ([(20, 50, 80, 53), (85, 50, 145, 53)], "fail", "over"),  # one crack with a gap
        ([(20, 50, 80, 53), (100, 50, 160, 53)], "review", "near"),  # perhaps one crack
        ([(20, 50, 80, 53), (20, 70, 80, 73)], "pass", "within"),
        ([(0, 50, 70, 53)], "review", "near"),  # it may go on beyond the image
        ([(20, 20, 60, 23), (20, 90, 170, 93)], "fail", "over"),
    ],
)
def test_limits_in_millimetres(model, cracks, verdict, standing):
    limited = ruled(model, mm_per_pixel=0.05, allow={"crack": {"length": 5, "width": 0.3}})
    result = limited.predict(marked(*cracks))
    assert (result.verdict, result.detections[0].allowance) == (verdict, standing)
    assert (result.risk < limited.card.thresholds.pass_below) == (verdict == "pass")


def test_what_is_faint_or_shrunken_is_not_allowed_unseen(model):
    limited = ruled(model, allow={"crack": {"length": 100}})
    for pixels in (marked((20, 50, 60, 53), faint=[(60, 50, 180, 53)]), marked(faint=[(20, 50, 180, 53)])):
        result = limited.predict(pixels)
        assert result.verdict == "review" and result.detections[0].length_px > 150
    assert model.predict(marked(faint=[(20, 50, 30, 53)])).verdict == "review"
    short, limited = plate(0, (32, 32), [(6, 10, 26, 13)]), ruled(model, allow={"crack": {"length": 30}})
    assert limited.predict(short).verdict == "review"
    assert limited.predict(cv2.copyMakeBorder(short, 16, 16, 16, 16, cv2.BORDER_REPLICATE)).verdict == "pass"


def test_only_defects_that_reach_into_the_region_count_and_they_count_whole(model):
    inside = ruled(model, region=(100, 0, 200, 160))
    assert inside.predict(marked((20, 50, 90, 53))).verdict == "pass"
    assert inside.predict(marked((20, 50, 110, 53))).detections[0].length_px == pytest.approx(90, abs=1)


def test_limits_keep_their_meaning_when_a_scale_comes_or_goes():
    in_pixels = Rules(allow={"a": Limits(length=100, area=400)})
    in_mm = in_pixels.changed({"mm_per_pixel": 0.5})
    assert in_mm.allow == {"a": Limits(length=50, area=100)} and in_mm.changed({"mm_per_pixel": None}) == in_pixels
    assert in_mm.changed({"mm_per_pixel": 0.1}).allow == in_mm.allow


@pytest.mark.parametrize(
    ("allow", "cause"),
    [
        ("crack.length=0,3", "decimal point"),
        ("crack.depth=1", "length, width or area"),
        ("crack=5", "length, width or area"),
        ("crack.length=5,crack.length=6", "twice"),
        ("crack.length=0", "A rule is wrong"),
        ("dent.length=5", "no class 'dent'"),
    ],
)
def test_a_wrong_limit_is_named(model, allow, cause, tmp_path):
    with pytest.raises(BlemishError, match=cause):
        blemish.calibrate(model.path, tmp_path / "out.onnx", **rules_from(None, None, None, None, allow))


def test_other_tasks_refuse_a_scale(tmp_path):
    with pytest.raises(BlemishError, match="measures nothing"):
        write_model(tmp_path / "anomaly.onnx").at_scale(0.1)


def test_escapes_are_counted_against_the_limits_and_pixels_against_all_labels(model, tmp_path):
    # The true length of each crack, and how much of it shows.
    for number, (length, shown) in enumerate([(0, 0), (30, 30), (40, 40), (150, 150), (160, 160), (150, 30)]):
        mask, y = np.zeros(LARGE[::-1], np.uint8), 20 + 20 * number
        mask[y : y + 4, 20 : 20 + length] = 1
        put(tmp_path / "data" / "images" / f"{number}.png", plate(number, LARGE, [(20, y, 20 + shown, y + 4)]))
        put(tmp_path / "data" / "masks" / f"{number}.png", mask)
    put(tmp_path / "data" / "classes.txt", "crack\n")
    found = blemish.evaluate(ruled(model, allow={"crack": {"length": 100}}), tmp_path / "data")
    assert (found.promise.defective_parts, found.promise.good_parts, found.promise.good_pass_rate) == (3, 3, 1)
    assert found.figures["escape_rate"] == 1 / 3 and found.mistakes[0].sample.name == "images/5.png"
    assert found.figures["pixel_f1"] == pytest.approx(2 * 410 / (410 + 530))
    assert found.figures["length_error"] == found.figures["width_error"] == 0
    assert blemish.evaluate(model, tmp_path / "data").figures["escape_rate"] == 0


def test_pixel_figures_equal_scikit_learns():
    truth, found = np.random.default_rng(0).choice(4, (2, 50, 40), p=(0.7, 0.2, 0.05, 0.05)).astype(np.uint8)
    figures = pixel_figures(pixel_confusion(truth, found, 3))
    assert figures["pixel_f1"] == pytest.approx(
        f1_score(truth.ravel(), found.ravel(), labels=[1, 2, 3], average="macro")
    )
    assert figures["miou"] == pytest.approx(jaccard_score(truth.ravel(), found.ravel(), average="macro"))


@pytest.mark.slow
def test_the_commands_keep_limits_in_the_model_file_and_write_masks(model, tmp_path):
    options = ("--mm-per-pixel", 0.05, "--allow", "Crack.length=5, crack.width=0.3")
    assert run_cli("calibrate", model.path, "--out", tmp_path / "limits.onnx", *options).returncode == 0
    put(tmp_path / "in" / "a.png", marked((50, 50, 130, 53)))
    done = run_cli("predict", tmp_path / "limits.onnx", tmp_path / "in", "--masks", tmp_path / "masks")
    (row,) = json_rows(done.stdout)
    assert (row["verdict"], row["reason"], row["detections"][0]["width_mm"]) == ("pass", "within the limits", 0.15)
    assert np.asarray(Image.open(tmp_path / "masks" / "a.png")).sum() == 240
    farther = blemish.load(tmp_path / "limits.onnx", mm_per_pixel=0.1)
    assert farther.predict(tmp_path / "in" / "a.png").verdict == "fail"


def test_large_images_with_thin_defects_train_on_tiles_that_keep_their_masks(tmp_path):
    write_scratches(tmp_path, 3, (1100, 700), (500, 600), (2, 3))
    dataset, task = load_dataset(tmp_path), TRAINING_TASKS["segment"]
    assert task.choose_tile(dataset, None, True) == 512
    whole = {sample.name: class_map(sample, dataset.classes) for sample in dataset.samples}
    tiles = task.views(dataset, Framing((512, 512))).samples
    for tile in tiles:
        assert np.array_equal(class_map(tile, dataset.classes), cut_out(whole[tile.name], tile.window))
    assert 4 <= sum(bool(tile.shapes) for tile in tiles) < len(tiles)
