"""From a folder to a `Dataset`: labels are read, then checked against the images themselves."""

import os
import re
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.files import natural_key, spelled
from blemish.core.images import Header, read_header, used_bits
from blemish.core.results import TaskName
from blemish.data.classes import GOOD, renamed, sounds_defective, sounds_good
from blemish.data.dataset import (
    BROKEN_LABEL,
    LEFT_OUT,
    REFUSED,
    UNCLEAR_FOLDERS,
    Dataset,
    Problem,
    Sample,
    Split,
    class_key,
    content_digest,
    image_content,
)
from blemish.data.dataset import UNREADABLE_IMAGE as UNREADABLE_IMAGE
from blemish.data.documents import BrokenFileError
from blemish.data.fitting import fitted, resizings
from blemish.data.formats.annotation import Annotation
from blemish.data.inventory import Inventory, split_of, stem
from blemish.data.labels import FORMATS, Labels, listed_splits, read_labels
from blemish.data.leftovers import sort_leftovers, unused_label

_TASKS: dict[str, TaskName] = {"classify": "classify", "detect": "detect"}
# What a name turns into when its file was saved in another code page than it was read in.
_GARBLED = re.compile(
    r"[\x80-\xff\u0152-\u0192\u02c6\u02dc\u2018-\u203a]{3}|[\x80-\x9fƒ†‡ˆ‰\ufffd]|[a-z][\u4e00-\u9fff][a-z]"
)
_PROBLEM_NOTES = {
    UNREADABLE_IMAGE: "Images that cannot be read and are left out",
    "no-label-file": "Images that have no label file and count as good",
    "unlabelled": "Images that have no label and are left out",
    "label-disagrees": "Images whose class says otherwise than their mask or boxes, and are left out",
    "several-pages": "Images that have several pages and are left out",
    "resized": "Labels that were made for another image size and are scaled",
    "size-mismatch": "Labels that give a wrong image size and are not scaled",
    "missing-image": "Labels whose image is missing",
    "labelled-twice": "Images with two labels that differ",
    "empty-box": "Boxes that have no area and are dropped",
}


def refuse_broken_labels(dataset: Dataset) -> Dataset:
    """Refuses a set with labels that were not understood, since their defects would count as good surface."""
    for kind in REFUSED:
        if not (found := [problem for problem in dataset.problems if problem.kind == kind]):
            continue
        if kind == UNCLEAR_FOLDERS:
            raise BlemishError(f"In {dataset.root}, {found[0]}")
        state = "broken" if kind == BROKEN_LABEL else "unused"
        others = f" {len(found) - 1} more label files are {state}; `blemish audit` lists them." if found[1:] else ""
        raise BlemishError(f"{state.capitalize()} label file {dataset.root}{os.sep}{found[0]}{others}")
    return dataset


def load_dataset(
    folder: str | os.PathLike[str],
    bit_depth: int | None = None,
    good: str | None = None,
    format: str | None = None,
    task: str | None = None,
) -> Dataset:
    """Reads a folder as `scan_dataset` does, and refuses it if it has no labels or some were not understood."""
    dataset = refuse_broken_labels(scan_dataset(folder, bit_depth, good, format, task))
    if not dataset.samples:
        if unreadable := [problem for problem in dataset.problems if problem.kind == UNREADABLE_IMAGE]:
            raise BlemishError(f"No image in {dataset.root} can be read. The first is {unreadable[0]}")
        if others := [problem for problem in dataset.problems if problem.kind != "unlabelled"]:
            raise BlemishError(f"No image in {dataset.root} can be used. {others[0]}")
        raise BlemishError(
            f"The images in {dataset.root} have no labels. Put them in one folder per class, add label files, "
            "or add a CSV file with the columns image and label. If all are good parts, train with --good good."
        )
    return dataset


