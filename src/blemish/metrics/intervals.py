"""95% intervals that count a group of related images as one observation."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from blemish.core.arrays import Floats, Ints

Interval = tuple[float, float]

_CONFIDENCE = 0.95
Z_95 = NormalDist().inv_cdf(0.975)
_RESAMPLES = 300


def wilson(rate: float, count: int) -> Interval:
    """Return Wilson's 95% interval for a rate that was observed in `count` independent trials."""
    centre = rate + Z_95**2 / (2 * count)
    spread = Z_95 * math.sqrt(max(0.0, rate * (1 - rate)) / count + Z_95**2 / (4 * count**2))
    scale = 1 + Z_95**2 / count
    return max(0.0, min(rate, (centre - spread) / scale)), min(1.0, max(rate, (centre + spread) / scale))


def bootstrap(figures: Callable[[Floats], Mapping[str, float]], groups: Ints, count: int | None) -> dict[str, Interval]:
    """Return a 95% interval for each figure, by resampling whole groups of images.

    `groups` (images,) numbers each image's group. `figures` takes (images,) counts of how often each was drawn.
    Resampling a flawless result gives an interval of no width, so each is at least Wilson's for `count` observations.
    It is None for figures that are not shares.
    """
    rng = np.random.default_rng(0)
    group_count = int(groups.max()) + 1
    draws = [
        figures(np.bincount(rng.integers(group_count, size=group_count), minlength=group_count)[groups].astype(float))
        for _ in range(_RESAMPLES)
    ]
    intervals = {}
    for name, value in figures(np.ones(len(groups))).items():
        low, high = np.percentile([draw[name] for draw in draws if name in draw], (2.5, 97.5))
        floor = (value, value) if count is None else wilson(value, count)
        intervals[name] = min(float(low), floor[0]), max(float(high), floor[1])
    return intervals


@lru_cache(maxsize=4096)
def exact_bound(hits: int, count: int) -> float:
    """Return Clopper and Pearson's one-sided 95% upper bound on a rate, from `hits` in `count` independent parts."""
    if hits >= count:
        return 1.0
    fewer = np.arange(hits + 1)
    log_ways = np.append(0, np.log((count - fewer[:-1]) / fewer[1:]).cumsum())
    low, high = 0.0, 1.0
    for _ in range(45):
        middle = (low + high) / 2
        as_few = np.exp(log_ways + fewer * math.log(middle) + (count - fewer) * math.log1p(-middle)).sum()
        low, high = (middle, high) if as_few > 1 - _CONFIDENCE else (low, middle)
    return high


def parts_to_promise(target: float, hits: int, count: int) -> int:
    """Return how many more independent parts, with no further hit, bring the exact bound down to `target`."""
    return bisect_left(range(10**9), True, key=lambda more: exact_bound(hits, count + more) <= target)
