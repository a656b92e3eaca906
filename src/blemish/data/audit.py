"""The audit of a data set before training: reading it, running every check, and what was found."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from blemish.core.arrays import Size
from blemish.data import audit_checks as checks
from blemish.data.audit_advice import in_order_of_need
from blemish.data.dataset import REFUSED, SPLITS, UNREADABLE_IMAGE, Dataset, Problem
from blemish.data.groups import with_groups
from blemish.data.loading import scan_dataset
from blemish.data.screening import screen
from blemish.data.sizes import SIDE_FOR_BOXES, SIDE_FOR_CLASSES, box_sides, natural_size, with_long_side
from blemish.data.split import is_split
from blemish.data.suspects import Suspect


@dataclass
class Audit:
    """The findings of `blemish.audit` about one data set."""

    dataset: Dataset
    """The data set, without its unreadable images, and with each image's group set."""
    input_size: Size | None
    """The network's input (width, height) that box sizes are judged at, or None if no image is usable."""
    problems: list[Problem]
    """Everything that is wrong or doubtful, each with its remedy. The most pressing kinds come first."""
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

    def related(self, kind: str) -> dict[str, list[str]]:
        """Find the images that each problem of one kind involves.

        Args:
            kind: A `Problem.kind`.

        Returns:
            The whole leak or set of copies, by the problem's `file`. It is empty for kinds that concern one file.
        """
        sets = {"leak": self.leaks, "duplicate": self.duplicates, "conflicting-labels": self.duplicates}.get(kind, [])
        return {names[0]: names for names in sets}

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
        return Audit(dataset, None, in_order_of_need(dataset.problems), [], [])
    input_size = (
        with_long_side(dataset, size)
        if isinstance(size, int)
        else size or natural_size(dataset, SIDE_FOR_BOXES if dataset.has_boxes else SIDE_FOR_CLASSES)
    )
    by_name = {sample.name: sample for sample in dataset.samples}
    copies = [[by_name[name] for name in names] for names in screening.copies]
    leaks = checks.leaks(dataset)
    problems = in_order_of_need(
        (
            *dataset.problems,
            *map(checks.leak_problem, leaks),
            *checks.copy_problems(copies, leaks),
            *checks.balance_problems(dataset),
            *checks.tiny_boxes(dataset, input_size),
            *checks.exposure_problems(screening),
        )
    )
    return Audit(dataset, input_size, problems, screening.copies, [[sample.name for sample in leak] for leak in leaks])
