"""The audit's checks: leaks, copies, class balance, tiny boxes and exposure."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from blemish.core.arrays import Flags, Floats, Size
from blemish.data.dataset import FEW_EXAMPLES, SPLITS, Dataset, Problem, Sample, Split
from blemish.data.screening import Screening
from blemish.data.sizes import sides_in
from blemish.data.split import by_group, is_split

HARMLESS_COPIES = "Nothing is needed for these: they stay in one split, and count as one part."

_IMBALANCE = 10
_TINY_BOX = 3.0
_OUTLIER_DEVIATIONS = 3.5
_FEWEST_FOR_OUTLIERS = 8


def leaks(dataset: Dataset) -> list[list[Sample]]:
    """Return the groups that span several splits, each with its held-out images first."""
    members = by_group(dataset.samples if is_split(dataset) else ())
    leaking = [group for group in members.values() if len(set(map(_split, group))) > 1]
    return [sorted(group, key=lambda sample: -SPLITS.index(_split(sample))) for group in leaking]


def leak_problem(leak: Sequence[Sample]) -> Problem:
    """Return the problem for a leak's first image, which names every image of the group in another split."""
    own = _split(leak[0])
    others = ", ".join(f"{sample.name} ({_split(sample)})" for sample in leak if _split(sample) != own)
    remedy = (
        "Move all images of a part into one split. Until then, training leaves out those in train, and a part in both "
        "val and test flatters the test."
    )
    return Problem("leak", leak[0].name, f"it is in {own}, but is a copy or another shot of {others}", remedy)


def copy_problems(copies: Iterable[Sequence[Sample]], leaks: Iterable[Sequence[Sample]]) -> Iterator[Problem]:
    """Yield a problem for each set of copies, and another if their labels conflict."""
    leaking = {leak[0].group for leak in leaks}
    for samples in copies:
        first, remedy = samples[0], HARMLESS_COPIES
        if differing := conflicting(samples):
            others = ", ".join(f"{sample.name} ({labels_in_words(sample)})" for sample in differing)
            advice = (
                "Compare the pictures. Shots of one part may rightly differ, where a defect shows in only one. "
                "Otherwise add the label that is missing, or correct the class."
            )
            message = f"it is labelled {labels_in_words(first)}, unlike {others}"
            yield Problem("conflicting-labels", first.name, message, advice)
            remedy = "Check those whose labels conflict."
        if first.group in leaking:
            remedy = "Move those that leak into one split."
        message = f"it shows the same surface as {', '.join(sample.name for sample in samples[1:])}"
        yield Problem("duplicate", first.name, message, remedy)


def conflicting(copies: Sequence[Sample]) -> list[Sample]:
    """Return the copies whose classes differ from the first's. Identical files must also have as many boxes."""
    first = copies[0]
    return [
        sample
        for sample in copies
        if set(sample.labels) != set(first.labels)
        or (sample.digest == first.digest and sorted(sample.labels) != sorted(first.labels))
    ]


def labels_in_words(sample: Sample) -> str:
    """Return a sample's class, or its boxes' classes with their counts."""
    counts = {label: sample.labels.count(label) for label in sorted(set(sample.labels))}
    return " and ".join(label + f" ×{count}" * (count > 1) for label, count in counts.items()) or "good"


def _split(sample: Sample) -> Split:
    return sample.split or "train"


def balance_problems(dataset: Dataset) -> Iterator[Problem]:
    counts = dataset.counts()
    unit, fewest_classes = ("boxes", 1) if dataset.has_boxes else ("images", 2)
    if len(counts) < fewest_classes:
        yield Problem("too-few-classes", "", f"there are {len(counts)} classes", "Label two classes, or some boxes.")
    largest = max(counts.values(), default=0)
    for name, count in counts.items():
        if count < FEW_EXAMPLES:
            remedy = "Add more, or label it as a similar class. A defect that is left out may pass as good."
            yield Problem("rare-class", "", f"{name} has only {count} {unit}", remedy)
        elif count * _IMBALANCE < largest:
            message = f"{name} has {count} {unit}, against {largest} in the largest class"
            yield Problem("class-imbalance", "", message, "Training draws it more often; more examples help most.")
    for split in SPLITS if is_split(dataset) else ():
        subset = dataset.subset(split)
        for name in (name for name, count in subset.counts().items() if subset.samples and not count):
            yield Problem(
                "missing-class", "", f"{name} is missing from {split}", f"Move some of its images to {split}."
            )


def tiny_boxes(dataset: Dataset, size: Size) -> Iterator[Problem]:
    for sample in dataset.samples:
        if sample.shapes and (smallest := min(map(max, sides_in(sample, size)))) < _TINY_BOX:
            message = f"a box shrinks to {smallest:.1f} pixels at the input size of {size[0]}x{size[1]}"
            yield Problem("tiny-box", sample.name, message, "Train with a larger --size, or photograph closer.")


def exposure_problems(screening: Screening) -> Iterator[Problem]:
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
    remedy = "Look at it. Keep it if a defect is the cause, or if the line can give such pictures."
    for kind, (flags, message) in findings.items():
        for index in np.flatnonzero(flags):
            yield Problem(kind, samples[index].name, message, remedy)
