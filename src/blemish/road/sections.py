"""Divide the road into sections of equal length, and compute each one's coverage and condition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from blemish.core.arrays import Flags, Floats
from blemish.core.errors import BlemishError
from blemish.road.standard import Severity, Standard

NOT_SURVEYED = "not surveyed"

_MAX_SECTIONS = 200_000
_MIN_SEEN = 0.5
"""A section is not surveyed if less than this share of the length that its frames span was surveyed."""


@dataclass(slots=True)
class Distress:
    """One crack, pothole or other defect in the road, counted once however many frames show it."""

    frame: str
    """The name of the frame that shows most of it: a path under the folder, or a video frame's number."""
    label: str
    """Its class, as the model names it."""
    score: float
    """The model's highest confidence in it, from 0 to 1."""
    box: tuple[float, float, float, float]
    """Its (x0, y0, x1, y1) in the pixels of `frame`."""
    chainage_m: float | None
    """The distance along the road to its middle, in metres, or None without chainage."""
    length_m: float | None
    """Its length in metres, or None without a scale.

    That is the diagonal of a linear crack's box, and the longer side of any other, across all the frames that show it.
    A segmenter measures along the path, and adds a linear crack's branches.
    """
    area_m2: float | None
    """Its area in square metres before weighting, or None without a scale.

    A linear crack's area is its length times the standard's crack width. Ground that two distresses share counts for
    only one of them.
    """
    place: tuple[float, float] | None
    """Its longitude and latitude in degrees, on the vehicle's track, or None without coordinates."""
    reach_m: float
    """Half of its extent along the road, in metres, or 0 without a scale."""
    weight: float
    """The factor on its area in the damage ratio, or 0 if the standard does not know its class."""
    frame_number: int
    """The position of `frame` among the survey's frames, from 0."""
    kind: str = ""
    """The standard's name for its class, or an empty string if it has none."""
    width_mm: float | None = None
    """Its greatest width in millimetres. None without a segmenter or a scale."""
    severity: Severity | None = None
    """`light` or `heavy`, for a crack whose width settles that."""
    outline: tuple[tuple[float, float], ...] | None = None
    """A segmenter's polygon around it, in the pixels of `frame`."""


@dataclass(slots=True)
class Section:
    """A stretch of road, with how much of it was surveyed and its estimated condition."""

    start_m: float | None
    """The chainage of its lower end, in metres, or None if the survey has no chainage."""
    end_m: float | None
    """The chainage of its upper end, in metres, or None if the survey has no chainage."""
    frames: int = 0
    """The number of surveyed frames that begin in it."""
    distresses: int = 0
    """The number of distresses whose middle lies in it."""
    surveyed_m: float | None = None
    """The length that surveyed frames cover, in metres, or None without a scale."""
    surveyed_m2: float | None = None
    """The area of lane that the model could judge, in square metres, or None without a scale."""
    damage_ratio: float | None = None
    """The weighted area of distress as a percentage of `surveyed_m2`, or None where `pci` is None."""
    pci: float | None = None
    """The estimated pavement condition index, from 0 (worst) to 100.

    It is None if the section was not surveyed, there is no scale, or one of the model's classes has no weight.
    """
    grade: str | None = None
    """The standard's name for `pci`, such as "good"; "not surveyed"; or None if it was surveyed and has no index."""


@dataclass(frozen=True)
class Coverage:
    """The stretch of road that each frame shows. All arrays are (frames,)."""

    chainage: Floats
    surveyed: Flags
    sign: int
    """1 if chainage rises as the vehicle goes, and -1 if it falls."""
    lengths: Floats | None
    """Each frame's length along the road in metres, or None without a scale."""
    widths: Floats | None
    """The lane's width in metres, or None without a scale."""
    seen_shares: Floats
    """The share of the lane that the model could judge in each surveyed frame."""
    lost: Sequence[tuple[float, float]] = ()
    """The chainage at both ends of each stretch that was driven, but whose frames have no position."""


class SectionGrid:
    """Sections that break at multiples of `length` metres. The first and last end where the survey does."""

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
        """Return the index of the section that holds a chainage, or of the nearest one."""
        return min(max(0, math.floor(chainage / self._length) - self._first), len(self._edges) - 2)

    def graded(self, distresses: Sequence[Distress], standard: Standard | None) -> list[Section]:
        """Return the sections with their counts and coverage and, given a `standard`, their index and grade."""
        coverage, edges = self._coverage, self._edges.tolist()
        sections = [Section(round(start, 2), round(end, 2)) for start, end in pairwise(edges)]
        for frame in np.flatnonzero(coverage.surveyed).tolist():
            sections[self.number(self._looks[frame])].frames += 1
        lengths, areas = self._covered(coverage.surveyed, coverage.seen_shares)
        filmed = self._covered(~np.isnan(coverage.chainage), np.ones(len(coverage.chainage)))[0]
        damage, lost = np.zeros((2, len(sections)))
        for start, end in np.clip(np.reshape(coverage.lost, (-1, 2)), edges[0], edges[-1]).tolist():
            self._spread(lost, start, end, end - start)
        mostly_lost = (lengths < _MIN_SEEN * filmed) | (lost > (1 - _MIN_SEEN) * np.diff(edges))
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
            sections, lengths.tolist(), areas.tolist(), damage.tolist(), mostly_lost, strict=True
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
        """Return the (sections,) lengths and areas that the flagged frames show, counting overlaps once."""
        lengths, areas = np.zeros((2, len(self._edges) - 1))
        widths, reached = self._coverage.widths, -math.inf
        for frame in sorted(np.flatnonzero(frames).tolist(), key=self._low.__getitem__):
            low, high = max(reached, self._low[frame]), self._high[frame]
            if widths is not None and high > low:
                self._spread(lengths, low, high, high - low)
                self._spread(areas, low, high, (high - low) * widths[frame] * shares[frame])
                reached = high
        return lengths, areas

    def _holes(self) -> list[tuple[float, float]]:
        """Return the (start, end) of what lies before, between and after the surveyed frames, even if it is nothing."""
        order = np.flatnonzero(self._coverage.surveyed)[np.argsort(self._low[self._coverage.surveyed])]
        starts = np.maximum.accumulate([self._edges[0], *self._high[order]]).tolist()
        return list(zip(starts, [*self._low[order].tolist(), float(self._edges[-1])], strict=True))

    def gaps(self) -> list[tuple[float, float]]:
        """Return the (start, end) of each unsurveyed stretch that is at least a twentieth of a section long."""
        if self._coverage.lengths is None:
            return []
        return [(start, end) for start, end in self._holes() if end - start >= self._length / 20]

    def stretches(self) -> list[tuple[float, float]]:
        """Return the (start, end) of each run of surveyed frames. Evenly spaced frames need not touch."""
        steps = np.diff(np.unique(self._low[~np.isnan(self._low)]))
        usual = 3 * float(np.median(steps)) if len(steps) else 0
        holes = self._holes()
        breaks = [holes[0], *((start, end) for start, end in holes[1:-1] if end - start > usual), holes[-1]]
        return [(round(a[1], 2), round(b[0], 2)) for a, b in pairwise(breaks) if b[0] > a[1]]

    def _spread(self, totals: Floats, low: float, high: float, amount: float) -> None:
        """Add `amount` to the (sections,) `totals`, spread evenly from chainage `low` to `high`."""
        first, last = self.number(low), self.number(high)
        if first == last:
            totals[first] += amount
        else:
            totals[first : last + 1] += amount * np.diff([low, *self._edges[first + 1 : last + 1], high]) / (high - low)
