"""Track each distress from frame to frame, so that it is counted once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from blemish.core.arrays import Flags, Floats
from blemish.core.boxes import Boxes, areas
from blemish.core.polygons import bounds
from blemish.core.tile_merging import View, same_defects
from blemish.road.frame import Frame
from blemish.road.lane import Lane
from blemish.road.layout import Layout, on_strip, view_of
from blemish.tasks.base import Outline

Corners = tuple[float, float, float, float]


@dataclass(slots=True)
class Track:
    """The boxes of one distress in successive frames, merged."""

    index: int
    """The index of its class."""
    score: float
    extent: Corners
    """The box around all its sightings, on the strip that `layout` defines."""
    frame: int
    """The number of the frame that shows most of it."""
    box: Corners
    """Its box in that frame's pixels."""
    lane_share: float
    """The share of `box` that is lane."""
    polygon: Floats | None = None
    """From a segmenter: its outline in the same frame's pixels."""
    outlines: list[Floats] = field(default_factory=list)
    """From a segmenter: the polygon of each sighting, on the strip."""
    width: tuple[float, float] | None = None
    """From a segmenter: its greatest width in any frame and the error of that, in pixels."""


@dataclass(slots=True)
class _ActiveTrack:
    """A track that later frames may still extend."""

    track: Track
    last_box: Floats
    best_area: float


def track_distresses(frames: Iterable[Frame], layout: Layout, surveyed: Flags, lane: Lane | None) -> Iterator[Track]:
    """Yield each track once the vehicle has left it behind. Only frames flagged in `surveyed` are used."""
    by_last_frame: dict[int, list[_ActiveTrack]] = defaultdict(list)
    windows = np.hstack((layout.origins, layout.origins + layout.sides))
    for number, frame in enumerate(frames):
        if not surveyed[number] or not frame.boxes:
            continue
        view, seen = sightings(frame, number, layout, lane)
        owners: dict[int, _ActiveTrack] = {}
        for earlier in sorted(by_last_frame, reverse=True):
            candidates = by_last_frame.pop(earlier)
            if windows[earlier, 3] + view.margin < view.window[1]:
                yield from (candidate.track for candidate in candidates)
                continue
            free = np.array([index for index in range(len(seen)) if index not in owners], int)
            pairs = same_defects(_last_view(candidates, windows[earlier]), View(view.boxes[free], view.window))
            owners |= {int(free[new]): candidates[old] for old, new, _ in pairs}
            if left := [c for place, c in enumerate(candidates) if place not in {old for old, _, _ in pairs}]:
                by_last_frame[earlier] = left
        for index, own in enumerate(seen):
            by_last_frame[number].append(_extend(owners.get(index), own))
    yield from (candidate.track for candidates in by_last_frame.values() for candidate in candidates)


def sightings(frame: Frame, number: int, layout: Layout, lane: Lane | None) -> tuple[View, list[Track]]:
    """Return what frame `number` shows on the lane: as boxes on the strip, and as a track for each."""
    boxes, shares, outlines = _on_lane(frame, lane)
    view = view_of(boxes, frame.size, layout.direction, layout.origins[number])
    tracks = [
        Track(int(index), float(score), _corners(extent), number, _corners(box), float(share))
        for index, score, extent, box, share in zip(
            boxes.classes, boxes.scores, view.boxes.corners, boxes.corners, shares, strict=True
        )
    ]
    for track, outline in zip(tracks, outlines, strict=False):
        track.outlines = [on_strip(outline.polygon, frame.size, layout.direction, layout.origins[number])]
        track.polygon, track.width = outline.polygon, outline[1:]
    return view, tracks


def _on_lane(frame: Frame, lane: Lane | None) -> tuple[Boxes, Floats, list[Outline]]:
    """Return what a frame shows on the lane: N boxes, the (N,) share of each that is lane, and N outlines or none."""
    boxes, outlines = frame.found(), frame.outlined()
    if lane and not outlines:
        return *lane.clip(boxes, frame.size), []
    if lane:
        clipped = [lane.clip_outline(outline.polygon, frame.size) for outline in outlines]
        outlines = [own._replace(polygon=part) for own, part in zip(outlines, clipped, strict=True) if part is not None]
        corners = np.reshape([bounds(outline.polygon) for outline in outlines], (-1, 4)).astype(float)
        boxes = replace(boxes[np.array([part is not None for part in clipped])], corners=corners)
    return boxes, np.ones(len(boxes)), outlines


def _corners(values: Floats) -> Corners:
    x0, y0, x1, y1 = values.tolist()
    return x0, y0, x1, y1


def _last_view(candidates: list[_ActiveTrack], window: Floats) -> View:
    corners = np.array([candidate.last_box for candidate in candidates])
    classes, scores = (np.array([getattr(c.track, name) for c in candidates]) for name in ("index", "score"))
    return View(Boxes(corners, classes, scores), window)


def _extend(known: _ActiveTrack | None, seen: Track) -> _ActiveTrack:
    """Add a sighting to a track, or start one. The largest sighting gives the track its frame and box."""
    box = np.array(seen.extent)
    area = float(areas(box))
    if known is None:
        return _ActiveTrack(seen, box, area)
    before = known.track
    track = seen if area > known.best_area else before
    track.score = max(piece.score for piece in (seen, before) if piece.index == track.index)
    track.extent = _corners(np.concatenate((np.minimum(before.extent, box)[:2], np.maximum(before.extent, box)[2:])))
    before.outlines += seen.outlines
    track.outlines, track.width = before.outlines, max(filter(None, (before.width, seen.width)), default=None)
    return _ActiveTrack(track, box, max(area, known.best_area))
