"""IoU between boxes (..., 4) that broadcast against each other."""

import torch
from torch import Tensor


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU, (...), of boxes (..., 4). A box in `first` whose corners have crossed has no area."""
    ax0, ay0, ax1, ay1 = first.unbind(-1)
    bx0, by0, bx1, by1 = second.unbind(-1)
    across = (torch.minimum(ax1, bx1) - torch.maximum(ax0, bx0)).clamp(min=0)
    down = (torch.minimum(ay1, by1) - torch.maximum(ay0, by0)).clamp(min=0)
    areas = (ax1 - ax0).clamp(min=0) * (ay1 - ay0).clamp(min=0) + (bx1 - bx0) * (by1 - by0)
    return across * down / (areas - across * down + 1e-7)


def complete_iou_loss(predicted: Tensor, truth: Tensor) -> Tensor:
    """Return the CIoU loss (Zheng et al., 2020), (...): 1 - IoU, plus terms for centre distance and aspect ratio."""
    overlap = iou(predicted, truth)
    hull = torch.maximum(predicted[..., 2:], truth[..., 2:]) - torch.minimum(predicted[..., :2], truth[..., :2])
    gap = ((predicted - truth)[..., :2] + (predicted - truth)[..., 2:]) / 2

    def slant(boxes: Tensor) -> Tensor:
        sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)
        return torch.atan(sides[..., 0] / sides[..., 1])

    shape = (2 / torch.pi * (slant(predicted) - slant(truth))) ** 2
    weight = (shape / (1 - overlap + shape + 1e-7)).detach()
    return 1 - overlap + gap.square().sum(-1) / (hull.square().sum(-1) + 1e-7) + weight * shape
