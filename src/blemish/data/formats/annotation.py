"""What a reader takes from a label file, before it is checked against the image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from blemish.core.arrays import Size
from blemish.data.dataset import Shape, Split
from blemish.data.documents import BrokenFileError

LINE_THICKNESS = 4.0
"""The thickness in pixels of a line or point, which would otherwise have no area."""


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


def turned(shape: Shape, degrees: float, is_ellipse: bool = False) -> Shape:
    """Return the box around a rectangle, or around the ellipse inside it, after a rotation about its centre."""
    if not math.isfinite(degrees):
        raise BrokenFileError("a rotation is not finite")
    if not degrees:
        return shape
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    x, y = (shape.x0 + shape.x1) / 2, (shape.y0 + shape.y1) / 2
    a, b = shape.x1 - x, shape.y1 - y
    if is_ellipse:
        across, down = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    else:
        across, down = a * cos + b * sin, a * sin + b * cos
    return enclosing(shape.label, [(x - across, y - down), (x + across, y + down)], difficult=shape.difficult)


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
