"""Recognise the distresses of one survey in another of the same road.

An error of GPS or of the camera's clock moves a whole stretch of distresses alike. So that shift is found first.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from blemish.core.arrays import Floats
from blemish.road.record import Damage

SAME_PLACE = 5.0
"""How far apart two surveys may place one distress once the shift is taken off, in metres."""

_SHIFTS = np.arange(-40.0, 41)
_METRES_PER_MATCH = 12.0
"""A shift of this much more must make one more distress match."""
_NEIGHBOURS = 10


def paired(old: Sequence[Damage], new: Sequence[Damage]) -> tuple[dict[int, int], Floats]:
    """Return the index in `old` of each distress of `new` that has one, and the (new,) chainage without the shift.

    Both must be in the same chainage, and in its order.
    """
    places = np.array([own.chainage_m for own in new])
    votes = np.zeros((len(new) + 1, len(_SHIFTS)))
    for _, second, apart, likeness in _candidates(old, new, places, _SHIFTS[-1]):
        votes[second + 1] = np.maximum(
            votes[second + 1], likeness * np.exp(-((2 * (_SHIFTS - apart) / SAME_PLACE) ** 2))
        )
    totals, numbers = votes.cumsum(0), np.arange(len(new))
    nearby = totals[np.minimum(len(new), numbers + _NEIGHBOURS + 1)] - totals[np.maximum(0, numbers - _NEIGHBOURS)]
    places += _SHIFTS[(nearby - np.abs(_SHIFTS) / _METRES_PER_MATCH).argmax(1)]
    pairs, taken = dict[int, int](), set[int]()
    candidates = _candidates(old, new, places, SAME_PLACE)
    for first, second, _, _ in sorted(candidates, key=lambda each: abs(each[2]) / SAME_PLACE - each[3]):
        if first not in taken and second not in pairs:
            pairs[second] = first
            taken.add(first)
    return pairs, places


def _candidates(
    old: Sequence[Damage], new: Sequence[Damage], places: Floats, reach: float
) -> Iterator[tuple[int, int, float, float]]:
    """Yield both indices, the distance and the likeness in size of each pair of one class that is within reach."""
    at = np.array([own.chainage_m for own in old])
    for second, (own, place) in enumerate(zip(new, places.tolist(), strict=True)):
        for first in range(*at.searchsorted((place - reach, place + reach))):
            if old[first].label == own.label:
                smaller, larger = sorted((old[first].weighted_m2, own.weighted_m2))
                yield first, second, float(at[first] - place), smaller / larger if smaller else 1
