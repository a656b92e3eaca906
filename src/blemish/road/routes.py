"""Find where one survey's places lie along another's route."""

import math
from collections import defaultdict
from itertools import product

import numpy as np

from blemish.core.arrays import Floats
from blemish.road.positions import to_local_metres

_STEP = 4.0
_SAME_ROAD = 20.0
"""Tracks this far apart, in metres, may be of one road: that covers its lanes and two receivers' errors."""
_SAME_HEADING = 0.7


class RouteMatch:
    """The chainage along a `target` route for each chainage along a `source` route. Both are as `Survey.route`.

    Attributes:
        sign: 1 if both chainages rise the same way, -1 if they do not, and 0 if the routes never meet.
    """

    def __init__(self, source: Floats, target: Floats) -> None:
        self._at, points, headings = _resampled(source, target[0, 1:])
        along, others, other_headings = _resampled(target, target[0, 1:])
        cells: dict[tuple[int, int], list[int]] = defaultdict(list)
        for number, (x, y) in enumerate((others // _SAME_ROAD).astype(int).tolist()):
            cells[x, y].append(number)
        # A road that is driven there and back, or that winds, passes a place both ways. So each way is tried.
        found = {sign: np.full((len(points), 2), math.nan) for sign in (1, -1)}
        for number, (x, y) in enumerate((points // _SAME_ROAD).astype(int).tolist()):
            near = np.array(
                [n for cell in product(range(x - 1, x + 2), range(y - 1, y + 2)) for n in cells.get(cell, ())], int
            )
            offsets, agreement = points[number] - others[near], other_headings[near] @ headings[number]
            for sign, own in found.items():
                distances = np.where(sign * agreement > _SAME_HEADING, np.hypot(*offsets.T), math.inf)
                if distances.min(initial=math.inf) <= _SAME_ROAD:
                    best = distances.argmin()
                    own[number] = along[near[best]] + offsets[best] @ other_headings[near[best]], distances[best]
        closeness = {sign: np.nansum(2 * _SAME_ROAD - own[:, 1]) for sign, own in found.items()}
        self.sign = max(closeness, key=closeness.__getitem__) if any(closeness.values()) else 0
        self._matched = found[self.sign or 1][:, 0]

    def __call__(self, chainage: Floats) -> Floats:
        """Return the target's chainage at each of the source's, or NaN where the routes are apart."""
        after = self._at.searchsorted(chainage).clip(1, len(self._at) - 1)
        nearest = after - (chainage - self._at[after - 1] < self._at[after] - chainage)
        beyond = chainage - self._at[nearest]
        return np.where(np.abs(beyond) <= _SAME_ROAD, self._matched[nearest] + self.sign * beyond, math.nan)


def _resampled(route: Floats, origin: Floats) -> tuple[Floats, Floats, Floats]:
    """Return evenly spaced chainages, with the (N, 2) points in metres from `origin` and the unit headings there."""
    at = np.linspace(route[0, 0], route[-1, 0], 2 + int((route[-1, 0] - route[0, 0]) / _STEP))
    metres = to_local_metres(origin + (route[:, 1:] - origin + 180) % 360 - 180, origin)
    behind, points, ahead = (
        np.column_stack([np.interp(at + shift, route[:, 0], axis) for axis in metres.T])
        for shift in (-2 * _STEP, 0, 2 * _STEP)
    )
    return at, points, (ahead - behind) / np.linalg.norm(ahead - behind, axis=1, keepdims=True).clip(1e-9)
