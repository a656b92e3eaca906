"""Follow each distress through the bird's-eye views as the vehicle approaches it, so that it is counted once.

Unlike frames from above, these views fit together only roughly: the vehicle pitches and turns, and the far end of a
view is blurred. So boxes are matched with some slack, and a distress is measured in the nearest view that holds it all.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from lap import lapjv

from blemish.core.arrays import Flags, Floats
from blemish.core.boxes import areas
from blemish.data.union_find import UnionFind
from blemish.road.birds_eye import METRES_PER_PIXEL
from blemish.road.frame import Frame
from blemish.road.lane import Lane
from blemish.road.layout import Layout
from blemish.road.odometry import CUT, Odometry
from blemish.road.tracking import Corners, Track, sightings

_SLACK = np.array((0.15, 0.3)) / METRES_PER_PIXEL
"""How far a box may stray from one view to the next, across the road and along it."""
_PIECE = 0.6
"""A box with this share of itself inside another of its class is a piece of the same distress."""
_STUB = 0.6 / METRES_PER_PIXEL
"""A box this short at the edge of a view shows too little to tell its class."""
_BREAK = 0.3 / METRES_PER_PIXEL
"""Thin boxes in one line with no more than this between them are one crack."""
_THIN = 2.5
_MOST_MISSES = 4
_UNCONFIRMED = 0.5
"""The factor on a score for each nearer view that shows nothing there, unless another sighting makes up for it."""


class _Approach(NamedTuple):
    """The sightings of one distress so far, in the order of their frames."""

    seen: list[Track]

    def latest(self) -> Track:
        """Return the last frame's sighting, with all its pieces."""
        return _joined([own for own in self.seen[-8:] if own.frame == self.seen[-1].frame])


def track_approaches(frames: Iterable[Frame], moved: Odometry, surveyed: Flags, lane: Lane | None) -> Iterator[Track]:
    """Yield each track once the vehicle has left it behind. Only frames flagged in `surveyed` are used."""
    layout, variances = moved.layout, np.cumsum(moved.errors**2)
    active: list[_Approach] = []
    for number, frame in enumerate(frames):
        if not surveyed[number] or not frame.boxes:
            continue
        slacks = [np.sqrt(variances[number] - variances[own.seen[-1].frame]) for own in active]
        rear = layout.origins[number, 1] - _SLACK[1]
        is_past = [own.latest().extent[3] + slack < rear for own, slack in zip(active, slacks, strict=True)]
        yield from (_track(own, layout, surveyed) for own, past in zip(active, is_past, strict=True) if past)
        active = [own for own, past in zip(active, is_past, strict=True) if not past]
        seen = _unbroken(sightings(frame, number, layout, lane)[1])
        active = _extended(active, seen, layout, np.array(slacks)[~np.array(is_past, bool)])
    yield from (_track(own, layout, surveyed) for own in active)


def _unbroken(seen: Sequence[Track]) -> list[Track]:
    """Join the pieces of each crack that one view shows."""
    low, high = np.reshape([own.extent for own in seen], (-1, 2, 2)).swapaxes(0, 1)
    gaps = np.maximum(low[:, None], low) - np.minimum(high[:, None], high)
    runs = (high - low) >= _THIN * (high - low)[:, ::-1]  # across the road, and along it
    in_line = (runs[:, None] & runs & (gaps < _BREAK) & (gaps[..., ::-1] < _BREAK / 6)).any(-1)
    cracks = UnionFind(range(len(seen)))
    for first, second in np.argwhere(in_line).tolist():
        if seen[first].index == seen[second].index:
            cracks.merge(first, second)
    return [_joined([seen[number] for number in pieces]) for pieces in cracks.subsets()]


def _extended(active: list[_Approach], seen: list[Track], layout: Layout, slacks: Floats) -> list[_Approach]:
    """Add one frame's sightings to the approaches that they continue, and start new ones with the rest."""
    owners: dict[int, _Approach] = {}
    if active and seen:
        fits, is_piece = _fits([own.latest() for own in active], seen, layout, slacks)
        partners = lapjv(fits.max() - fits, extend_cost=True)[1].tolist()
        owners = {new: active[old] for old, new in enumerate(partners) if new >= 0 and fits[old, new] > 0}
        unmatched = {old for old, new in enumerate(partners) if new < 0 or fits[old, new] <= 0}
        # A model may give a long crack one box in this view and two in the next, or the other way round.
        for old, new in np.argwhere(is_piece).tolist():
            if active[old].seen and new not in owners:
                owners[new] = active[old]
                unmatched.discard(old)
            elif old in unmatched and new in owners:
                owners[new].seen[:] = sorted(owners[new].seen + active[old].seen, key=lambda own: own.frame)
                active[old].seen.clear()
    for new, own in owners.items():
        own.seen.append(seen[new])
    return [own for own in active if own.seen] + [_Approach([own]) for n, own in enumerate(seen) if n not in owners]


