"""The problems that several readers report, and refusing a data set that has them."""

import os

from blemish.core.errors import BlemishError
from blemish.data.dataset import (
    BROKEN_LABEL,
    REFUSED,
    UNCLEAR_FOLDERS,
    UNREADABLE_IMAGE,
    UNUSED_LABEL,
    Dataset,
    Problem,
)


def refuse_broken_labels(dataset: Dataset) -> Dataset:
    """Return the data set, unless some labels were not understood: their defects would count as good surface."""
    for kind in REFUSED:
        if not (found := [problem for problem in dataset.problems if problem.kind == kind]):
            continue
        if kind == UNCLEAR_FOLDERS:
            raise BlemishError(f"In {dataset.root}, {found[0]}")
        state = "broken" if kind == BROKEN_LABEL else "unused"
        others = f" {len(found) - 1} more label files are {state}; `blemish audit` lists them." if found[1:] else ""
        raise BlemishError(f"{state.capitalize()} label file {dataset.root}{os.sep}{found[0]}{others}")
    return dataset


def unreadable(name: str, error: Exception) -> Problem:
    """Return the problem for an image that cannot be read."""
    return Problem(UNREADABLE_IMAGE, name, str(error), "Replace the file or remove it.")


def broken_label(name: str, cause: object) -> Problem:
    """Return the problem for a label file that cannot be understood."""
    return Problem(
        BROKEN_LABEL,
        name,
        str(cause),
        "Correct the file, or export it again. If it is lost, take its images out too, or they count as good parts.",
    )


def unused_label(name: str, message: str, remedy: str) -> Problem:
    """Return the problem for a file that looks like labels, but that no reader used."""
    return Problem(UNUSED_LABEL, name, message, f"{remedy} To ignore it, name the labels to use with --format.")
