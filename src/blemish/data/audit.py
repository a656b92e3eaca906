"""Everything that can be said about a data set before training on it."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from blemish.core.arrays import Flags, Floats, Size
from blemish.data.dataset import FEW_EXAMPLES, REFUSED, SPLITS, UNREADABLE_IMAGE, Dataset, Problem, Sample
from blemish.data.groups import with_groups
from blemish.data.loading import scan_dataset
from blemish.data.screening import Screening, screen
from blemish.data.sizes import SIDE_FOR_BOXES, SIDE_FOR_CLASSES, box_sides, natural_size, sides_in, with_long_side
from blemish.data.split import by_group, is_split

_IMBALANCE = 10
_TINY_BOX = 3.0
_OUTLIER_DEVIATIONS = 3.5
_FEWEST_FOR_OUTLIERS = 8


class Suspect(msgspec.Struct, frozen=True):
    """A label that a model disagrees with."""

    kind: str
    file: str
    score: float
    message: str
    box: tuple[float, float, float, float] | None = None


@dataclass
class Audit:
    dataset: Dataset
    input_size: Size | None
    problems: list[Problem]
    duplicates: list[list[str]]
    leaks: list[list[str]]
    suspects: list[Suspect] = field(default_factory=list)
    """The likeliest first."""

    @property
    def has_unread_files(self) -> bool:
        return any(problem.kind in (UNREADABLE_IMAGE, *REFUSED) for problem in self.problems)

    def by_kind(self) -> dict[str, list[Problem]]:
        kinds: dict[str, list[Problem]] = defaultdict(list)
        for problem in self.problems:
            kinds[problem.kind].append(problem)
        return kinds

    def counts(self) -> dict[str, dict[str, int]]:
        """By split, then by class."""
        splits = SPLITS if is_split(self.dataset) else ()
        return {
            "All": self.dataset.counts(),
            **{split.capitalize(): self.dataset.subset(split).counts() for split in splits},
        }

    def box_sizes(self) -> dict[str, dict[str, float]]:
        """For each class, the median box and the smallest box's longer side, in input pixels."""
        if self.input_size is None:
            return {}
        sides = {name: box_sides(self.dataset, self.input_size, name) for name in self.dataset.classes}
        return {
            name: dict(
                zip(
                    ("median_width", "median_height", "smallest"),
                    np.append(np.median(s, 0), s.max(1).min()).round(1).tolist(),
                    strict=True,
                )
            )
            for name, s in sides.items()
            if len(s)
        }

    def to_dict(self) -> dict[str, Any]:
        dataset = self.dataset
        document: dict[str, Any] = msgspec.to_builtins(
            {
                "task": dataset.task,
                "format": dataset.format,
                "summary": dataset.summary(),
                "images": len(dataset.samples),
                "groups": len({sample.group for sample in dataset.samples}),
                "classes": dataset.counts(),
                "splits": {split: len(dataset.subset(split).samples) for split in SPLITS} if is_split(dataset) else {},
                "bit_depth": dataset.bit_depth,
                "input_size": self.input_size and list(self.input_size),
                "box_sizes": self.box_sizes(),
                "problems": self.problems,
                "ignored": list(dataset.ignored),
                "duplicates": self.duplicates,
                "leaks": self.leaks,
                "suspects": self.suspects,
            }
        )
        return document


def audit_folder(
    data: str | os.PathLike[str],
    size: int | Size | None = None,
    group_pattern: str | None = None,
    bit_depth: int | None = None,
    format: str | None = None,
    task: str | None = None,
) -> Audit:
    screening = screen(scan_dataset(data, bit_depth, format=format, task=task))
    dataset = with_groups(screening.dataset, screening.copies, group_pattern)
    if not dataset.samples:
        return Audit(dataset, None, list(dataset.problems), [], [])
    input_size = (
        with_long_side(dataset, size)
        if isinstance(size, int)
        else size or natural_size(dataset, SIDE_FOR_BOXES if dataset.has_boxes else SIDE_FOR_CLASSES)
    )
    by_name = {sample.name: sample for sample in dataset.samples}
    copies = [[by_name[name] for name in names] for names in screening.copies]
    leaks = _leaks(dataset)
    problems = [
        *dataset.problems,
        *(
            _about(
                leak,
                "leak",
                f"it is in {leak[0].split or 'train'}, but is a copy or another shot of",
                "Keep them in one split; training leaves out those in train.",
            )
            for leak in leaks
        ),
        *_copy_problems(copies),
        *_balance_problems(dataset),
        *_tiny_boxes(dataset, input_size),
        *_exposure_problems(screening),
    ]
    return Audit(dataset, input_size, problems, screening.copies, [[sample.name for sample in leak] for leak in leaks])


