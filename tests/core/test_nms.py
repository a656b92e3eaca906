import numpy as np
import pytest
import torch
import torchvision

from blemish.core.nms import nms


@pytest.mark.parametrize("side", [0.03, 0.6])
def test_suppression_of_many_candidates_equals_torchvisions(side):
    rng = np.random.default_rng(0)
    corners = np.tile(rng.uniform(0, 1 - side, (2500, 2)), 2) + np.array((0, 0, side, side))
    scores = rng.uniform(0.01, 1, (2500, 1))
    wanted = torchvision.ops.nms(torch.tensor(corners), torch.tensor(scores[:, 0]), 0.5)[:300]
    assert nms(corners, scores, (100, 100), 0.001, 0.5).scores.tolist() == scores[wanted, 0].tolist()


@pytest.mark.parametrize("seed", range(5))
def test_suppression_equals_torchvision(seed):
    rng = np.random.default_rng(seed)
    corner = rng.random((120, 2)) * 0.6
    corners, scores = np.hstack((corner, corner + 0.05 + rng.random((120, 2)) * 0.3)), rng.random((120, 3))
    cells, classes = np.nonzero(scores >= 0.3)
    pixels = torch.tensor(corners[cells] * (200, 100, 200, 100))
    kept = torchvision.ops.batched_nms(pixels, torch.tensor(scores[cells, classes]), torch.tensor(classes), 0.5)
    assert nms(corners, scores, (200, 100), 0.3, 0.5).corners == pytest.approx(pixels[kept].numpy())