def scan_dataset(
    folder: str | os.PathLike[str],
    bit_depth: int | None = None,
    good: str | None = None,
    format: str | None = None,
    task: str | None = None,
) -> Dataset:
    """Reads all that can be read, and lists everything else in `problems` and `ignored`.

    In a folder with no labels, every image is of the class `good`. `format` names the only labels to read, and
    `task` says whether they are to give classes or boxes. Both are otherwise recognised.
    """
    root = Path(folder)
    if format is not None and (format := format.strip().lower().replace("_", "-")) not in FORMATS:
        raise BlemishError(f"There is no label format {format!r}. Choose from: {', '.join(FORMATS)}.")
    if task is not None and task.lower() not in _TASKS:
        raise BlemishError(f"There is no task {task!r}. Choose from: {', '.join(_TASKS)}.")
    wanted = None if task is None else _TASKS[task.lower()]
    if not root.is_dir():
        remedy = "Give the folder that holds the images and their labels."
        raise BlemishError(f"{root} {'is not a folder' if root.exists() else 'does not exist'}. {remedy}")
    files = Inventory(root)
    # Only a classifier has a good class, so naming one says that masks are not to give boxes.
    labels = read_labels(files, format, wanted or ("classify" if good and format is None else None))
    if not files.images and not labels.by_image:
        raise BlemishError(f"No images were found in {root}. Give a folder of JPEG, PNG, BMP, TIFF or WebP files.")
    listed, problems = listed_splits(files, labels)
    ignored, unused = sort_leftovers(files, labels.used | {problem.file for problem in problems})
    good = good or (root.resolve().name if sounds_good(root.resolve().name) else None)
    if good and not labels.by_image and not labels.problems:
        labels.by_image.update({name: Annotation(name, label=good) for name in files.images})
    has_classes = any(annotation.label is not None for annotation in labels.by_image.values())
    # Among boxes, a flag or tag on a whole image is a note, not a class.
    found: TaskName = (
        "classify" if labels.formats == ["folders"] or (has_classes and not labels.has_boxes) else "detect"
    )
    problems += labels.problems
    annotations = _with_unlabelled(files, labels, found, listed, problems)
    if format is None:
        problems = [*_with_stray_labels(problems), *unused]
    else:
        ignored += [problem.file for problem in unused]
    samples, depth = _samples(root, annotations, found, labels, listed, bit_depth, problems)
    problems += _garbled_names(labels)
    problems = [Problem(p.kind, spelled(p.file), spelled(p.message), spelled(p.remedy)) for p in problems]
    formats, masks = "+".join(labels.formats), len(labels.masks)
    dataset = Dataset(root, found, formats, (), samples, depth, tuple(problems), masks, tuple(map(spelled, ignored)))
    return _as_task(_one_spelling(dataset), wanted or found, good or GOOD)


def _samples(
    root: Path,
    annotations: dict[str, Annotation],
    task: TaskName,
    labels: Labels,
    listed: dict[str, Split],
    bit_depth: int | None,
    problems: list[Problem],
) -> tuple[tuple[Sample, ...], int | None]:
    """Opens each labelled image. Returns the samples and their bit depth, and adds to `problems`."""
    opened: dict[str, tuple[Header, str]] = {}
    depths = []
    for name in annotations:
        try:
            content = image_content(root / name)
            header = read_header(content)
            if header.pages > 1:
                message = f"it has {header.pages} pages and its label does not say which it means, so it is left out"
                problems.append(Problem("several-pages", name, message, "Save each page as an image of its own."))
                continue
            if header.deep and bit_depth is None:
                depths.append(used_bits(content))
            opened[name] = header, content_digest(content)
        except (UnreadableImageError, BrokenFileError, ValueError) as error:
            problems.append(unreadable(name, error))
    resized = resizings([(annotations[name], header) for name, (header, _) in opened.items()])
    samples = []
    for name, (header, digest) in opened.items():
        annotation = annotations[name]
        label = annotation.label and spelled(annotation.label) if task == "classify" else None
        shapes = fitted(annotation, header, resized, labels.source.get(name, name), problems)
        split = split_of(name) or listed.get(name) or annotation.split
        samples.append(Sample(spelled(name), root / name, header.size, digest, label, shapes, split))
    return tuple(samples), bit_depth or max(depths, default=None)


