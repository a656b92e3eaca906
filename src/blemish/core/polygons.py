"""Converting between masks and polygons without losing a pixel.

A polygon is an array of points, (N, 2), as x and y. Pixel corners have whole coordinates, and a pixel belongs to a
polygon if its centre lies inside. Holes and separate pieces are joined to the rest by bridges that have no width.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial

import cv2
import numpy as np

from blemish.core.arrays import Flags, Floats, Ints, Pixels, Size, Window

_COMPARED_POINTS = 300
_MOST_SHORT_BRIDGES = 100
_SIMPLIFIED_BY = 0.75
_MOST_AREA_LOST = 0.1
"""A hairline could collapse, and so keeps its steps."""


def rasterised(polygon: Floats, window: Window) -> Flags:
    """Return which pixels of the window, (height, width), lie inside the polygon, by the even-odd rule."""
    width, height = window[2] - window[0], window[3] - window[1]
    start = polygon - np.array(window[:2], float) - 0.5
    end = np.roll(start, -1, 0)
    # Each edge runs downwards, so that the two sides of a bridge cross a row at exactly the same place.
    falls = start[:, 1:] < end[:, 1:]
    top, bottom = np.where(falls, start, end), np.where(falls, end, start)
    first, last = (np.ceil(point[:, 1]).clip(0, height).astype(int) for point in (top, bottom))
    edges = np.repeat(np.arange(len(polygon)), last - first)
    rows = np.arange(len(edges)) + (last - (last - first).cumsum())[edges]
    top, step = top[edges], (bottom - top)[edges]
    columns = np.ceil(top[:, 0] + (rows - top[:, 1]) * step[:, 0] / step[:, 1]).clip(0, width).astype(int)
    # Each row has an even number of crossings, so in reading order they end runs that are outside and inside in turn.
    runs = np.diff(np.sort(rows * width + columns), prepend=0, append=width * height)
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)


def painted(numbered: Iterable[tuple[int, Floats]], size: Size) -> Pixels:
    """Return an image of zeros, (height, width), with each polygon filled in with its number."""
    canvas = np.zeros(size[::-1], np.uint8)
    for number, polygon in numbered:
        x0, y0, x1, y1 = np.clip(bounds(polygon), 0, size * 2).tolist()
        canvas[y0:y1, x0:x1][rasterised(polygon, (x0, y0, x1, y1))] = number
    return canvas


def rings(mask: Flags) -> list[Floats]:
    """Return the closed lines, each (N, 2), that run along the pixels' edges around every piece and hole of a mask."""
    # OpenCV follows the centres of the outermost pixels. At twice the size, each of those lies next to one corner.
    doubled = cv2.resize(mask.view(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    lines = [(line[:, 0] + 1) // 2 for line in cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]]
    return [line[(line != np.roll(line, 1, 0)).any(1)].astype(float) for line in lines]


def traced(mask: Flags) -> Floats:
    """Return the polygon that holds exactly the pixels of a mask, (height, width), which must have some."""
    return joined(rings(mask))


def joined(lines: Sequence[Floats]) -> Floats:
    """Join closed lines into one polygon, from the longest outwards, each by a short bridge to those before it.

    Beyond the first hundred they are strung together in one row, since finding short bridges takes quadratic time.
    """
    polygon, *others = sorted(lines, key=len, reverse=True)
    if rest := sorted(others[_MOST_SHORT_BRIDGES:], key=lambda line: (line[0, 1] // 32, line[0, 0])):
        way_back = [line[:1] for line in reversed(rest)]
        others[_MOST_SHORT_BRIDGES:] = [
            np.concatenate([*(part for line in rest for part in (line, line[:1])), *way_back])
        ]
    for line in sorted(others, key=partial(nearest, polygon)):
        _, at, start = nearest(polygon, line)
        polygon = np.concatenate((polygon[: at + 1], line[start:], line[: start + 1], polygon[at:]))
    return polygon


def nearest(first: Floats, second: Floats) -> tuple[float, int, int]:
    """Return about the least distance between the points of two polygons, and the index of that point in each."""
    steps = [1 + len(points) // _COMPARED_POINTS for points in (first, second)]
    own, other = first[:: steps[0]], second[:: steps[1]]
    gaps = np.square(own[:, :1] - other[:, 0]) + np.square(own[:, 1:] - other[:, 1])
    row, column = divmod(int(gaps.argmin()), len(other))
    return math.sqrt(gaps[row, column]), row * steps[0], column * steps[1]


def diameter(points: Floats | Ints) -> float:
    """Return the greatest distance between any two of the points, (N, 2)."""
    hull = cv2.convexHull(points.astype(np.float32))
    return math.sqrt(np.square(hull - hull[:, 0]).sum(2).max())


def simplified(polygon: Floats) -> tuple[tuple[float, float], ...]:
    """Return a polygon's points as plain numbers, without the steps of its pixels. It moves by less than a pixel."""
    fewer = cv2.approxPolyDP(polygon.astype(np.float32), _SIMPLIFIED_BY, True)[:, 0]
    points = fewer if abs(area(fewer.astype(float)) - area(polygon)) <= _MOST_AREA_LOST * area(polygon) else polygon
    return tuple((x, y) for x, y in points.astype(float).round(1).tolist())


def area(polygon: Floats) -> float:
    """Return the area of a polygon, without its holes."""
    return float(cv2.contourArea(polygon.astype(np.float32)))


def perimeter(polygon: Floats) -> float:
    return float(cv2.arcLength(polygon.astype(np.float32), True))


def bounds(polygon: Floats) -> Window:
    """Return the smallest window of whole pixels that holds a polygon."""
    x0, y0, x1, y1 = np.append(np.floor(polygon.min(0)), np.ceil(polygon.max(0))).astype(int).tolist()
    return x0, y0, x1, y1
