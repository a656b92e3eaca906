"""Compare two surveys of one road, in the earlier one's sections and on the road that both have seen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from msgspec.structs import replace

from blemish.core.arrays import Flags, Floats
from blemish.core.errors import BlemishError
from blemish.evaluation.answer import Answer
from blemish.road.assessment import place_at
from blemish.road.page import format_span
from blemish.road.pairing import SAME_PLACE, paired
from blemish.road.record import Damage, Record, read_record
from blemish.road.routes import RouteMatch
from blemish.road.sections import NOT_SURVEYED, Section

Change = Literal["worse", "better", "same", "not compared"]

_CELL = 2.0
_LEAST_SHARED = 0.5
_LEAST_COUNT, _LEAST_COUNT_SHARE = 2, 0.25

_Carry = Callable[[Floats], Floats]


@dataclass(slots=True)
class SectionChange:
    """One of the earlier survey's sections in both surveys. Its figures are for the road that both have seen."""

    start_m: float
    """The chainage of its lower end in the earlier survey, in metres."""
    end_m: float
    """The chainage of its upper end in the earlier survey, in metres."""
    change: Change
    """`worse`, `better`, `same`, or `not compared` if under half of it was seen by both surveys."""
    compared_m: float
    """The length that both surveys have seen, in metres."""
    old_pci: float | None = None
    """The earlier index. None if the section was not compared, or either survey has no index."""
    new_pci: float | None = None
    """The later index, or None as for `old_pci`."""
    old_distresses: int | None = None
    """The earlier number of distresses, or None if the section was not compared."""
    new_distresses: int | None = None
    """The later number of distresses, or None if the section was not compared."""
    longitude: float | None = None
    """The longitude of its middle, or None without coordinates."""
    latitude: float | None = None
    """The latitude of its middle, or None without coordinates."""

    @property
    def loss(self) -> float:
        """The fall of the index, or without one the rise in the number of distresses."""
        if self.old_pci is None or self.new_pci is None:
            return (self.new_distresses or 0) - (self.old_distresses or 0)
        return self.old_pci - self.new_pci


@dataclass
class Changes:
    """The result of `blemish.compare_surveys`."""

    sections: list[SectionChange]
    """The earlier survey's sections, by rising chainage."""
    notes: list[str]
    """Sentences on what limits the comparison, such as another model or the opposite direction."""

    @property
    def worse(self) -> list[SectionChange]:
        """The sections that got worse, the greatest loss first."""
        return sorted((own for own in self.sections if own.change == "worse"), key=lambda own: -own.loss)

    @property
    def answer(self) -> Answer:
        """The outcome in words."""
        compared = sum(own.change != "not compared" for own in self.sections)
        reasons = [f"{compared:,} of {len(self.sections):,} sections were seen by both surveys."]
        if not compared:
            return Answer(
                "unknown", "No section could be compared", reasons, "Check that both surveys are of one road."
            )
        if not (worse := self.worse):
            return Answer("none worse", "No compared section got worse", reasons, "Repair by the later survey's list.")
        first = worse[0]
        figures = f"{first.old_distresses} to {first.new_distresses} distresses"
        if first.old_pci is not None:
            figures = f"a PCI of {first.old_pci:.1f} to {first.new_pci:.1f}"
        reasons.insert(0, f"{format_span(first.start_m, first.end_m)} lost most: it went from {figures}.")
        step = "Confirm them on site. Light, weather and the vehicle's line also change what a model finds."
        return Answer("worse", f"{len(worse):,} section{'s' * (len(worse) > 1)} got worse", reasons, step)


def compare_surveys(old_folder: Path, new_folder: Path, min_drop: float) -> Changes:
    """Read two surveys, and say for each section whether its index moved by `min_drop` or more."""
    if not 0 < min_drop <= 100:
        raise BlemishError(f"--min-drop must be above 0 and at most 100, not {min_drop:g}.")
    old, new = read_record(old_folder), read_record(new_folder)
    for folder, record in ((old_folder, old), (new_folder, new)):
        if record.sections[0].start_m is None:
            raise BlemishError(f"The survey in {folder} has no chainage. Repeat it with --positions and --resume.")
    notes: list[str] = []
    to_new, to_old = _carriers(old, new, notes)
    has_index = all(any(section.pci is not None for section in record.sections) for record in (old, new))
    notes += _doubts(old, new, has_index)
    edges, firsts = _cells(old.sections)
    middles, lengths = (edges[:-1] + edges[1:]) / 2, np.diff(edges)
    widths = [_seen_widths(old, middles), _seen_widths(new, to_new(middles))]
    is_shared = ~np.isnan(widths[0] + widths[1])

    def by_section(values: Floats) -> Floats:
        return np.add.reduceat(np.where(is_shared, values, 0), firsts)

    shared, counts, ratios = by_section(lengths), [], []
    for damage, width in zip(_shared_damage(old, new, to_new, to_old), widths, strict=True):
        count, weighted = _in_cells(damage, edges)
        counts.append(by_section(count).round().astype(int).tolist())
        ratios.append((100 * by_section(weighted) / by_section(width * lengths).clip(1e-9)).tolist())
    route, sections = np.reshape(old.route, (-1, 3)), []
    for number, section in enumerate(old.sections):
        start, end = section.start_m or 0.0, section.end_m or 0.0
        own = SectionChange(start, end, "not compared", round(float(shared[number]), 1))
        if len(route):
            own.longitude, own.latitude = place_at(route, (start + end) / 2)
        if own.compared_m and own.compared_m >= _LEAST_SHARED * (end - start):
            own.old_distresses, own.new_distresses = before, after = [count[number] for count in counts]
            least = max(_LEAST_COUNT, _LEAST_COUNT_SHARE * min(before, after))
            if has_index:
                own.old_pci, own.new_pci = (round(new.standard.index(ratio[number]), 2) for ratio in ratios)
                least = min_drop
            own.change = "worse" if own.loss >= least else "better" if own.loss <= -least else "same"
        sections.append(own)
    return Changes(sections, notes)


