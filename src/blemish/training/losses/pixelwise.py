"""The segmenter's loss: cross-entropy for each pixel, and Dice for each class."""

from torch import Tensor
from torch.nn import functional

from blemish.models.segmenter import CELL

_DICE_SMOOTHING = 10.0
_FALSE_PEAK_WEIGHT = 0.02


def pixelwise_loss(raw: Tensor, targets: Tensor) -> Tensor:
    """Return the loss of a segmenter's raw output against class numbers, (B, H, W), where 0 is sound surface.

    Dice counts each class alike, however few pixels it has. Neither term minds a small false speck, which would send a
    good part to review, so each picture's strongest one is added.
    """
    logits, class_logits = raw[:, : CELL**2], raw[:, CELL**2 :]
    numbers = functional.pixel_unshuffle(targets[:, None], CELL)
    is_defect, cell_numbers = (numbers > 0).to(raw.dtype), numbers.amax(1).long()
    has_class = functional.one_hot(cell_numbers, 1 + class_logits.shape[1])[..., 1:].permute(0, 3, 1, 2)
    defect, classes, over_cells = logits.sigmoid(), class_logits.softmax(1), (0, 2, 3)
    true = (is_defect.sum(1, keepdim=True) * has_class).sum(over_cells)
    hits = ((defect * is_defect).sum(1, keepdim=True) * classes * has_class).sum(over_cells)
    found = (defect.sum(1, keepdim=True) * classes).sum(over_cells)
    dice = 1 - (2 * hits + _DICE_SMOOTHING) / (true + found + _DICE_SMOOTHING)
    naming = -(class_logits.log_softmax(1) * has_class).sum(over_cells) / has_class.sum(over_cells).clamp(min=1)
    is_present = true > 0
    by_class = ((dice + naming / 2) * is_present).sum() / is_present.sum().clamp(min=1)
    is_near = functional.max_pool2d(is_defect.amax(1, keepdim=True), 5, 1, 2) > 0
    false_peaks = functional.softplus(logits.amax(1, keepdim=True).masked_fill(is_near, -30).amax((1, 2, 3)))
    pixels = functional.binary_cross_entropy_with_logits(logits, is_defect)
    return pixels + by_class + _FALSE_PEAK_WEIGHT * false_peaks.mean()
