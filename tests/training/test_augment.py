from itertools import repeat

import numpy as np
import pytest

from blemish.training.augment import augment_boxes, augment_image, transposed
from blemish.training.dataloader import turned_classes
from blemish.training.plan import Augmentation
from blemish.training.tasks.classify import ClassifyTraining


@pytest.mark.parametrize("seed", range(30))
def test_boxes_follow_their_defects_through_augmentation(seed):
    pixels = np.zeros((128, 160, 3), np.uint8)
    pixels[20:100, 30:40] = 255
    labelled, rng = (pixels, np.array([[30, 20, 40, 100, 2.0]])), np.random.default_rng(seed)
    settings = Augmentation(rotation=0, marks=0, mosaic=seed % 2)
    image, boxes = augment_boxes(repeat(labelled), (160, 128), settings, rng)
    lit = image[..., 0] > 100
    assert len(boxes) or lit.sum() < 400
    for x0, y0, x1, y1, label in boxes.round().astype(int):
        assert label == 2 and lit[y0:y1, x0:x1].mean() > 0.85
        assert seed % 2 or (lit[y0:y1, x0:x1].sum() > 0.85 * lit.sum() and y1 - y0 > 3 * (x1 - x0))


def test_a_quarter_turn_exchanges_the_paired_classes():
    pixels = np.zeros((40, 60, 3), np.uint8)
    pixels[5:35, 10:14] = 255
    exchange = turned_classes(["along", "pit", "across"], {"along": "across"})
    image, boxes = transposed((pixels, np.array([[10, 5, 14, 35, 0.0], [1, 2, 3, 4, 1.0]])), exchange)
    assert (
        boxes.tolist() == [[5, 10, 35, 14, 2], [2, 1, 4, 3, 1]]
        and image[10:14, 5:35].all()
        and image.sum() == pixels.sum()
    )


def test_a_defect_at_the_edge_of_a_narrow_image_stays_in_view():
    pixels, rng = np.zeros((64, 640, 3), np.uint8), np.random.default_rng(0)
    pixels[:5, -5:] = 255
    assert (
        min(
            augment_image(pixels, Augmentation(rotation=ClassifyTraining.default_rotation, marks=0), rng).max()
            for _ in range(60)
        )
        > 100
    )
