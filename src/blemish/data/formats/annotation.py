"""What a reader takes from a label file, before it is checked against the image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from blemish.core.arrays import Flags, Floats, Size
from blemish.core.measurement import trimmed
from blemish.core.polygons import joined, traced
from blemish.data.dataset import Shape, Split
from blemish.data.documents import BrokenFileError

LINE_THICKNESS = 4.0
"""The thickness in pixels of a line or point, which would otherwise have no area."""

_CIRCLE_POINTS = 48


@dataclass(frozen=True, slots=True)
class Annotation:
    """One image's labels, as a label file gives them."""

    image: str | None
    """The image's name in the inventory, or None if it is missing."""
    written_image: str = ""
    """The image's name as the label file has it."""
    shapes: Sequence[Shape] = ()
    label: str | None = None
    declared_size: Size | None = None
    """The image's size as the label file has it."""
    in_fractions: bool = False
    """Whether the shapes are in fractions of the image, and not in pixels."""
    split: Split | None = None
    is_mask: bool = False
    """Whether the shapes come from a mask, which always covers the whole image, whatever its size."""


def enclosing(label: str, points: Sequence[Sequence[float]], thickness: float = 0.0, difficult: bool = False) -> Shape:
    """Return the box around (x, y) points in any order, at least `thickness` wide and high."""
    if not label.strip():
        raise BrokenFileError("a shape has no class name")
    if not points or not all(len(point) == 2 and math.isfinite(sum(point)) for point in points):
        raise BrokenFileError(f"a shape of class {label!r} has missing or infinite coordinates")
    xs, ys = zip(*points, strict=True)
    grow_x, grow_y = (max(0.0, thickness - (max(values) - min(values))) / 2 for values in (xs, ys))
    return Shape(label, min(xs) - grow_x, min(ys) - grow_y, max(xs) + grow_x, max(ys) + grow_y, difficult)


def polygon(label: str, points: Sequence[Sequence[float]]) -> Shape:
    """Return the shape inside a closed line of (x, y) points."""
    return enclosing(label, points).with_outline(points)


def stroke(
    label: str, points: Sequence[Sequence[float]], is_joined: bool = True, thickness: float = LINE_THICKNESS
) -> Shape:
    """Return the shape of a line through (x, y) points, or of the points alone."""
    box, half = enclosing(label, points, thickness), thickness / 2
    path = np.array([point for point, before in zip(points, [None, *points], strict=False) if point != before], float)
    if not is_joined or len(path) == 1:
        return box.with_outline(joined([point + half * _circle() for point in path]))
    steps = np.diff(path, axis=0)
    normals = half * steps[:, ::-1] * (1, -1) / np.hypot(*steps.T)[:, None]
    ends, sideways = np.stack((path[:-1], path[1:]), 1).reshape(-1, 2), normals.repeat(2, 0)
    return box.with_outline(np.concatenate((ends + sideways, (ends - sideways)[::-1])))


def masked(label: str, pixels: Flags, x: float = 0, y: float = 0) -> Shape:
    """Return the shape of the pixels in a mask, (height, width), whose corner lies at `x` and `y`."""
    own, left, top = trimmed(pixels)
    if not own.size:
        return enclosing(label, [(x, y)])  # loading names it, as a shape without area
    return polygon(label, (traced(own) + np.array((x + left, y + top))).tolist())


def with_outline_of(box: Shape, read: Callable[[], Shape]) -> Shape:
    """Return a box with the outline of the shape that `read` gives.

    If that is broken, the box still serves a detector. Its outline is then NaN, which a segmenter refuses.
    """
    try:
        return box._replace(outline=read().outline)
    except BrokenFileError:
        return box.with_outline([(math.nan, math.nan)])


def _circle() -> Floats:
    angles = np.linspace(0, 2 * np.pi, _CIRCLE_POINTS, endpoint=False)
    return np.column_stack((np.cos(angles), np.sin(angles)))


def turned(shape: Shape, degrees: float, is_ellipse: bool = False) -> Shape:
    """Return a rectangle, or the ellipse inside it, after a clockwise rotation about its centre."""
    if not math.isfinite(degrees):
        raise BrokenFileError("a rotation is not finite")
    if not degrees and not is_ellipse:
        return shape
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    x, y = (shape.x0 + shape.x1) / 2, (shape.y0 + shape.y1) / 2
    a, b = shape.x1 - x, shape.y1 - y
    if is_ellipse:
        across, down, rim = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos), _circle() * (a, b)
    else:
        across, down, rim = abs(a * cos) + abs(b * sin), abs(a * sin) + abs(b * cos), shape.polygon - (x, y)
    box = enclosing(shape.label, [(x - across, y - down), (x + across, y + down)], difficult=shape.difficult)
    return box.with_outline(rim @ np.array(((cos, sin), (-sin, cos))) + (x, y))


def pairs(values: Sequence[float]) -> list[Sequence[float]]:
    """Split `[x0, y0, x1, y1, ...]` into (x, y) points."""
    return [values[start : start + 2] for start in range(0, len(values), 2)]


def declared(width: str | float | None, height: str | float | None) -> Size | None:
    """Parse the image size that a label file states. It is only a hint, so one that makes no sense gives None."""
    try:
        size = round(float(width or 0)), round(float(height or 0))
    except (ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None


def label_path(image: str, folder: str, suffix: str) -> str:
    """Return the path `[split/]folder/name.suffix` for the label file of `[split/]images/name.jpg`."""
    parent, _, file_name = image.rpartition("images/")
    return f"{parent}{folder}/{file_name.rpartition('.')[0]}{suffix}"