def _carriers(old: Record, new: Record, notes: list[str]) -> tuple[_Carry, _Carry]:
    """Return functions from the old chainage to the new and back, by the map if both surveys have coordinates."""
    if min(len(old.route), len(new.route)) < 2:
        notes.append("A survey has no coordinates, so both are taken to count their chainage from the same point.")
        return np.asarray, np.asarray
    to_new, to_old = (RouteMatch(np.array(a.route), np.array(b.route)) for a, b in ((old, new), (new, old)))
    if not to_new.sign:
        raise BlemishError("The two surveys' routes never run together. Give two surveys of one road.")
    if to_new.sign * old.sign * new.sign < 0:
        notes.append(
            "The surveys run in opposite directions. If they saw different lanes, a change may only be the difference "
            "between those."
        )
    return to_new, to_old


def _doubts(old: Record, new: Record, has_index: bool) -> list[str]:
    doubts = (
        (old.model != new.model, "The surveys used different models, which alone changes what is found."),
        (old.standard != new.standard, "The surveys used different standards. Repeat one with the other's --standard."),
        (not has_index, "A survey has no index, so the numbers of distresses are compared."),
    )
    return [text for applies, text in doubts if applies]


def _cells(sections: Sequence[Section]) -> tuple[Floats, list[int]]:
    """Cut the sections into short cells. Return the cells' edges, and the number of each section's first."""
    spans = [(section.start_m or 0, section.end_m or 0) for section in sections]
    starts = [np.linspace(low, high, 4 + int((high - low) / _CELL), endpoint=False) for low, high in spans]
    return np.concatenate((*starts, spans[-1][1:])), np.cumsum([0, *map(len, starts[:-1])]).tolist()


def _is_seen(record: Record, chainage: Floats) -> Flags:
    return np.asarray(np.ravel(record.stretches).searchsorted(chainage, "right") % 2 == 1)


def _seen_widths(record: Record, chainage: Floats) -> Floats:
    """Return the square metres that a survey saw for each metre of road at these chainages, or NaN if none."""
    edges, firsts = _cells(record.sections)
    seen = np.add.reduceat(np.diff(edges) * _is_seen(record, (edges[:-1] + edges[1:]) / 2), firsts)
    areas = [math.nan if own.grade == NOT_SURVEYED else own.surveyed_m2 or 0 for own in record.sections]
    numbers = (edges[firsts].searchsorted(chainage, "right") - 1).clip(0)
    return np.where(_is_seen(record, chainage), (areas / seen.clip(_CELL))[numbers], math.nan)


def _shared_damage(old: Record, new: Record, to_new: _Carry, to_old: _Carry) -> tuple[list[Damage], list[Damage]]:
    """Return both surveys' distresses in the old chainage.

    GPS error would carry a distress across the end of a section, and make one section worse and the next better. So
    one that both surveys found is put in one place. One that the other survey may just not have reached is left out.
    """
    before = sorted(old.damage, key=lambda own: own.chainage_m)
    carried = zip(new.damage, to_old(np.array([own.chainage_m for own in new.damage])).tolist(), strict=True)
    after = [replace(own, chainage_m=at) for own, at in carried if not math.isnan(at)]
    after.sort(key=lambda own: own.chainage_m)
    pairs, places = paired(before, after)
    after = [
        replace(own, chainage_m=before[pairs[number]].chainage_m if number in pairs else place)
        for number, (own, place) in enumerate(zip(after, places.tolist(), strict=True))
    ]
    return _reached(before, set(pairs.values()), new, to_new), _reached(after, set(pairs), old, np.asarray)


def _reached(damage: Sequence[Damage], matched: set[int], other: Record, carry: _Carry) -> list[Damage]:
    """Return the distresses that the `other` survey surely passed, and those too long for that to be in doubt."""
    places = carry(np.array([own.chainage_m for own in damage]))
    is_inside = _is_seen(other, places - SAME_PLACE) & _is_seen(other, places + SAME_PLACE)
    return [own for n, own in enumerate(damage) if is_inside[n] or n in matched or own.reach_m > SAME_PLACE]


def _in_cells(damage: Sequence[Damage], edges: Floats) -> tuple[Floats, Floats]:
    """Return the number of distresses whose middle lies in each cell, and the weighted area that does."""
    weighted = np.zeros(len(edges) - 1)
    for own in damage:
        low, high = own.chainage_m - own.reach_m, own.chainage_m + max(own.reach_m, 0.01)
        first, last = max(0, int(edges.searchsorted(low)) - 1), int(edges.searchsorted(high))
        shares = np.diff(edges[first : last + 1].clip(low, high)) / (high - low)
        weighted[first : first + len(shares)] += own.weighted_m2 * shares
    return np.histogram([own.chainage_m for own in damage], edges)[0].astype(float), weighted