def _about(samples: Sequence[Sample], kind: str, relation: str, remedy: str) -> Problem:
    others = ", ".join(sample.name for sample in samples[1:4]) + (
        f" and {len(samples) - 4} more" if samples[4:] else ""
    )
    return Problem(kind, samples[0].name, f"{relation} {others}", remedy)


def _leaks(dataset: Dataset) -> list[list[Sample]]:
    members = by_group(dataset.samples if is_split(dataset) else ())
    leaking = [group for group in members.values() if len({sample.split or "train" for sample in group}) > 1]
    return [sorted(group, key=lambda sample: -SPLITS.index(sample.split or "train")) for group in leaking]


def _copy_problems(copies: Iterable[Sequence[Sample]]) -> Iterator[Problem]:
    for samples in copies:
        first = set(samples[0].labels)
        if differing := [sample for sample in samples if set(sample.labels) != first]:
            relation = f"it is labelled {' and '.join(sorted(first)) or 'as good'}, unlike its copies"
            yield _about([samples[0], *differing], "conflicting-labels", relation, "Correct the labels that are wrong.")
        remedy = "Nothing is needed: they stay in one split and count once in intervals."
        yield _about(samples, "duplicate", "it shows the same surface as", remedy)


def _balance_problems(dataset: Dataset) -> Iterator[Problem]:
    counts, unit = dataset.counts(), "images" if dataset.task == "classify" else "boxes"
    if len(counts) < (2 if dataset.task == "classify" else 1):
        yield Problem("too-few-classes", "", f"there are {len(counts)} classes", "Label two classes, or some boxes.")
    largest = max(counts.values(), default=0)
    for name, count in counts.items():
        if count < FEW_EXAMPLES:
            yield Problem(
                "rare-class", "", f"{name} has only {count} {unit}", "Add more, or leave it out with --classes."
            )
        elif count * _IMBALANCE < largest:
            message = f"{name} has {count} {unit}, against {largest} in the largest class"
            yield Problem("class-imbalance", "", message, "Training draws it more often; more examples help most.")
    for split in SPLITS if is_split(dataset) else ():
        part = dataset.subset(split)
        for name in (name for name, count in part.counts().items() if part.samples and not count):
            yield Problem(
                "missing-class", "", f"{name} is missing from {split}", f"Move some of its images to {split}."
            )


def _tiny_boxes(dataset: Dataset, size: Size) -> Iterator[Problem]:
    for sample in dataset.samples:
        if sample.shapes and (smallest := min(map(max, sides_in(sample, size)))) < _TINY_BOX:
            message = f"a box shrinks to {smallest:.1f} pixels at the input size of {size[0]}x{size[1]}"
            yield Problem("tiny-box", sample.name, message, "Train with a larger --size, or photograph closer.")


def _exposure_problems(screening: Screening) -> Iterator[Problem]:
    samples, brightness = screening.dataset.samples, screening.brightness
    classes = np.unique([sample.label or "" for sample in samples], return_inverse=True)[1]

    def far_below(values: Floats, factor: float) -> Flags:
        """Against the image's own class, since one kind of defect can be darker or smoother than the rest."""
        logs, flags = np.log(values), np.zeros(len(values), bool)
        for own in (classes == index for index in range(classes.max() + 1)):
            peers = logs[own] if own.sum() >= _FEWEST_FOR_OUTLIERS else logs
            spread = 1.4826 * np.median(np.abs(peers - np.median(peers)))
            flags[own] = np.median(peers) - logs[own] > max(_OUTLIER_DEVIATIONS * spread, np.log(factor))
        return flags

    dark = far_below(brightness + 1, 2) | (brightness < 3)
    bright = far_below(1 / (brightness + 1), 1.4) | (brightness > 245)
    findings = {
        "dark": (dark, "it is far darker than the others"),
        "bright": (bright, "it is far brighter than the others"),
        "blurred": (
            far_below(screening.sharpness + 0.01, 1.8) & ~dark & ~bright,
            "it has far less fine detail than the others",
        ),
    }
    for kind, (flags, message) in findings.items():
        for index in np.flatnonzero(flags):
            yield Problem(kind, samples[index].name, message, "Look at it, and remove it if the camera failed.")
