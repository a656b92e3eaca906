"""Choosing a network's input size, tiles and strides from the sizes of the images and their boxes."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from blemish.core.arrays import Floats, Size, evenly_spaced
from blemish.core.polygons import area, perimeter
from blemish.data.dataset import Dataset, Sample

SIZE_STEP = 32
SIDE_FOR_CLASSES, SIDE_FOR_BOXES = 224, 320
"""The side of a square with as many pixels as a default network's usual input."""

_LARGEST_SIDE = 640
_SMALLEST_SIDE = 64
_VISIBLE_PIXELS = 8.0
_VANISHING_PIXELS, _COMFORTABLE_PIXELS = 6.5, 16.0
_SPECK_PIXELS, _SPECK_SHARE = 12.0, 0.15
_WORTH_TILING = 1.5
_FEWEST_BOXES_TO_JUDGE = 5
_MEASURABLE_PIXELS = 3.0
_WORTH_SHRINKING = 1.3


def sides_in(sample: Sample, size: Size, label: str | None = None) -> list[tuple[float, float]]:
    """Return each box's width and height once the image is stretched to `size`. `label` keeps one class."""
    return [
        ((shape.x1 - shape.x0) * size[0] / sample.size[0], (shape.y1 - shape.y0) * size[1] / sample.size[1])
        for shape in sample.shapes
        if label in (None, shape.label)
    ]


def box_sides(dataset: Dataset, size: Size, label: str | None = None) -> Floats:
    """Return the width and height of every box in a data set, (N, 2), once its image is stretched to `size`."""
    return np.array([sides for sample in dataset.samples for sides in sides_in(sample, size, label)]).reshape(-1, 2)


def smallest_defect(dataset: Dataset, size: Size) -> float:
    """Return the square root of the median box's area, in input pixels, for the class where that is least."""
    return _least_by_class(dataset, size, lambda sides: np.sqrt(sides.prod(1)))


def _least_by_class(dataset: Dataset, size: Size, measure: Callable[[Floats], Floats]) -> float:
    by_class = [box_sides(dataset, size, label) for label in dataset.classes]
    enough = [sides for sides in by_class if len(sides) >= _FEWEST_BOXES_TO_JUDGE] or list(filter(len, by_class))
    return min((float(np.median(measure(sides))) for sides in enough), default=float("inf"))


def typical_size(dataset: Dataset) -> Size:
    """Return the median width and the median height of the images."""
    width, height = np.median([sample.size for sample in dataset.samples], 0).round().astype(int).tolist()
    return width, height


def with_long_side(dataset: Dataset, side: float) -> Size:
    """Return an input size with this long side and the images' median aspect ratio, in steps of 32 pixels."""
    aspect = float(np.median([sample.size[0] / sample.size[1] for sample in dataset.samples]))
    width, height = (side, side / aspect) if aspect >= 1 else (side * aspect, side)
    return stepped(width), stepped(height)


def natural_size(dataset: Dataset, usual: int) -> Size:
    """Return an input size of about `usual` squared pixels: more if defects would vanish, up to the images' own."""
    native = float(np.median([max(sample.size) for sample in dataset.samples]))
    width, height = with_long_side(dataset, 2**14)
    side = usual * max(width, height) / np.sqrt(width * height)
    growth = _VISIBLE_PIXELS / smallest_defect(dataset, with_long_side(dataset, side))
    return with_long_side(dataset, min(side * float(np.clip(growth, 1, _LARGEST_SIDE / usual)), native))


def natural_tile(dataset: Dataset, usual: int) -> int:
    """Return a tile's side if some class of defect would shrink out of sight even at the largest input, else 0."""
    size = natural_size(dataset, usual)
    shrinking = float(np.median([max(sample.size) for sample in dataset.samples])) / max(size)
    # A long crack is lost by its width.
    seen = _least_by_class(dataset, size, lambda sides: np.minimum(np.sqrt(sides.prod(1)), 2 * sides.min(1)))
    if seen >= _VANISHING_PIXELS or shrinking < _WORTH_TILING:
        return 0
    return stepped(usual * max(1.0, seen * shrinking / _COMFORTABLE_PIXELS))


def shrinking_for_outlines(dataset: Dataset, usual: int) -> float:
    """Return by how much images may shrink, towards `usual` squared pixels, with thin defects still measurable."""
    widths: dict[str, list[float]] = defaultdict(list)
    for shape in (shape for sample in evenly_spaced(dataset.samples, 200) for shape in sample.shapes):
        # Twice the area over the perimeter is a line's width, and half that of a disc.
        widths[shape.label].append(2 * area(points := shape.polygon) / max(1.0, perimeter(points)))
    thinnest = min((float(np.median(own)) for own in widths.values()), default=np.inf)
    shrinking = min(float(np.sqrt(np.prod(typical_size(dataset), dtype=float))) / usual, thinnest / _MEASURABLE_PIXELS)
    return shrinking if shrinking >= _WORTH_SHRINKING else 1.0


def head_strides(dataset: Dataset, size: Size) -> tuple[int, ...]:
    """Return the strides of a detector's heads. A finer head is added only where boxes are too small for 16."""
    smallest, areas = smallest_defect(dataset, size), box_sides(dataset, size).prod(1)
    has_specks = (areas < _SPECK_PIXELS**2).sum() > _SPECK_SHARE * len(areas)  # a class may mix specks and streaks
    return (16,) if smallest >= 24 and not has_specks else (8, 16) if smallest >= 5 else (4, 16)


def stepped(side: float) -> int:
    """Round a side to a multiple of 32 pixels, and to 64 at the least."""
    return max(_SMALLEST_SIDE, round(side / SIZE_STEP) * SIZE_STEP)
