"""Stretches of equal length, each with what was surveyed of it and its condition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from blemish.core.arrays import Flags, Floats
from blemish.core.errors import BlemishError
from blemish.road.standard import Standard

NOT_SURVEYED = "not surveyed"

_MAX_SECTIONS = 200_000
_MIN_SEEN = 0.5
"""Of the length that a section's frames should have shown. With less, the section is not surveyed."""


@dataclass(slots=True)
class Distress:
    frame: str
    """The one that shows most of it; `box` is in that frame."""
    label: str
    score: float
    box: tuple[float, float, float, float]
    chainage_m: float | None
    """Of its middle."""
    length_m: float | None
    area_m2: float | None
    """What enters the damage ratio, before its weight."""
    place: tuple[float, float] | None
    """Longitude and latitude."""
    reach_m: float
    """How far it runs along the road either way from its middle."""
    weight: float
    frame_number: int


@dataclass(slots=True)
class Section:
    start_m: float | None
    end_m: float | None
    frames: int = 0
    """Those that could be judged."""
    distresses: int = 0
    surveyed_m: float | None = None
    surveyed_m2: float | None = None
    damage_ratio: float | None = None
    """In percent."""
    pci: float | None = None
    grade: str | None = None


@dataclass(frozen=True)
class Coverage:
    """By frame."""

    chainage: Floats
    surveyed: Flags
    sign: int
    lengths: Floats | None
    widths: Floats | None
    """Of the lane. Both are in metres, and None without a scale."""
    seen_shares: Floats
    """How much of the lane the model could judge in a surveyed frame."""


class SectionGrid:
    """They break at multiples of `length`. The first and last end where the survey does."""

    def __init__(self, coverage: Coverage, length: float) -> None:
        self._coverage, self._length = coverage, length
        known = ~np.isnan(coverage.chainage)
        # A frame belongs to the section that it looks into.
        self._looks = coverage.chainage + coverage.sign * 1e-6
        self._first, last = (math.floor(end(self._looks[known]) / length) for end in (np.min, np.max))
        if last - self._first >= _MAX_SECTIONS:
            raise BlemishError(
                f"That makes over {_MAX_SECTIONS:,} sections. Check the positions, or give a longer --section."
            )
        far = coverage.chainage + coverage.sign * (0 if coverage.lengths is None else coverage.lengths)
        self._low, self._high = np.minimum(coverage.chainage, far), np.maximum(coverage.chainage, far)
        self._edges = np.arange(self._first, last + 2) * float(length)
        self._edges[0], self._edges[-1] = self._low[known].min(), self._high[known].max()

    def number(self, chainage: float) -> int:
        return min(max(0, math.floor(chainage / self._length) - self._first), len(self._edges) - 2)

    def graded(self, distresses: Sequence[Distress], standard: Standard | None) -> list[Section]:
        """Without a `standard` there are counts and no index."""
        coverage, edges = self._coverage, self._edges.tolist()
        sections = [Section(round(start, 2), round(end, 2)) for start, end in pairwise(edges)]
        for frame in np.flatnonzero(coverage.surveyed).tolist():
            sections[self.number(self._looks[frame])].frames += 1
        lengths, areas = self._covered(coverage.surveyed, coverage.seen_shares)
        filmed = self._covered(~np.isnan(coverage.chainage), np.ones(len(coverage.chainage)))[0]
        damage = np.zeros(len(sections))
        for found in distresses:
            assert found.chainage_m is not None
            sections[self.number(found.chainage_m)].distresses += 1
            if found.area_m2:
                self._spread(
                    damage,
                    found.chainage_m - found.reach_m,
                    found.chainage_m + found.reach_m,
                    found.weight * found.area_m2,
                )
        for section, length, area, weighted, is_mostly_lost in zip(
            sections, lengths.tolist(), areas.tolist(), damage.tolist(), lengths < _MIN_SEEN * filmed, strict=True
        ):
            if coverage.widths is not None:
                section.surveyed_m, section.surveyed_m2 = round(length, 2), round(area, 3)
            if is_mostly_lost or not section.frames:  # the edge of a neighbour's frame says too little
                section.grade = NOT_SURVEYED
            elif standard and area:
                section.damage_ratio = round(100 * weighted / area, 4)
                section.pci = round(standard.index(section.damage_ratio), 2)
                section.grade = standard.grade(section.pci)
        return sections

    def _covered(self, frames: Flags, shares: Floats) -> tuple[Floats, Floats]:
        """For each section, the length and the area that these frames show, with overlaps counted once."""
        lengths, areas = np.zeros((2, len(self._edges) - 1))
        widths, reached = self._coverage.widths, -math.inf
        for frame in sorted(np.flatnonzero(frames).tolist(), key=self._low.__getitem__):
            low, high = max(reached, self._low[frame]), self._high[frame]
            if widths is not None and high > low:
                self._spread(lengths, low, high, high - low)
                self._spread(areas, low, high, (high - low) * widths[frame] * shares[frame])
                reached = high
        return lengths, areas

    def gaps(self) -> list[tuple[float, float]]:
        """Stretches of a twentieth of a section or more that no surveyed frame shows."""
        if self._coverage.lengths is None:
            return []
        order = np.flatnonzero(self._coverage.surveyed)[np.argsort(self._low[self._coverage.surveyed])]
        starts = np.maximum.accumulate([self._edges[0], *self._high[order]]).tolist()
        ends = [*self._low[order].tolist(), float(self._edges[-1])]
        return [(start, end) for start, end in zip(starts, ends, strict=True) if end - start >= self._length / 20]

    def _spread(self, totals: Floats, low: float, high: float, amount: float) -> None:
        first, last = self.number(low), self.number(high)
        if first == last:
            totals[first] += amount
        else:
            totals[first : last + 1] += amount * np.diff([low, *self._edges[first + 1 : last + 1], high]) / (high - low)
