"""Measure distresses from a segmenter's outlines, pieced together from all the frames that show them."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from blemish.core.arrays import Floats
from blemish.core.measurement import LARGEST_GAP, Dimensions, measure, separate
from blemish.core.polygons import painted
from blemish.road.measurement import Measurement
from blemish.road.standard import DistressType
from blemish.road.tracking import Track

_STRETCH = 4096
"""A distress is measured in stretches of this many pixels, since a crack may run for kilometres."""
_REPEAT = 0.3
"""A track is dropped as a duplicate if earlier ones of its class leave less than this share of it."""


def measure_outlines(tracks: Sequence[Track], kinds: Sequence[DistressType | None]) -> Iterator[Measurement]:
    """Yield each track's size in driving order. A length includes all branches, and no piece of road counts twice."""
    behind: list[Track] = []
    for track in sorted(tracks, key=lambda track: track.extent[1]):
        behind = [other for other in behind if other.extent[3] > track.extent[1]]
        counted = [outline for other in behind if other.index == track.index for outline in other.outlines]
        behind.append(track)
        pieces, whole = _new_pieces(track, counted)
        if (area := sum(piece.area for piece in pieces)) > _REPEAT * whole:
            is_linear = (kind := kinds[track.index]) is not None and kind.linear
            length = sum(piece.total_length if is_linear else piece.length for piece in pieces)
            yield Measurement(track, length, None if is_linear else area)


def _new_pieces(track: Track, counted: Sequence[Floats]) -> tuple[list[Dimensions], int]:
    """Measure what a track adds to the outlines that were `counted` already. Also return its whole area."""
    x0, y0, x1, y1 = (round(corner) for corner in track.extent)
    pieces, whole = list[Dimensions](), 0
    for top in range(y0, y1, _STRETCH):
        size = max(1, x1 - x0), min(_STRETCH, y1 - top)
        own, taken = (painted(((1, line - (x0, top)) for line in lines), size) for lines in (track.outlines, counted))
        is_new = own > cv2.dilate(taken, np.ones((LARGEST_GAP + 1,) * 2, np.uint8))
        pieces += [measure(region.pixels) for region in separate(is_new)]
        whole += cv2.countNonZero(own)
    return pieces, whole
