"""Outlines as pixels: one class number for each, from 1, and 0 for sound surface."""

from collections.abc import Sequence

import numpy as np

from blemish.core.arrays import Pixels, Size
from blemish.core.polygons import area, painted
from blemish.data.dataset import Sample

MOST_CLASSES = 63
"""Masks with higher values are not read as class numbers."""


def class_map(sample: Sample, classes: Sequence[str], size: Size | None = None) -> Pixels:
    """Return the sample's class numbers, (height, width), at `size` or else at its own."""
    scale = np.divide(size or sample.size, sample.size)
    # Where shapes overlap, the smaller lies on top, so that a scratch across a stain is kept.
    shapes = sorted(sample.shapes, key=lambda shape: -area(shape.polygon))
    return painted([(1 + classes.index(shape.label), shape.polygon * scale) for shape in shapes], size or sample.size)
