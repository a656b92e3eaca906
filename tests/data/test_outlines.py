"""Masks and polygons as outlines, in every format, against the pixels that they were made from."""

import base64
import json

import cv2
import numpy as np
import pytest
from conftest import put, surface, voc_xml
from PIL import Image
from pycocotools import mask as coco_masks

import blemish
from blemish import BlemishError
from blemish.data.class_maps import class_map
from blemish.data.loading import load_dataset, problem_notes

pytestmark = pytest.mark.filterwarnings("ignore:.*__array__:DeprecationWarning")


def numbers(seed=0):
    """A hairline and a ring of class 1, and a patch of class 2."""
    mask = np.zeros((64, 96), np.uint8)
    cv2.line(mask, (3 + seed, 5), (60, 20), 1)
    cv2.circle(mask, (70, 40), 12, 1, 3)
    mask[40:55, 10 + seed : 30] = 2
    return mask


def masks_of(folder, **options):
    dataset = load_dataset(folder, **options)
    assert dataset.task == "segment"
    return [class_map(sample, dataset.classes) for sample in dataset.samples]


@pytest.fixture
def masked(tmp_path):
    for seed in range(3):
        put(tmp_path / "data" / "images" / f"{seed}.jpg", surface(seed))
        put(tmp_path / "data" / "masks" / f"{seed}.png", numbers(seed) * (seed < 2))
    put(tmp_path / "data" / "classes.txt", "crack\nstain\n")
    return tmp_path / "data"


@pytest.mark.parametrize("form", ["masks", "coco", "yolo", "labelme"])
def test_masks_come_back_from_every_format_pixel_for_pixel(form, masked, tmp_path):
    blemish.convert(masked, form, tmp_path / "out")
    assert np.array_equal(masks_of(tmp_path / "out", task="segment"), [numbers(0), numbers(1), 0 * numbers()])
    assert load_dataset(tmp_path / "out").task == ("segment" if form == "masks" else "detect")
    assert load_dataset(tmp_path / "out").classes == ("crack", "stain")


def coco_set(folder, segmentation, **more):
    put(folder / "a.jpg", surface())
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 96, "height": 64}],
        "categories": [{"id": 1, "name": "crack"}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": segmentation, **more}],
    }
    return put(folder / "all.json", json.dumps(document)).parent


def runs_of(flat):
    return np.diff(np.flatnonzero(np.diff(flat, prepend=0)), prepend=0, append=len(flat)).tolist()


def test_run_lengths_of_coco_and_cvat_and_labelmes_pictures(tmp_path):
    truth = (numbers() > 0).astype(np.uint8)
    packed = coco_masks.encode(np.asfortranarray(truth))["counts"].decode()
    for name, counts in {"packed": packed, "plain": runs_of(truth.T.ravel())}.items():
        coco_set(tmp_path / name, {"size": [64, 96], "counts": counts}, iscrowd=1)
    cut = truth[5:56, 3:86]
    shape = f'<mask label="a" left="3" top="5" width="83" height="51" rle="{str(runs_of(cut.ravel()))[1:-1]}"/>'
    put(tmp_path / "cvat" / "all.xml", f'<annotations><image name="a.jpg">{shape}</image></annotations>')
    picture = base64.b64encode(cv2.imencode(".png", cut)[1]).decode()
    drawing = {"label": "a", "shape_type": "mask", "points": [[3, 5], [85, 55]], "mask": picture}
    put(tmp_path / "labelme" / "a.json", json.dumps({"shapes": [drawing]}))
    for folder in tmp_path.iterdir():
        put(folder / "a.jpg", surface())
        assert np.array_equal(masks_of(folder, task="segment"), [truth]), folder


def test_coco_polygons_cover_what_pycocotools_says(tmp_path):
    polygons = [[10.2, 8.7, 50.5, 14.1, 31.3, 40.8], [60, 30, 90, 30, 90, 60, 60, 60]]
    (mask,) = masks_of(coco_set(tmp_path, polygons), task="segment")
    theirs = coco_masks.decode(coco_masks.merge(coco_masks.frPyObjects(polygons, 64, 96)))
    assert (mask != theirs).sum() < 0.01 * theirs.sum()


def test_a_damaged_outline_stops_a_segmenter_and_not_a_detector(tmp_path):
    coco_set(tmp_path, {"size": [64, 96], "counts": [5, 5]}, bbox=[1, 1, 20, 20])
    assert load_dataset(tmp_path).counts() == {"crack": 1}
    with pytest.raises(BlemishError, match=r"cannot be read, such as a\.jpg"):
        load_dataset(tmp_path, task="segment")


def test_lines_circles_and_slivers_all_show(tmp_path):
    drawn = {
        "linestrip": [[10, 10], [50, 10], [50, 40]],
        "circle": [[75, 45], [85, 45]],
        "polygon": [[5, 60.6], [40, 60.6], [40, 60.9]],
    }
    put(tmp_path / "a.jpg", surface())
    put(
        tmp_path / "a.json",
        json.dumps({"shapes": [{"label": k, "shape_type": k, "points": v} for k, v in drawn.items()]}),
    )
    (mask,) = masks_of(tmp_path, task="segment")
    circle, line, sliver = np.bincount(mask.ravel())[1:]
    assert circle == pytest.approx(314, rel=0.03) and line == pytest.approx(4 * 70, rel=0.05) and sliver >= 35


def test_outlines_turn_with_a_photo_that_is_stored_sideways(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    coco_set(tmp_path, [[0, 0, 30, 0, 30, 10, 10, 10, 10, 20, 0, 20]])
    (stored,) = masks_of(tmp_path, task="segment")
    put(tmp_path / "a.jpg", surface(), exif=exif)
    assert np.array_equal(masks_of(tmp_path, task="segment"), [np.rot90(stored, -1)])


def test_boxes_are_refused_as_outlines(tmp_path):
    put(tmp_path / "a.jpg", surface())
    put(tmp_path / "a.xml", voc_xml(("crack", 1, 1, 30, 30)))
    with pytest.raises(BlemishError, match="needs masks or polygons"):
        load_dataset(tmp_path, task="segment")


def test_an_image_without_a_mask_is_counted_and_named(masked):
    put(masked / "images" / "forgotten.jpg", surface(9))
    dataset = load_dataset(masked)
    assert len(dataset.samples) == 3 and "1, such as images/forgotten.jpg" in problem_notes(dataset)[0]
