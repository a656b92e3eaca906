"""Thresholds from order statistics, which hold whatever the distribution of the risks."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from blemish.metrics.intervals import exact_bound


class Cut(NamedTuple):
    """A threshold on the risk, and the error rate that it guarantees."""

    threshold: float
    ceiling: float
    """With 95% confidence, at most this share of new parts falls on the wrong side of the threshold."""


def low_cut(risks: Sequence[float], parts: int, target: float) -> Cut:
    """Return the highest threshold that, with 95% confidence, at most `target` of new parts fall strictly below.

    With too few parts for that, the threshold is the lowest risk seen, and the ceiling is above the target.
    `parts` counts the independent parts. If `risks` holds several shots of each, the lowest risks are taken to
    belong to different parts, which is the cautious reading. Tied risks also only make it more cautious.
    """
    allowed = max(0, bisect_left(range(parts), True, key=lambda below: exact_bound(below, parts) > target) - 1)
    return Cut(sorted(risks)[allowed], exact_bound(allowed, parts))


def high_cut(risks: Sequence[float], parts: int, target: float) -> Cut:
    """Return the lowest threshold that, with 95% confidence, at most `target` of new parts reach."""
    mirrored = low_cut([-risk for risk in risks], parts, target)
    return Cut(math.nextafter(-mirrored.threshold, math.inf), mirrored.ceiling)


def expected_high_cut(risks: Sequence[float], rate: float) -> float:
    """Return the threshold that new parts reach at `rate` on average, or one just above the highest risk seen."""
    above = max(0, math.floor((len(risks) + 1) * rate + 1e-9) - 1)
    return math.nextafter(sorted(risks, reverse=True)[above], math.inf)