def _as_task(dataset: Dataset, task: TaskName, good: str) -> Dataset:
    """Boxes give an image a class if they are all of one. Classes never give boxes."""
    if task == dataset.task:
        return dataset
    if task == "detect":
        if any(problem.kind in REFUSED for problem in dataset.problems):
            return dataset  # the labels that were not understood may be the boxes
        raise BlemishError(f"A detector needs boxes or masks, and {dataset.root} has one class for each image.")
    if mixed := next((sample for sample in dataset.samples if len(set(sample.labels)) > 1), None):
        raise BlemishError(
            f"A classifier needs one class for each image, and {mixed.name} has boxes of "
            f"{' and '.join(sorted(set(mixed.labels)))}. Use --task detect, or --format folders for class folders."
        )
    samples = tuple(replace(s, label=next(iter(s.labels), good), shapes=()) for s in dataset.samples)
    return _one_spelling(replace(dataset, task=task, samples=samples))


def _garbled_names(labels: Labels) -> list[Problem]:
    sources = {
        name: labels.source[image]
        for image, annotation in labels.by_image.items()
        if image in labels.source and not annotation.is_mask
        for name in (annotation.label or "", *(shape.label for shape in annotation.shapes))
    }
    remedy = "Save the file that names the classes as UTF-8."
    return [
        Problem(BROKEN_LABEL, source, f"the class {name!r} seems to be in an encoding that was not recognised", remedy)
        for name, source in sources.items()
        if _GARBLED.search(name)
    ]


def _with_stray_labels(problems: list[Problem]) -> list[Problem]:
    """A label without its image is harmless, unless it may belong to an image that would now count as good."""
    bare = next((problem.file for problem in problems if problem.kind == "no-label-file"), None)
    remedy = "Rename them to match, or remove the label."
    return [
        unused_label(p.file, f"{p.message}, while {bare} has no label", remedy)
        if bare and p.kind == "missing-image"
        else p
        for p in problems
    ]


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
    files: Inventory, labels: Labels, task: TaskName, listed: dict[str, Split], problems: list[Problem]
) -> dict[str, Annotation]:
    """Returns the images to use, in order, and adds the others to `problems`.

    Among boxes, an image with no label file is a good one, unless nothing in its split is labelled or something else
    says that it shows a defect.
    """

    def split(name: str) -> Split | None:
        return split_of(name) or listed.get(name)

    labelled = {name: a for name, a in labels.by_image.items() if task == "detect" or a.label is not None}
    # Masks and Label Studio have their own ways to say that an image is good.
    may_be_good = task == "detect" and {"masks", "label-studio"}.isdisjoint(labels.formats)
    splits_with_labels = {split(name) for name in labelled}
    box_classes = {class_key(shape.label) for annotation in labelled.values() for shape in annotation.shapes}
    with_masks = set(labels.masks.values())

    @cache
    def names_a_defect(word: str) -> bool:
        return not sounds_good(word) and (class_key(word) in box_classes or sounds_defective(word))

    # A folder that holds every image says nothing about any one of them.
    common = set.intersection(*(set(name.split("/")[:-1]) for name in files.images or [""]))
    broken = {stem(problem.file) for problem in problems if problem.kind == BROKEN_LABEL}
    named = {problem.file for problem in problems if problem.kind in LEFT_OUT}
    for name in files.images:
        if name in named or (name not in labelled and stem(name) in broken):
            continue
        annotation = labelled.get(name)
        words = set(name.split("/")[:-1]) - common if annotation is None else {annotation.label or ""}
        defect = next(filter(names_a_defect, sorted(words)), None)
        if task == "detect" and defect and not (annotation and annotation.shapes):
            labelled.pop(name, None)
            message = f"it is marked as {defect}, but has no box, so it is left out"
            problems.append(Problem("label-disagrees", name, message, "Draw its boxes, or mark it as good."))
        elif annotation is not None:
            continue
        elif may_be_good and split(name) in splits_with_labels and name not in with_masks:
            labelled[name] = Annotation(name)
            message = "it has no label file, so it counts as a good image"
            problems.append(Problem("no-label-file", name, message, "Label it if it shows a defect."))
        else:
            problems.append(Problem("unlabelled", name, "it has no label and is left out", "Label it to use it."))
    order = {name: position for position, name in enumerate(files.names)}
    return dict(sorted(labelled.items(), key=lambda entry: order[entry[0]]))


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
