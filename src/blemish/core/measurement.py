"""Measuring defects in a mask: the area, the length along the path, and the width at the widest place."""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import cv2
import numpy as np

from blemish.core.arrays import Flags, Floats, Pixels
from blemish.core.polygons import diameter
from blemish.core.skeleton import paths

LARGEST_GAP = 6
"""Pieces with no more than this many pixels between them are one defect."""

_REACH = LARGEST_GAP // 2
_BRIDGE = np.ones((LARGEST_GAP + 1,) * 2, np.uint8)
_CONVEX = 0.85
"""A region that fills this share of its convex hull has no path to follow."""
_THINNED_RADIUS = 8
"""A wider region is shrunk before it is thinned, since thinning takes a step for each pixel of radius."""


class Region(NamedTuple):
    """Some pixels of an image."""

    pixels: Flags
    """Which pixels of its bounding box belong to it, (height, width)."""
    x: int
    y: int

    @property
    def window(self) -> tuple[slice, slice]:
        """The rows and columns of its bounding box."""
        return np.s_[self.y : self.y + self.pixels.shape[0], self.x : self.x + self.pixels.shape[1]]


class Dimensions(NamedTuple):
    """A defect's size, in pixels."""

    length: float
    """From tip to tip, along the longest path."""
    width: float
    """The diameter of the largest circle that fits inside, away from forks."""
    area: float
    total_length: float
    """The length with the side branches added."""

    def scaled(self, factor: float) -> "Dimensions":
        return Dimensions(self.length * factor, self.width * factor, self.area * factor**2, self.total_length * factor)


def trimmed(mask: Flags, x: int = 0, y: int = 0) -> Region:
    """Return the pixels of a mask, whose corner lies at `x` and `y`, cut to their bounding box. It may be empty."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return Region(mask[top : top + height, left : left + width], x + left, y + top)


def separate(mask: Flags) -> Iterator[Region]:
    """Yield each defect in a mask, (height, width). Small gaps do not divide one."""
    mask, left, top = trimmed(mask)
    if not mask.size:
        return
    count, numbers, boxes, _ = cv2.connectedComponentsWithStats(cv2.dilate(mask.view(np.uint8), _BRIDGE))
    for number in range(1, count):
        x, y, width, height = boxes[number, :4].tolist()
        window = np.s_[y : y + height, x : x + width]
        yield trimmed(mask[window] if count == 2 else mask[window] & (numbers[window] == number), left + x, top + y)


def measure(pixels: Flags) -> Dimensions:
    """Measure one defect, as `separate` gives it."""
    mask = cast(Pixels, cv2.copyMakeBorder(pixels.view(np.uint8), *(_REACH + 2,) * 4, cv2.BORDER_CONSTANT))
    depths = cast(Floats, cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_PRECISE))
    rim = np.concatenate(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])
    hull, area, width = cv2.convexHull(rim), float(cv2.countNonZero(mask)), _widest(depths)
    # The hull runs through the centres of the outermost pixels, half a pixel inside the edge.
    span = 1 + diameter(hull[:, 0].astype(int))
    if area >= _CONVEX * (cv2.contourArea(hull) + cv2.arcLength(hull, True) / 2 + 1):
        return Dimensions(span, min(width, span), area, span)
    # Growing the region closes its gaps, and smooths the ragged edge that would sprout spurs.
    grown = cast(Pixels, cv2.dilate(mask, _BRIDGE))
    shrink = math.ceil(cv2.distanceTransform(grown, cv2.DIST_C, 3).max() / _THINNED_RADIUS)
    main, *sides = _centre_lines(grown, shrink)
    length = max(span, _arc_length(main, shrink) + _to_tip(main, mask, depths) + _to_tip(main[::-1], mask, depths))
    total, forks = length, []
    for side in sides:
        radius = _depth_near(depths, side[0])
        if len(side) * shrink > radius + _REACH and (own := _arc_length(side, shrink) - radius) > radius + _REACH:
            total += own + _to_tip(side[::-1], mask, depths)
            forks.append((side[0].round().astype(int).tolist(), round(radius) + _REACH))
    for centre, radius in forks:
        cv2.circle(depths, centre, radius, (0,), cv2.FILLED)
    # Where two lines cross, a circle fits that is wider than either by the root of two. A wider one shows a pit.
    if forks and width <= math.sqrt(2) * (apart := _widest(depths)) + 1:
        width = apart
    return Dimensions(length, width, area, total)


def _widest(depths: Floats) -> float:
    """Return the largest width, given each pixel's distance to the nearest one outside, (height, width).

    The middle of a defect lies between two pixels, and their two distances add up to its width.
    """
    flat, row = depths.ravel(), depths.shape[1]
    deep = np.flatnonzero(flat > max(0.0, float(flat.max()) - 0.5))
    across = np.minimum(*(np.maximum(flat[deep - step], flat[deep + step]) for step in (1, row)))
    return float((flat[deep] + across).max(initial=0))


def _centre_lines(mask: Pixels, shrink: int) -> list[Floats]:
    """Return the longest path and the side branches, found at a `shrink` times coarser scale."""
    if shrink == 1:
        return paths(mask)
    block = np.ones((shrink, shrink), np.uint8)
    coarse = np.pad(cv2.dilate(mask, block, anchor=(0, 0))[::shrink, ::shrink], 1)
    last = np.subtract(mask.shape[::-1], 1)
    return [((line - 0.5) * shrink - 0.5).clip(0, last) for line in paths(cast(Pixels, coarse))]


def _arc_length(line: Floats, step: int) -> float:
    """Return the length of a line of pixels that are `step` apart, without their staircase."""
    return float(cv2.arcLength(cv2.approxPolyDP(line.astype(np.float32), step, False), False))


def _depth_near(depths: Floats, point: Floats) -> float:
    x, y = point.round().astype(int).tolist()
    return float(depths[max(0, y - 1) : y + 2, max(0, x - 1) : x + 2].max())


def _to_tip(line: Floats, mask: Pixels, depths: Floats) -> float:
    """Return how far the defect goes on beyond the first point of a centre line, which stops short of the tip."""
    near = line[: 2 * LARGEST_GAP]
    reach = round(1.5 * max(_depth_near(depths, point) for point in near[:: LARGEST_GAP - 1])) + LARGEST_GAP
    heading = line[0] - near[-1]
    left, top = np.maximum(line[0].astype(int) - reach, 0).tolist()
    rows, columns = np.nonzero(mask[top : top + 2 * reach + 1, left : left + 2 * reach + 1])
    if not heading.any() or not len(rows):
        return 0.0
    return float(((np.column_stack((columns + left, rows + top)) - line[0]) @ heading).max() / np.hypot(*heading)) + 0.5
