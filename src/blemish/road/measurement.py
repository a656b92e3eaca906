"""Measure each distress's length and area, counting no piece of road twice."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from blemish.core.arrays import Floats
from blemish.road.standard import DistressType
from blemish.road.tracking import Corners, Track

_SAME_LINE = 0.6
"""Two cracks that share this much of the narrower one's width are one, where they run together."""
_THIN = 5
"""Boxes this many times as long as wide need only touch, since a model places them no finer than their width."""
_REPEAT = 0.3
"""A box is dropped as a duplicate if boxes of its own class leave less than this share of it uncovered."""
_UNKNOWN = DistressType(1.0)


class Measurement(NamedTuple):
    """A tracked distress and its size, after overlaps with other distresses are taken off."""

    track: Track
    length: float
    """The length in pixels."""
    area: float | None
    """The area in square pixels, or None for a linear crack, whose area follows from its length."""


def measure_tracks(tracks: Sequence[Track], kinds: Sequence[DistressType | None]) -> Iterator[Measurement]:
    """Yield each track's size in driving order, leaving out duplicates. `kinds` has an entry for each class.

    Where boxes overlap, the ground counts for the type with more weight, then for an area over a linear crack, then for
    the larger box.
    """
    ordered = sorted(tracks, key=lambda track: track.extent[1])
    kind = [kinds[track.index] or _UNKNOWN for track in ordered]
    rank = [
        (k.weight, not k.linear, math.hypot(*_sides(t.extent)), -n)
        for n, (k, t) in enumerate(zip(kind, ordered, strict=True))
    ]
    behind: list[int] = []
    for number, track in enumerate(ordered):
        behind = [other for other in behind if ordered[other].extent[3] > track.extent[1]]
        ahead = number + 1
        while ahead < len(ordered) and ordered[ahead].extent[1] < track.extent[3]:
            ahead += 1
        covers = [
            (cover, ordered[other].index == track.index)
            for other in (*behind, *range(number + 1, ahead))
            if rank[other] > rank[number]
            and (cover := _cover(ordered[other].extent, kind[other], track.extent, kind[number]))
        ]
        behind.append(number)
        if uncovered_share(track.extent, [cover for cover, is_own in covers if is_own]) < _REPEAT:
            continue
        left, sides = uncovered_share(track.extent, [cover for cover, _ in covers]), _sides(track.extent)
        if kind[number].linear:
            yield Measurement(track, left * math.hypot(*sides), None)
        else:
            yield Measurement(track, max(sides), left * track.lane_share * math.prod(sides))


def _sides(box: Corners) -> tuple[float, float]:
    return box[2] - box[0], box[3] - box[1]


def _cover(box: Corners, kind: DistressType, under: Corners, under_kind: DistressType) -> Corners | None:
    """Return the region that `box` takes from the box `under` it, or None.

    A linear crack takes nothing from an area, nor from a crack that crosses it.
    """
    if not kind.linear:
        return box
    sides, under_sides = _sides(box), _sides(under)
    narrow = int(sides[1] < sides[0])
    shared = min(box[narrow + 2], under[narrow + 2]) - max(box[narrow], under[narrow])
    are_thin = all(max(own) >= _THIN * min(own) for own in (sides, under_sides))
    needed = 0 if are_thin else _SAME_LINE * min(sides[narrow], under_sides[narrow])
    is_same_line = narrow == int(under_sides[1] < under_sides[0]) and shared >= needed
    if not (under_kind.linear and is_same_line):
        return None
    return (box[0], -math.inf, box[2], math.inf) if narrow else (-math.inf, box[1], math.inf, box[3])


def uncovered_share(box: Corners, covers: Sequence[Corners]) -> float:
    """Return the share of a box's area that none of `covers` overlaps. All are (x0, y0, x1, y1)."""
    if not covers:
        return 1.0
    clipped: Floats = np.array([box, *covers]).clip(box[:2] * 2, box[2:] * 2)
    xs, ys = np.unique(clipped[:, ::2]), np.unique(clipped[:, 1::2])
    cells = np.outer(np.diff(ys), np.diff(xs))
    whole = cells.sum()
    for x0, y0, x1, y1 in clipped[1:]:
        cells[slice(*ys.searchsorted((y0, y1))), slice(*xs.searchsorted((x0, x1)))] = 0
    return float(cells.sum() / whole) if whole else 0.0
