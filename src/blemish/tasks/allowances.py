"""Judging a measured defect by the limits of its class."""

from blemish.core.arrays import Size
from blemish.core.card import Card, Limits
from blemish.core.measurement import Dimensions
from blemish.core.results import Allowance
from blemish.tasks.probability_maps import Defect

_RELATIVE_ERROR = 0.08
_WIDTH_ERROR, _MEAN_WIDTH_ERROR, _LENGTH_ERROR = 1.5, 1.0, 3.0
"""The least error of a measurement, in the network's pixels."""
_CUT_OFF = 2.0
"""Of a defect that runs off the image, half is seen on average."""


def pixel_limits(card: Card, name: str) -> Limits | None:
    """Return the limits of a class in pixels, or None if no defect of that class is allowed."""
    limits = card.rules.allow.get(name)
    return limits and limits.scaled(1 / (card.rules.mm_per_pixel or 1))


def exceeds(dimensions: Dimensions, limits: Limits | None) -> bool:
    """Return whether a defect is larger than any of the limits. Without limits, every defect is."""
    if limits is None:
        return True
    pairs = ((dimensions.length, limits.length), (dimensions.width, limits.width), (dimensions.area, limits.area))
    return any(limit is not None and value > limit for value, limit in pairs)


def width_error(defect: Defect) -> float:
    """Return by how many pixels a defect's measured width may be off."""
    return max(_RELATIVE_ERROR * defect.dimensions.width, _WIDTH_ERROR * defect.coarseness)


def plausible(defect: Defect, size: Size) -> tuple[Dimensions, Dimensions]:
    """Return the smallest and the largest that a defect in an image of `size` could really be."""
    measured, coarseness, width = defect.dimensions, defect.coarseness, width_error(defect)
    length = max(_RELATIVE_ERROR * measured.length, _LENGTH_ERROR * coarseness)
    area = max(_RELATIVE_ERROR * measured.area, _MEAN_WIDTH_ERROR * coarseness * measured.total_length)
    x0, y0, x1, y1 = defect.box
    unseen = _CUT_OFF if min(x0, y0, size[0] - x1, size[1] - y1) <= 2 * coarseness else 1
    return (
        Dimensions(measured.length - length, measured.width - width, measured.area - area, 0),
        Dimensions(unseen * (measured.length + length), measured.width + width, unseen * (measured.area + area), 0),
    )


def allowance(smallest: Dimensions, largest: Dimensions, own: Limits | None, rivals: list[Limits | None]) -> Allowance:
    """Say how a defect stands to the limits of its `own` class. To be within, it must meet its `rivals`' too."""
    if exceeds(smallest, own):
        return "over"
    return "near" if any(exceeds(largest, limits) for limits in (own, *rivals)) else "within"
