"""Boxes as arrays: `[x0, y0, x1, y1]` with a class index and a score each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from blemish.core.arrays import Flags, Floats, Ints, Window


@dataclass(frozen=True, slots=True)
class Boxes:
    """N boxes with their classes and scores. Indexing selects boxes, as it does rows of an array."""

    corners: Floats
    """(N, 4): x0, y0, x1, y1."""
    classes: Ints
    """(N,): class indices."""
    scores: Floats
    """(N,): confidence from 0 to 1. Labelled boxes have 1."""

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, which: Flags | Ints | slice) -> "Boxes":
        return Boxes(self.corners[which], self.classes[which], self.scores[which])

    def strongest_first(self) -> "Boxes":
        """Return the boxes sorted by falling score. Ties keep their order."""
        return self[np.argsort(-self.scores, kind="stable")]

    def moved(self, x: float, y: float) -> "Boxes":
        """Return the boxes shifted right by `x` and down by `y`."""
        return Boxes(self.corners + np.array((x, y, x, y)), self.classes, self.scores)

    @staticmethod
    def together(several: "Sequence[Boxes]") -> "Boxes":
        """Concatenate one or more sets of boxes."""
        return Boxes(*(np.concatenate([getattr(boxes, name) for boxes in several]) for name in Boxes.__slots__))


def areas(corners: Floats) -> Floats:
    """Return the areas (...) of boxes (..., 4). A box whose corners are the wrong way round has none."""
    return cast(Floats, (corners[..., 2:] - corners[..., :2]).clip(0).prod(-1))


def pairwise_overlap(first: Floats, second: Floats) -> Floats:
    """Return the area that each of (N, 4) boxes shares with each of (M, 4), as (N, M)."""
    a, b = first[:, None].astype(np.float64), second[None].astype(np.float64)
    return cast(Floats, (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1))


def pairwise_iou(first: Floats, second: Floats) -> Floats:
    """Return the intersection over union of each of (N, 4) boxes with each of (M, 4), as (N, M)."""
    overlap = pairwise_overlap(first, second)
    return cast(Floats, overlap / np.maximum(areas(first)[:, None] + areas(second) - overlap, 1e-12))


def intersection(first: Window, second: Window) -> Window | None:
    """Return the area that two windows share, or None if they share none."""
    x0, y0, x1, y1 = *map(max, first[:2], second[:2]), *map(min, first[2:], second[2:])
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


def enclosing(windows: Sequence[Window]) -> Window:
    """Return the smallest window around all of these."""
    x0, y0, x1, y1 = zip(*windows, strict=True)
    return min(x0), min(y0), max(x1), max(y1)
