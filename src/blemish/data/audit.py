"""Checking a data set before training: its labels, duplicates, leaks, class balance and exposure."""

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
    """A label that may be wrong, because a trained model disagrees with it."""

    kind: str
    """`wrong-label` (it looks like another class), `missing-label` (a defect has no box) or `unseen-box`
    (the model finds nothing in a box).
    """
    file: str
    """The image's path, relative to the data set."""
    score: float
    """How strongly the model disagrees, from 0 to 1."""
    message: str
    """What the label says, and what the model sees."""
    box: tuple[float, float, float, float] | None = None
    """The corners `x0, y0, x1, y1` in pixels, or None if the label is the whole image's."""


@dataclass
class Audit:
    """The findings of `blemish.audit` about one data set."""

    dataset: Dataset
    """The data set, without its unreadable images, and with each image's group set."""
    input_size: Size | None
    """The network's input (width, height) that box sizes are judged at, or None if no image is usable."""
    problems: list[Problem]
    """Everything that is wrong or doubtful, each with its remedy."""
    duplicates: list[list[str]]
    """The image names in each set of copies of one picture, or of shots of one part."""
    leaks: list[list[str]]
    """The image names in each group that has members in more than one split."""
    suspects: list[Suspect] = field(default_factory=list)
    """The doubtful labels, the likeliest mistake first. It is empty unless a model was given."""

    @property
    def has_unread_files(self) -> bool:
        """Whether any image could not be read, or any labels were not understood."""
        return any(problem.kind in (UNREADABLE_IMAGE, *REFUSED) for problem in self.problems)

    def by_kind(self) -> dict[str, list[Problem]]:
        """Sort the problems by their kind.

        Returns:
            The problems of each `Problem.kind` that occurs.
        """
        kinds: dict[str, list[Problem]] = defaultdict(list)
        for problem in self.problems:
            kinds[problem.kind].append(problem)
        return kinds

    def counts(self) -> dict[str, dict[str, int]]:
        """Count the images or boxes of each class, overall and in each split.

        Returns:
            The counts by class name under `All` and, if the data set is split, under `Train`, `Val` and `Test`.
        """
        splits = SPLITS if is_split(self.dataset) else ()
        return {
            "All": self.dataset.counts(),
            **{split.capitalize(): self.dataset.subset(split).counts() for split in splits},
        }

    def box_sizes(self) -> dict[str, dict[str, float]]:
        """Measure each class's boxes as the network would see them, in pixels at `input_size`.

        Returns:
            For each class that has boxes, `median_width`, `median_height` and `smallest`, which is the longer side
            of its smallest box.
        """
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
        """Convert the findings to built-in types.

        Returns:
            The document that `audit.json` holds.
        """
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
    """Read a data set and run every check that needs no model. `size` is the input size, or its longer side."""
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
            _group_problem(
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


def _group_problem(samples: Sequence[Sample], kind: str, relation: str, remedy: str) -> Problem:
    """Return a problem for the first sample, whose message is `relation` followed by the other samples' names."""
    others = ", ".join(sample.name for sample in samples[1:4]) + (
        f" and {len(samples) - 4} more" if samples[4:] else ""
    )
    return Problem(kind, samples[0].name, f"{relation} {others}", remedy)


def _leaks(dataset: Dataset) -> list[list[Sample]]:
    """Return the groups that span several splits, each with its held-out images first."""
    members = by_group(dataset.samples if is_split(dataset) else ())
    leaking = [group for group in members.values() if len({sample.split or "train" for sample in group}) > 1]
    return [sorted(group, key=lambda sample: -SPLITS.index(sample.split or "train")) for group in leaking]


def _copy_problems(copies: Iterable[Sequence[Sample]]) -> Iterator[Problem]:
    for samples in copies:
        first = set(samples[0].labels)
        if differing := [sample for sample in samples if set(sample.labels) != first]:
            relation = f"it is labelled {' and '.join(sorted(first)) or 'as good'}, unlike its copies"
            yield _group_problem(
                [samples[0], *differing], "conflicting-labels", relation, "Correct the labels that are wrong."
            )
        remedy = "Nothing is needed: they stay in one split and count once in intervals."
        yield _group_problem(samples, "duplicate", "it shows the same surface as", remedy)


def _balance_problems(dataset: Dataset) -> Iterator[Problem]:
    counts = dataset.counts()
    unit, fewest_classes = ("boxes", 1) if dataset.has_boxes else ("images", 2)
    if len(counts) < fewest_classes:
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
        subset = dataset.subset(split)
        for name in (name for name, count in subset.counts().items() if subset.samples and not count):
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
        """Flag the low outliers in each class, since one kind of defect can be darker or smoother than the rest."""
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
