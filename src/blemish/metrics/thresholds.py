"""Choosing where parts pass and fail, from the risks of validation parts."""

import math
from collections.abc import Sequence


def low_cut(risks: Sequence[float], groups: int, rate: float) -> float:
    """The value that a new part is expected to fall below at `rate`, or the lowest seen if they are too few.

    A new part is as likely to fall into each of the gaps between independent old ones, the two ends included.
    """
    level = rate - (0.5 - rate) / groups
    return sorted(risks)[min(len(risks) - 1, max(0, math.floor(len(risks) * level - 0.5 + 1e-9)))]


def high_cut(risks: Sequence[float], groups: int, rate: float) -> float:
    """The value that a new part is expected to reach at `rate`."""
    return math.nextafter(-low_cut([-risk for risk in risks], groups, rate), math.inf)
