"""The repair list: the sections with distress, worst first, and how much of each kind they hold."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from blemish.road.assessment import Survey
from blemish.road.sections import Distress, Section


class Quantity(NamedTuple):
    """The total of one class of distress. Without a scale there is no length or area."""

    label: str
    kind: str
    """The standard's name for the class, or an empty string if it has none."""
    count: int  # type: ignore[assignment]
    length_m: float | None
    area_m2: float | None

    @property
    def title(self) -> str:
        """The class's name, with the standard's where that says more, as in `pothole (D40)`."""
        return self.label if self.kind in self.label.casefold() else f"{self.kind} ({self.label})"


class Repair(NamedTuple):
    """One section of the repair list."""

    number: int
    """The section's index in the survey."""
    section: Section
    quantities: list[Quantity]
    """The totals of the distresses whose middle lies in it."""


def repair_list(survey: Survey) -> list[Repair]:
    """Return the sections with any distress, by rising index. Those without an index follow, by falling count."""
    starts = [section.start_m or 0 for section in survey.sections]
    inside: dict[int, list[Distress]] = defaultdict(list)
    for found in survey.distresses:
        inside[max(0, bisect_right(starts, found.chainage_m or 0) - 1)].append(found)
    repairs = [
        Repair(number, section, quantities_of(inside[number]))
        for number, section in enumerate(survey.sections)
        if section.distresses or section.damage_ratio
    ]
    return sorted(repairs, key=lambda each: (each.section.pci is None, each.section.pci or 0, -each.section.distresses))


def quantities_of(distresses: Iterable[Distress]) -> list[Quantity]:
    """Add up distresses by class, with the largest area first."""
    by_label: dict[str, list[Distress]] = defaultdict(list)
    for found in distresses:
        by_label[found.label].append(found)
    quantities = [
        Quantity(
            label,
            own[0].kind,
            len(own),
            _total([found.length_m for found in own]),
            _total([found.area_m2 for found in own]),
        )
        for label, own in by_label.items()
    ]
    return sorted(quantities, key=lambda quantity: (-(quantity.area_m2 or 0), -quantity.count, quantity.label))


def _total(amounts: list[float | None]) -> float | None:
    return None if None in amounts else round(sum(filter(None, amounts)), 4)
