"""Merging the boxes of a defect that several tiles, or several frames, each show a piece of."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from lap import lapjv

from blemish.core.arrays import Flags, Floats
from blemish.core.boxes import Boxes, areas, pairwise_iou, pairwise_overlap

MERGED_FROM = 0.1
"""The lowest score of a box that is merged. Weaker boxes could stretch a real defect's box over clutter."""

_EDGE = 0.03
"""A box within this share of the view from its edge may run on past it."""
_LEAST_IOU, _LEAST_COVER = 0.15, 0.5
_NESTED = 0.7
_MOST_WEAK_BOXES = 1000
_OUTWARD = np.array((-1, -1, 1, 1))


class View(NamedTuple):
    """The boxes found in one tile or frame, and its (4,) window, in coordinates that all views share."""

    boxes: Boxes
    window: Floats

    @property
    def margin(self) -> float:
        """The distance from the window's edge within which a box counts as cut off."""
        return float(_EDGE * (self.window[2:] - self.window[:2]).min())

    def cut_sides(self) -> Flags:
        """Return (N, 4) flags for the sides of each box that the window cuts off: left, top, right and bottom."""
        return cast(Flags, (self.window - self.boxes.corners) * _OUTWARD < self.margin)


def same_defects(first: View, second: View) -> list[tuple[int, int, float]]:
    """Match the boxes of two views that show the same defect. No box is matched twice.

    Return (index in the first view, index in the second, agreement) for each match. Higher agreement is better.
    """
    margin = min(first.margin, second.margin)
    low, high = np.maximum(first.window[:2], second.window[:2]), np.minimum(first.window[2:], second.window[2:])
    if not len(first.boxes) or not len(second.boxes) or (low - high >= margin).any():
        return []
    shared = np.concatenate((low, high)) + margin * _OUTWARD
    # Only where both views see can boxes be compared. Cut sides reach on, so that views that merely touch compare too.
    a, b = (
        (view.boxes.corners + _OUTWARD * margin * np.where(view.cut_sides(), 2, 0.25)).clip(
            np.tile(shared[:2], 2), np.tile(shared[2:], 2)
        )
        for view in (first, second)
    )
    iou = pairwise_iou(a, b)
    cover = pairwise_overlap(a, b) / np.maximum(np.minimum(areas(a)[:, None], areas(b)), 1e-9)
    # The two boxes of a slanting crack meet only at their corners, but each runs out of its view into the other's.
    leaves_first, leaves_second = (
        (view.cut_sides() & ((other.window - view.window) * _OUTWARD > margin)).any(1)
        for view, other in ((first, second), (second, first))
    )
    # A stub at the edge shows too little to tell its class, and the other view has all of it.
    is_stub = [
        leaves & (((view.boxes.corners - shared) * _OUTWARD) <= 0).all(1)
        for view, leaves in ((first, leaves_first), (second, leaves_second))
    ]
    one_is_stub = is_stub[0][:, None] != is_stub[1]
    same_class = first.boxes.classes[:, None] == second.boxes.classes
    coincide = (cover >= _LEAST_COVER) & ((iou >= _LEAST_IOU) | one_is_stub)
    runs_on = (iou > 0) & leaves_first[:, None] & leaves_second
    fits = np.where(same_class, coincide | runs_on, coincide & one_is_stub)
    if not fits.any():
        return []
    # As many pairs as can be, which keeps cracks that run side by side in their order.
    agreement = fits * (1 + same_class + iou + first.boxes.scores[:, None] * second.boxes.scores)
    partners = lapjv(agreement.max() - agreement, extend_cost=True)[1].tolist()
    return [(i, j, float(agreement[i, j])) for i, j in enumerate(partners) if j >= 0 and fits[i, j]]


def merge_views(views: Sequence[View]) -> Boxes:
    """Merge all tiles' boxes into those of the whole image, strongest first. Two boxes of one tile are not merged."""
    strong = [View(view.boxes[view.boxes.scores >= MERGED_FROM], view.window) for view in views]
    starts = np.cumsum([0, *(len(view.boxes) for view in strong)]).tolist()
    occupied = [number for number, view in enumerate(strong) if len(view.boxes)]
    windows = np.array([strong[number].window for number in occupied]).reshape(-1, 4)
    near = pairwise_overlap(windows + _OUTWARD, windows) > 0
    links = [
        (agreement, starts[first] + i, starts[second] + j)
        for first, second in np.take(occupied, np.argwhere(np.triu(near, 1))).tolist()
        for i, j, agreement in same_defects(strong[first], strong[second])
    ]
    # For each box, its defect: the box that each tile has of it.
    defects = [{tile: starts[tile] + i} for tile in occupied for i in range(len(strong[tile].boxes))]
    for _, i, j in sorted(links, reverse=True):
        if defects[i].keys().isdisjoint(defects[j]):
            defects[i] |= defects[j]
            for member in defects[i].values():
                defects[member] = defects[i]
    pieces = Boxes.together([view.boxes for view in strong])
    whole = [_enclosing(pieces[np.array([*d.values()])]) for index, d in enumerate(defects) if index == min(d.values())]
    weak = Boxes.together([view.boxes[view.boxes.scores < MERGED_FROM] for view in views]).strongest_first()
    return _suppress_nested(Boxes.together([*whole, weak[:_MOST_WEAK_BOXES]]).strongest_first())


def _enclosing(pieces: Boxes) -> Boxes:
    """Return one box around the pieces, with the class of the piece that has the most area times score."""
    corners = np.concatenate((pieces.corners[:, :2].min(0), pieces.corners[:, 2:].max(0)))
    own = pieces[pieces.classes == pieces.classes[(areas(pieces.corners) * pieces.scores).argmax()]]
    return Boxes(corners[None], own.classes[:1], own.scores.max(keepdims=True))


def _suppress_nested(boxes: Boxes) -> Boxes:
    """Drop each box that lies mostly inside a stronger one of its class. The boxes must come strongest first."""
    kept = np.ones(len(boxes), bool)
    for index in np.unique(boxes.classes):
        members = np.flatnonzero(boxes.classes == index)
        corners = boxes.corners[members]
        for place, member in enumerate(members[:-1]):
            if kept[member]:
                weaker = corners[place + 1 :]
                kept[members[place + 1 :]] &= pairwise_overlap(corners[place, None], weaker)[0] < _NESTED * areas(
                    weaker
                )
    return boxes[kept]
