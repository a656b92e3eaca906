"""Task-aligned assignment (Feng et al., 2021): each box trains the cells that already find and fit it best."""

import torch
from torch import Tensor
from torch.nn import functional

from blemish.core.arrays import Size
from blemish.models.base import cell_centres
from blemish.models.compact import CompactDetector
from blemish.training.losses.overlap import complete_iou_loss, iou

_CELLS_PER_BOX = 10
_SCORE_POWER, _IOU_POWER = 0.5, 4.0
_BOX_WEIGHT = 2.0


def aligned_loss(
    network: CompactDetector, raw: Tensor, targets: Tensor, size: Size, last_is_any: bool = False
) -> Tensor:
    """Return the compact detector's loss, from raw outputs, (B, cells, 4 + classes), and targets, (B, M, 5).

    With `last_is_any`, every box also counts for the last class.
    """
    boxes, logits = network.boxes(raw, size), raw[..., 4:]
    cells = cell_centres(size, network.strides, device=raw.device)
    owner, share, quality = assign(boxes.detach(), logits.detach().sigmoid(), cells, targets)
    matched = targets.gather(1, owner[..., None].expand(-1, -1, 5))
    wanted = torch.zeros_like(logits).scatter_(2, matched[..., 4:].long().clamp(min=0), (share * quality)[..., None])
    if last_is_any:
        wanted[..., -1] = share * quality
    class_loss = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum") / wanted.sum().clamp(
        min=4
    )
    # As many cells as could have a share. Counting those that do would make the CPU wait for a GPU.
    shares, serving = share.topk(min(_CELLS_PER_BOX * targets.shape[1], share.shape[1]), 1, sorted=False)
    serving = serving[..., None].expand(-1, -1, 4)
    errors = complete_iou_loss(boxes.gather(1, serving), matched.gather(1, serving))
    box_loss = (errors * shares).sum() / shares.sum().clamp(min=1)
    return class_loss + _BOX_WEIGHT * box_loss


def assign(boxes: Tensor, scores: Tensor, cells: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Assign each cell to at most one target.

    Takes boxes (B, N, 4), scores (B, N, classes), cells (N, 4) and targets (B, M, 5). Returns three (B, N) tensors:
    the index of each cell's target, its alignment relative to that target's best cell (0 if it is unassigned), and
    the best IoU among that target's cells.
    """
    truth, classes = targets[:, :, None, :4], targets[..., 4].long()
    centres, halves = (truth[..., :2] + truth[..., 2:]) / 2, (truth[..., 2:] - truth[..., :2]) / 2
    # A box thinner than a cell still gets the cell that it lies in.
    inside = ((cells[:, :2] - centres).abs() <= torch.maximum(halves, cells[:, 2:] / 2)).all(-1) & (classes >= 0)[
        ..., None
    ]
    overlap = iou(boxes[:, None], truth).clamp(min=1e-3) * inside  # (B, M, N)
    own_scores = scores.transpose(1, 2).gather(1, classes.clamp(min=0)[..., None].expand_as(overlap))
    alignment = own_scores.clamp(min=1e-6) ** _SCORE_POWER * overlap**_IOU_POWER
    best = alignment.topk(min(_CELLS_PER_BOX, alignment.shape[2]), 2).indices
    overlap = overlap * torch.zeros_like(overlap).scatter_(2, best, 1.0)
    owner = overlap.argmax(1, keepdim=True)
    kept = (overlap > 0) & (owner == torch.arange(targets.shape[1], device=owner.device)[:, None])
    alignment = alignment * kept
    share = alignment / alignment.amax(2, keepdim=True).clamp(min=1e-30)
    return owner[:, 0], share.sum(1), (overlap * kept).amax(2).gather(1, owner[:, 0])
