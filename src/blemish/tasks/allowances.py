"""Judging a measured defect by the limits of its class."""

from blemish.core.card import Card, Limits
from blemish.core.measurement import Dimensions
from blemish.core.results import Allowance

_RELATIVE_ERROR = 0.08
_WIDTH_ERROR, _LENGTH_ERROR = 1.5, 3.0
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


def plausible(measured: Dimensions, coarseness: float, is_cut_off: bool) -> tuple[Dimensions, Dimensions]:
    """Return the smallest and the largest that a defect could really be.

    `coarseness` is the size of the network's pixels in the image's, and `is_cut_off` says that it runs off the image.
    """
    length = max(_RELATIVE_ERROR * measured.length, _LENGTH_ERROR * coarseness)
    width = max(_RELATIVE_ERROR * measured.width, _WIDTH_ERROR * coarseness)
    # The edge is off by less on average than at its worst place.
    area = max(_RELATIVE_ERROR * measured.area, _WIDTH_ERROR / 1.5 * coarseness * measured.total_length)
    unseen = _CUT_OFF if is_cut_off else 1
    return (
        Dimensions(measured.length - length, measured.width - width, measured.area - area, 0),
        Dimensions(unseen * (measured.length + length), measured.width + width, unseen * (measured.area + area), 0),
    )


def allowance(smallest: Dimensions, largest: Dimensions, own: Limits | None, rivals: list[Limits | None]) -> Allowance:
    """Say how a defect stands to the limits of its `own` class. To be within, it must meet its `rivals`' too."""
    if exceeds(smallest, own):
        return "over"
    return "near" if any(exceeds(largest, limits) for limits in (own, *rivals)) else "within"
