import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from blemish.core.boxes import Boxes
from blemish.metrics import detection


def random_scene(rng, clutter):
    count = rng.integers(0, 5)
    corner = rng.integers(0, 60, (count, 2))
    corners = np.hstack((corner, corner + rng.integers(8, 40, (count, 2)))).astype(float)
    truth = Boxes(corners, rng.integers(0, 3, count), np.ones(count))
    picks = rng.integers(0, count, 2 * count) if count else np.empty(0, int)
    stray = rng.integers(0, 60, (clutter, 2))
    found = np.vstack((corners[picks] + rng.integers(-3, 4, (len(picks), 4)), np.hstack((stray, stray + 20))))
    classes = np.concatenate((truth.classes[picks], rng.integers(0, 4, clutter)))
    return Boxes(found, classes, rng.integers(1, 50, len(found)) / 50), truth  # coarse scores, so that some tie


def coco_rows(images):
    for image, boxes in enumerate(images):
        for (x0, y0, x1, y1), label, score in zip(boxes.corners, boxes.classes, boxes.scores, strict=True):
            box = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0), "iscrowd": 0}
            yield {"image_id": image, "category_id": int(label), "score": score, **box}


@pytest.mark.parametrize(("seed", "clutter"), [(0, 0), (1, 3), (2, 3), (3, 10), (4, 450)])
def test_average_precision_equals_pycocotools(seed, clutter):
    rng = np.random.default_rng(seed)
    found, truth = zip(*(random_scene(rng, clutter) for _ in range(20)), strict=True)
    oracle = COCO()
    oracle.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(20)],
        "categories": [{"id": index} for index in range(4)],
        "annotations": [{"id": number, **row} for number, row in enumerate(coco_rows(truth), 1)],
    }
    oracle.createIndex()
    judge = COCOeval(oracle, oracle.loadRes(list(coco_rows(found))), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    figures = detection.coco_figures(detection.rank_coco(found, truth, 4), 0.5)
    assert figures["map50"] > 0
    assert (figures["map50_95"], figures["map50"]) == pytest.approx(judge.stats[:2], abs=1e-9)


def test_weighting_an_image_equals_repeating_it():
    rng = np.random.default_rng(0)
    scenes = [random_scene(rng, 3) for _ in range(12)]
    scenes = [(Boxes(found.corners, found.classes, rng.random(len(found))), truth) for found, truth in scenes]
    times = rng.integers(0, 3, 12)
    repeated = [scene for scene, count in zip(scenes, times, strict=True) for _ in range(count)]
    weighted = detection.coco_figures(detection.rank_coco(*zip(*scenes, strict=True), 4), 0.4, times.astype(float))
    assert weighted == pytest.approx(detection.coco_figures(detection.rank_coco(*zip(*repeated, strict=True), 4), 0.4))


def test_voc_rules_on_a_worked_example():
    truth = Boxes(
        np.array([[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9], [60, 0, 69, 9.0]]), np.zeros(4, int), np.ones(4)
    )
    corners = [
        [0, 0, 9, 9],  # a hit
        [0, 0, 9, 8],  # the same box again: false
        [60, 0, 69, 9],  # the difficult box: neither
        [20, 0, 29, 4],  # IoU 0.5 only when corners are inclusive: a hit
    ]
    found = Boxes(np.array(corners, float), np.zeros(4, int), np.array([0.9, 0.8, 0.7, 0.4]))
    rankings = detection.rank_voc([found], [truth], [np.array([False, False, False, True])], 1)
    assert detection.voc_figures(rankings, 0.5) == pytest.approx(
        {"map": 1 / 3 + 1 / 3 * 2 / 3, "precision": 1 / 2, "recall": 1 / 3, "f1": 0.4}
    )


def test_the_confusion_of_boxes_prefers_the_right_class_to_a_stronger_wrong_one():
    places = np.array([(20 * n, 0, 20 * n + 10, 10) for n in range(4)], float)
    truth = Boxes(places[:3], np.array([0, 0, 1]), np.ones(3))
    found = Boxes(places[[0, 0, 1, 3]], np.array([1, 0, 1, 0]), np.array([0.9, 0.5, 0.8, 0.7]))
    assert detection.box_confusion([found, found[:0]], [truth, truth[:0]], 2).tolist() == [
        [1, 1, 0],
        [0, 0, 1],
        [1, 1, 0],
    ]
