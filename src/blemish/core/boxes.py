"""Boxes as arrays: `[x0, y0, x1, y1]` with a class index and a score each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from blemish.core.arrays import Flags, Floats, Ints, Window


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

    def strongest_first(self) -> "Boxes":
        return self[np.argsort(-self.scores, kind="stable")]

    def moved(self, x: float, y: float) -> "Boxes":
        return Boxes(self.corners + np.array((x, y, x, y)), self.classes, self.scores)

    @staticmethod
    def together(parts: "Sequence[Boxes]") -> "Boxes":
        return Boxes(*(np.concatenate([getattr(part, name) for part in parts]) for name in Boxes.__slots__))


def areas(corners: Floats) -> Floats:
    return cast(Floats, (corners[..., 2:] - corners[..., :2]).clip(0).prod(-1))


def pairwise_overlap(first: Floats, second: Floats) -> Floats:
    """(N, 4) and (M, 4) to the shared areas (N, M)."""
    a, b = first[:, None].astype(np.float64), second[None].astype(np.float64)
    return cast(Floats, (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(-1))


def pairwise_iou(first: Floats, second: Floats) -> Floats:
    """(N, 4) and (M, 4) to (N, M)."""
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
