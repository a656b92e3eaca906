"""Judging a measured defect by the limits of its class."""

from collections.abc import Sequence

import numpy as np

from blemish.core.arrays import Size
from blemish.core.card import Card, Limits
from blemish.core.measurement import Dimensions
from blemish.core.polygons import diameter, nearest
from blemish.core.results import Allowance
from blemish.tasks.probability_maps import Defect

_RELATIVE_ERROR = 0.08
_WIDTH_ERROR, _MEAN_WIDTH_ERROR, _LENGTH_ERROR = 1.5, 1.0, 3.0
"""The least error of a measurement, in the network's pixels."""
_CUT_OFF = 2.0
"""Of a defect that runs off the image, half is seen on average."""
_LARGEST_GAP = 0.5
"""The largest gap between two pieces of what may be one defect, as a share of the shorter piece."""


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


def with_chains_in_doubt(card: Card, judged: Sequence[tuple[Defect, Allowance]]) -> list[tuple[Defect, Allowance]]:
    """Call allowed defects `near` if they lie so close that they may be pieces of one, which would be over a limit.

    A network often loses a crack for a stretch, and each piece of a long one could then pass alone.
    """
    standings = [standing for _, standing in judged]
    defects = [defect for defect, _ in judged]
    boxes = np.reshape([defect.box for defect in defects], (-1, 4))
    lengths, classes = np.array([d.dimensions.length for d in defects]), np.array([d.index for d in defects])
    reach, chains = _LARGEST_GAP * np.minimum(lengths[:, None], lengths), np.arange(len(defects))
    box_gaps = np.maximum(boxes[:, None, :2] - boxes[:, 2:], boxes[:, :2] - boxes[:, None, 2:]).max(2)
    for first, second in np.argwhere(np.triu((box_gaps <= reach) & (classes[:, None] == classes), 1)).tolist():
        if nearest(defects[first].polygon, defects[second].polygon)[0] <= reach[first, second]:
            chains[chains == chains[second]] = chains[first]
    for chain in np.flatnonzero(np.bincount(chains) > 1):
        members = np.flatnonzero(chains == chain).tolist()
        span = diameter(np.concatenate([defects[member].polygon for member in members]))
        whole = Dimensions(span, 0, sum(defects[member].dimensions.area for member in members), 0)
        if exceeds(whole, pixel_limits(card, card.classes[classes[chain]])):
            for member in members:
                standings[member] = "near" if standings[member] == "within" else standings[member]
    return list(zip(defects, standings, strict=True))
