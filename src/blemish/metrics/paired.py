"""The difference between two rates that were measured on the same parts."""

import math

from blemish.metrics.intervals import Z_95, Interval


def paired_interval(gained: int, lost: int, count: int) -> Interval:
    """Return a 95% interval for the second rate less the first, among `count` independent parts.

    `gained` parts count only in the second rate, and `lost` parts only in the first. This is Tango's score interval
    with a continuity correction of one part. It errs on the wide side, also when no part differs.
    """
    return -_upper_limit(lost, gained, count), _upper_limit(gained, lost, count)


def _upper_limit(gained: int, lost: int, count: int) -> float:
    low, high = (gained - lost) / count, 1.0
    for _ in range(45):
        gap = (low + high) / 2
        # The likeliest share of lost parts, if `gap` is the true difference, solves a quadratic equation.
        linear, constant = (2 * count - gained + lost) * gap - gained - lost, -lost * gap * (1 - gap)
        share = (math.sqrt(max(0.0, linear**2 - 8 * count * constant)) - linear) / (4 * count)
        spread = math.sqrt(max(0.0, count * (2 * share + gap * (1 - gap))))
        low, high = (gap, high) if count * gap - (gained - lost) - 1 <= Z_95 * spread else (low, gap)
    return high