def _fits(old: Sequence[Track], new: Sequence[Track], layout: Layout, slacks: Floats) -> tuple[Floats, Flags]:
    """Return, as (old, new), how well each pair fits, or 0, and whether one is a piece of the other."""
    a, b = (np.array([own.extent for own in boxes]) for boxes in (old, new))
    fronts = np.array([_ends(layout, own.frame)[1] for own in old])[:, None]
    rear = _ends(layout, new[0].frame)[0]
    slack = np.column_stack((_SLACK[0] + 0.1 * slacks, _SLACK[1] + slacks))[:, None]
    # Only where both views see can boxes be compared.
    low, high = (
        np.minimum(rear, fronts)[..., None] - slack[..., 1:],
        np.maximum(rear, fronts)[..., None] + slack[..., 1:],
    )
    first, second = (np.broadcast_to(boxes, (len(a), len(b), 4)).copy() for boxes in (a[:, None], b[None]))
    is_shared = (first[..., 3] > rear - slack[..., 1]) & (second[..., 1] < fronts + slack[..., 1])
    for boxes in (first, second):
        boxes[..., 1::2] = boxes[..., 1::2].clip(low, high)
        boxes += np.concatenate((-slack, slack), -1) / 2
    overlap = areas(np.concatenate((np.maximum(first, second)[..., :2], np.minimum(first, second)[..., 2:]), -1))
    iou = overlap / (areas(first) + areas(second) - overlap)
    is_stub = ((a[:, 3:] > fronts - CUT) & (a[:, 3:] - a[:, 1:2] < _STUB)) | (
        (b[:, 1] < rear + CUT) & (b[:, 3] - b[:, 1] < _STUB)
    )
    same_class = np.equal.outer([own.index for own in old], [own.index for own in new])
    fits = (is_shared & (iou > np.where(same_class, 0.05, np.where(is_stub, 0.25, 0.4)))) * (iou + same_class / 2)
    is_inside = overlap > _PIECE * np.minimum(areas(first), areas(second))
    # With the slack, two cracks that cross the lane one after the other would pass for pieces.
    is_long = np.maximum.outer(a[:, 3] - a[:, 1], b[:, 3] - b[:, 1]) > 2 * _STUB
    is_level = np.abs(np.subtract.outer(a[:, 1] + a[:, 3], b[:, 1] + b[:, 3])) < _SLACK[1]
    is_speck = np.minimum.outer(*(list(map(_size, boxes)) for boxes in (old, new))) < _STUB / 2
    return fits, (same_class | is_speck) & is_shared & is_inside & (is_long | is_level)


def _ends(layout: Layout, frame: int) -> tuple[float, float]:
    """Return where a view begins and ends along the strip."""
    return float(layout.origins[frame, 1]), float(layout.origins[frame, 1] + layout.sides[frame, 1])


def _size(track: Track) -> float:
    return track.extent[2] - track.extent[0] + track.extent[3] - track.extent[1]


def _joined(pieces: Sequence[Track]) -> Track:
    """Return the largest of some sightings, with the extent, the outlines and the best score of all."""
    largest = max(pieces, key=_size)
    return replace(
        largest,
        score=max(piece.score for piece in pieces if piece.index == largest.index),
        extent=_around([piece.extent for piece in pieces]),
        box=_around([piece.box for piece in pieces if piece.frame == largest.frame]),
        outlines=[outline for piece in pieces for outline in piece.outlines],
    )


def _around(boxes: Sequence[Corners]) -> Corners:
    x0, y0, x1, y1 = zip(*boxes, strict=True)
    return min(x0), min(y0), max(x1), max(y1)


def _track(approach: _Approach, layout: Layout, surveyed: Flags) -> Track:
    """Sum up the sightings of one distress."""
    votes = np.bincount([own.index for own in approach.seen], [own.score * _size(own) for own in approach.seen])
    index, by_frame = int(votes.argmax()), dict[int, list[Track]]()
    for own in approach.seen:
        by_frame.setdefault(own.frame, []).append(own)
    views, everything = [_joined(pieces) for pieces in by_frame.values()], _joined(approach.seen)
    reach, widest = everything.extent[3] - everything.extent[1], max(map(_size, views))

    def is_whole(own: Track) -> bool:
        (rear, front), (_, y0, _, y1) = _ends(layout, own.frame), own.extent
        is_inside = y0 > rear + CUT / 3 and y1 < front - CUT / 3
        return is_inside and y1 - y0 > reach - 2 * _SLACK[1] and _size(own) > 0.85 * widest

    track = next(filter(is_whole, reversed(views)), None)
    if track is None:
        # Across the road, the views drift apart.
        largest = everything if everything.outlines else max(views, key=_size)
        track = replace(
            everything, extent=(largest.extent[0], everything.extent[1], largest.extent[2], everything.extent[3])
        )
    score = max(own.score for own in approach.seen if own.index == index)
    doubts = max(0, _misses(track, views[-1].frame, layout, surveyed) - len(views) + 1)
    return replace(track, index=index, score=round(score * _UNCONFIRMED**doubts, 4))


def _misses(track: Track, last: int, layout: Layout, surveyed: Flags) -> int:
    """Count the surveyed frames after the `last` sighting that show all of the track's place, from nearer by."""
    later = slice(last + 1, last + 1 + _MOST_MISSES)
    rears = layout.origins[later, 1]
    has_moved = np.diff(rears, prepend=layout.origins[last, 1]) > CUT
    return int((surveyed[later] & has_moved & (rears + _SLACK[1] < track.extent[1])).sum())
