import numpy as np
import torch
import torchvision

from blemish.training.losses import anchored
from blemish.training.losses.overlap import complete_iou_loss


def test_complete_iou_equals_torchvisions():
    corner = torch.rand(2, 50, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64) * 50
    first, second = torch.cat((corner, corner + 1 + corner.flip(1)), -1)
    torch.testing.assert_close(complete_iou_loss(first, second), torchvision.ops.complete_box_iou_loss(first, second))


def test_anchor_assignment_names_the_centre_cell_once():
    anchors = np.array([(4 * n, 4 * n) for n in range(1, 10)], float)
    targets = np.array([[[-1] * 5] * 2, [[30, 10, 50, 31, 0], [30, 10, 50, 30, 1]]], float)
    # 20x20 is the middle anchor at stride 16; the centre is in row 1, column 2 of a 6x4 grid, after 12x8 at stride 8.
    assert [part.tolist() for part in anchored.assign(targets, anchors, (96, 64), 1.0)] == [
        [1],
        [1],
        [3 * (96 + 8) + 1],
    ]
    assert len(anchored.assign(targets, anchors, (96, 64), 0.5)[0]) == 4
    assert len(anchored.assign(targets[:1], anchors, (96, 64), 0.5)[0]) == 0
