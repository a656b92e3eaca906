"""From a folder to a `Dataset`: labels are read, then checked against the images themselves."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.files import natural_key, spelled
from blemish.core.images import Header, read_header, used_bits
from blemish.core.results import Task
from blemish.data.classes import renamed, sounds_good
from blemish.data.dataset import Dataset, Problem, Sample, Shape, Split, class_key, content_digest, image_content
from blemish.data.documents import BrokenFileError
from blemish.data.formats.annotation import Annotation
from blemish.data.inventory import Inventory, is_mask, split_of, stem
from blemish.data.labels import BROKEN_LABEL, Labels, listed_splits, read_labels

UNREADABLE_IMAGE = "unreadable-image"

_PROBLEM_NOTES = {
    UNREADABLE_IMAGE: "Images that cannot be read and are left out",
    "no-label-file": "Images that have no label file and count as good",
    "unlabelled": "Images that have no label and are left out",
    "missing-image": "Labels whose image is missing",
    "labelled-twice": "Images with two labels that differ",
    "empty-box": "Boxes that have no area and are dropped",
}


def refuse_broken_labels(dataset: Dataset) -> Dataset:
    """Leaving a broken label file out would turn its defects into good surface."""
    if broken := [problem for problem in dataset.problems if problem.kind == BROKEN_LABEL]:
        others = f" {len(broken) - 1} more label files are broken; `blemish audit` lists them." if broken[1:] else ""
        raise BlemishError(f"Broken label file {dataset.root}{os.sep}{broken[0]}{others}")
    return dataset


def load_dataset(folder: str | os.PathLike[str], bit_depth: int | None = None, good: str | None = None) -> Dataset:
    dataset = refuse_broken_labels(scan_dataset(folder, bit_depth, good))
    if not dataset.samples:
        if unreadable := [problem for problem in dataset.problems if problem.kind == UNREADABLE_IMAGE]:
            raise BlemishError(f"No image in {dataset.root} can be read. The first is {unreadable[0]}")
        raise BlemishError(
            f"The images in {dataset.root} have no labels. Put them in one folder per class, add label files, "
            "or add a CSV file with the columns image and label. If all are good parts, train with --good good."
        )
    return dataset


def scan_dataset(folder: str | os.PathLike[str], bit_depth: int | None = None, good: str | None = None) -> Dataset:
    """All that can be read, with everything else in `problems`. In a folder with no labels, every image is `good`."""
    root = Path(folder)
    if not root.is_dir():
        remedy = "Give the folder that holds the images and their labels."
        raise BlemishError(f"{root} {'is not a folder' if root.exists() else 'does not exist'}. {remedy}")
    files = Inventory(root)
    labels = read_labels(files)
    if not files.images and not labels.by_image:
        raise BlemishError(f"No images were found in {root}. Give a folder of JPEG, PNG, BMP, TIFF or WebP files.")
    good = good or (root.resolve().name if sounds_good(root.resolve().name) else None)
    if good and not labels.by_image and not labels.problems:
        labels.by_image.update({name: Annotation(name, label=good) for name in files.images})
    has_classes = any(annotation.label is not None for annotation in labels.by_image.values())
    # Among boxes, a flag or tag on a whole image is a note, not a class.
    is_classification = labels.formats == ["folders"] or (has_classes and not labels.has_boxes)
    task: Task = "classify" if is_classification else "detect"
    listed, problems = listed_splits(files)
    problems += labels.problems
    samples, depths = [], []
    for name, annotation in _with_unlabelled(files, labels, task, listed, problems).items():
        try:
            content = image_content(root / name)
            header = read_header(content)
            if header.deep and bit_depth is None:
                depths.append(used_bits(content))
        except (UnreadableImageError, BrokenFileError, ValueError) as error:
            problems.append(unreadable(name, error))
            continue
        shapes = _fitted(annotation, header, labels.source.get(name, name), problems)
        digest = content_digest(content)
        split = split_of(name) or listed.get(name) or annotation.split
        samples.append(
            Sample(
                spelled(name),
                root / name,
                header.size,
                digest,
                annotation.label and spelled(annotation.label) if is_classification else None,
                shapes,
                split,
            )
        )
    problems = [Problem(p.kind, spelled(p.file), spelled(p.message), p.remedy) for p in problems]
    depth = bit_depth or max(depths, default=None)
    return _one_spelling(Dataset(root, task, "+".join(labels.formats), (), tuple(samples), depth, tuple(problems)))


def problem_notes(dataset: Dataset, without: str = "") -> list[str]:
    """One line for each kind of problem that changes what the data holds."""
    files = {kind: [problem.file for problem in dataset.problems if problem.kind == kind] for kind in _PROBLEM_NOTES}
    return [
        f"{_PROBLEM_NOTES[kind]}: {len(names)}, such as {names[0]}."
        for kind, names in files.items()
        if names and kind != without
    ]


def unreadable(name: str, error: Exception) -> Problem:
    return Problem(UNREADABLE_IMAGE, name, str(error), "Replace the file or remove it.")


def _with_unlabelled(
    files: Inventory, labels: Labels, task: Task, listed: dict[str, Split], problems: list[Problem]
) -> dict[str, Annotation]:
    """Among boxes, an image with no label file is a good one, unless nothing else in its folder tree is labelled."""

    def place(name: str) -> tuple[Split | None, bool]:
        return split_of(name) or listed.get(name), is_mask(name)

    labelled = {name: a for name, a in labels.by_image.items() if task == "detect" or a.label is not None}
    places_with_labels = {place(name) for name in labelled}
    broken = {stem(problem.file) for problem in labels.problems if problem.kind == BROKEN_LABEL}
    for name in files.images:
        if name in labelled or stem(name) in broken:
            continue
        if task == "detect" and place(name) in places_with_labels:
            labelled[name] = Annotation(name)
            message = "it has no label file, so it counts as a good image"
            problems.append(Problem("no-label-file", name, message, "Label it if it shows a defect."))
        else:
            problems.append(Problem("unlabelled", name, "it has no label and is left out", "Label it to use it."))
    order = {name: position for position, name in enumerate(files.names)}
    return dict(sorted(labelled.items(), key=lambda entry: order[entry[0]]))


def _fitted(annotation: Annotation, header: Header, label_file: str, problems: list[Problem]) -> tuple[Shape, ...]:
    """The shapes in pixels of the upright image, clipped to it."""
    width, height = header.size
    declared = annotation.declared_size or header.size
    drawn_unturned = header.orientation >= 5 and declared != header.size and declared == (height, width)
    if declared != header.size and not drawn_unturned:
        message = f"it gives the size {declared[0]}x{declared[1]}, but the image is {width}x{height}, which is used"
        problems.append(Problem("size-mismatch", label_file, message, "Check that the boxes still fit the image."))
    kept = []
    for shape in annotation.shapes:
        x0, y0, x1, y1 = shape.corners
        if annotation.in_fractions:
            x0, y0, x1, y1 = x0 * width, y0 * height, x1 * width, y1 * height
        if drawn_unturned:
            x0, y0, x1, y1 = y0, x0, y1, x1
            if header.orientation in (6, 7):
                x0, x1 = width - x1, width - x0
            if header.orientation in (7, 8):
                y0, y1 = height - y1, height - y0
        inside = Shape(shape.label, max(0, x0), max(0, y0), min(width, x1), min(height, y1), shape.difficult)
        what = f"the {shape.label} box [{x0:g}, {y0:g}, {x1:g}, {y1:g}]"
        if inside.x1 <= inside.x0 or inside.y1 <= inside.y0:
            message = f"{what} has no area inside the image and is dropped"
            problems.append(Problem("empty-box", label_file, message, "Draw it again or remove it."))
            continue
        if max(-x0, -y0, x1 - width, y1 - height) > 0.5:
            message = f"{what} reaches outside the image and is clipped"
            problems.append(Problem("clipped-box", label_file, message, "Check that it belongs to this image."))
        kept.append(inside)
    return tuple(kept)


def _one_spelling(dataset: Dataset) -> Dataset:
    """Each class takes its commonest spelling."""
    spellings: dict[str, list[str]] = {}
    for spelling, _ in Counter(label for sample in dataset.samples for label in sample.labels).most_common():
        spellings.setdefault(class_key(spelling), []).append(spelling)
    names = {spelling: same[0].strip() for same in spellings.values() for spelling in same}
    problems = [
        Problem("class-spelling", "", f"{', '.join(map(repr, same))} are read as one class", "Use one spelling.")
        for same in spellings.values()
        if len(same) > 1
    ]
    classes = tuple(sorted(set(names.values()), key=natural_key))
    return replace(renamed(dataset, names), classes=classes, problems=(*dataset.problems, *problems))
