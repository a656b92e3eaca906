"""Boxes as arrays: `[x0, y0, x1, y1]` with a class index and a score each."""

from dataclasses import dataclass

import numpy as np

from blemish.core.arrays import Flags, Floats, Ints


@dataclass(frozen=True, slots=True)
class Boxes:
    corners: Floats
    """(N, 4)"""
    classes: Ints
    """(N,)"""
    scores: Floats
    """(N,); 1 for labelled boxes."""

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, which: Flags | Ints | slice) -> "Boxes":
        return Boxes(self.corners[which], self.classes[which], self.scores[which])


def pairwise_iou(first: Floats, second: Floats) -> Floats:
    """(N, 4) and (M, 4) to (N, M)."""
    a, b = first[:, None].astype(np.float64), second[None].astype(np.float64)
    overlap = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - overlap
    iou: Floats = overlap / np.maximum(union, 1e-12)
    return iou
