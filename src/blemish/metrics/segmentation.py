"""Pixel F1 and IoU, from counts of pixels by true and predicted class."""

import numpy as np

from blemish.core.arrays import Floats, Ints, Pixels


def pixel_confusion(truth: Pixels, found: Pixels, classes: int) -> Ints:
    """Count the pixels of two maps of class numbers, with the true number in rows: (classes + 1, classes + 1)."""
    marked = (truth | found) != 0
    counts = np.bincount(truth[marked].astype(int) * (classes + 1) + found[marked], minlength=(classes + 1) ** 2)
    counts[0] = truth.size - counts.sum()
    return counts.reshape(classes + 1, classes + 1)


def figures_by_class(counts: Floats | Ints) -> dict[str, Floats]:
    """Return each figure for sound surface and then each class, (classes + 1,), from `pixel_confusion`'s counts."""
    hits, true, found = np.diag(counts), counts.sum(1), counts.sum(0)
    return {
        "pixel_f1": 2 * hits / np.maximum(true + found, 1),
        "pixel_precision": hits / np.maximum(found, 1),
        "pixel_recall": hits / np.maximum(true, 1),
        "iou": hits / np.maximum(true + found - hits, 1),
    }


def pixel_figures(counts: Floats | Ints) -> dict[str, float]:
    """Return the means over the labelled classes of defect, if there are any. mIoU counts sound surface too."""
    is_labelled, by_class = counts.sum(1) > 0, figures_by_class(counts)
    if not is_labelled[1:].any():
        return {}
    miou = float(by_class.pop("iou")[is_labelled].mean())
    means = {name: float(values[1:][is_labelled[1:]].mean()) for name, values in by_class.items()}
    return {"pixel_f1": means.pop("pixel_f1"), "miou": miou, **means}
