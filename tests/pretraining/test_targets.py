import numpy as np
import pytest
import torch
from torch.nn import functional

from blemish.pretraining.targets import moved_maps
from blemish.pretraining.teacher import CELL, COMPONENTS
from blemish.training.augment import compose, lay_out
from blemish.training.plan import Augmentation
from blemish.training.tasks.detect import DetectTraining

SIZE = (256, 256)


@pytest.mark.parametrize("seed", range(8))
def test_the_teachers_maps_move_with_their_pixels(seed):
    rng, settings = (
        np.random.default_rng(seed),
        Augmentation(rotation=DetectTraining.default_rotation, marks=0, brightness=0, contrast=0, mosaic=seed % 2),
    )
    pixels = np.dstack(np.broadcast_arrays(np.arange(480) / 2, np.arange(480)[:, None] / 2, 0)).astype(np.uint8)
    cells = functional.avg_pool2d(torch.tensor(pixels).permute(2, 0, 1).float(), CELL)[:2].repeat(COMPONENTS // 2, 1, 1)
    pieces = lay_out(iter([(pixels, np.empty((0, 5)))] * 4), SIZE, settings, rng)
    seen = compose(pieces, SIZE, settings, rng)[0][CELL // 2 :: CELL, CELL // 2 :: CELL, :2].reshape(-1, 2)
    assert np.quantile(np.abs(moved_maps(pieces, [cells] * len(pieces), SIZE)[:, :2].numpy() - seen), 0.8) < 1.5
