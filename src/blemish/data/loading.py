"""Loading a folder as a `Dataset`: its labels are read, and then checked against the images themselves."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.files import spelled
from blemish.core.image_files import Header, read_header
from blemish.core.images import used_bits
from blemish.core.results import TaskName
from blemish.data.classes import GOOD, sounds_good
from blemish.data.dataset import (
    LEARNS_FROM_BOXES,
    REFUSED,
    UNREADABLE_IMAGE,
    Dataset,
    Problem,
    Sample,
    Split,
    content_digest,
    image_content,
)
from blemish.data.documents import BrokenFileError
from blemish.data.fitting import fitted, resizings
from blemish.data.formats.annotation import Annotation
from blemish.data.inventory import Inventory, split_of
from blemish.data.labels import FORMATS, Labels, read_labels
from blemish.data.leftovers import sort_leftovers
from blemish.data.outlines import with_outlines, without_outlines
from blemish.data.problems import refuse_broken_labels, unreadable
from blemish.data.spelling import garbled_names, unify_spellings
from blemish.data.split_lists import listed_splits
from blemish.data.unlabelled import escalate_stray_labels, select_annotations

__all__ = ["UNREADABLE_IMAGE", "load_dataset", "problem_notes", "scan_dataset"]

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
    "box-as-outline": "Images with a plain box among the outlines, all of which counts as defect",
}


def load_dataset(
    folder: str | os.PathLike[str],
    bit_depth: int | None = None,
    good: str | None = None,
    format: str | None = None,
    task: str | None = None,
) -> Dataset:
    """Read a folder as `scan_dataset` does, but refuse it if it has no labels or some were not understood."""
    dataset = refuse_broken_labels(scan_dataset(folder, bit_depth, good, format, task))
    if not dataset.samples:
        if undecoded := [problem for problem in dataset.problems if problem.kind == UNREADABLE_IMAGE]:
            raise BlemishError(f"No image in {dataset.root} can be read. The first is {undecoded[0]}")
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
    """Read all that can be read in a folder, and list everything else in `problems` and `ignored`.

    In a folder with no labels, every image is of the class `good`. `format` names the only labels to read, and
    `task` says whether they are to give classes, boxes or outlines. Both are otherwise recognised.
    """
    root = Path(folder)
    if format is not None and (format := format.strip().lower().replace("_", "-")) not in FORMATS:
        raise BlemishError(f"There is no label format {format!r}. Choose from: {', '.join(FORMATS)}.")
    if task is not None and task.lower() not in LEARNS_FROM_BOXES:
        raise BlemishError(f"There is no task {task!r}. Choose from: {', '.join(LEARNS_FROM_BOXES)}.")
    wants_boxes = None if task is None else LEARNS_FROM_BOXES[task.lower()]
    if not root.is_dir():
        remedy = "Give the folder that holds the images and their labels."
        raise BlemishError(f"{root} {'is not a folder' if root.exists() else 'does not exist'}. {remedy}")
    files = Inventory(root)
    # Only a classifier has a good class, so naming one says that masks are not to give boxes.
    labels = read_labels(files, format, False if good and format is None and task is None else wants_boxes)
    if not files.images and not labels.by_image:
        raise BlemishError(f"No images were found in {root}. Give a folder of JPEG, PNG, BMP, TIFF or WebP files.")
    listed, problems = listed_splits(files, labels)
    ignored, unused = sort_leftovers(files, labels.used | {problem.file for problem in problems})
    good = good or (root.resolve().name if sounds_good(root.resolve().name) else None)
    if good and not labels.by_image and not labels.problems:
        labels.by_image.update({name: Annotation(name, label=good) for name in files.images})
    has_classes = any(annotation.label is not None for annotation in labels.by_image.values())
    # Among boxes, a flag or tag on a whole image is a note, not a class.
    has_boxes = labels.formats != ["folders"] and (labels.has_boxes or not has_classes)
    problems += labels.problems
    annotations = select_annotations(files, labels, has_boxes, listed, problems)
    if format is None:
        problems = [*escalate_stray_labels(problems), *unused]
    else:
        ignored += [problem.file for problem in unused]
    samples, depth = _samples(root, annotations, has_boxes, labels, listed, bit_depth, problems)
    problems += garbled_names(labels)
    problems = [Problem(p.kind, spelled(p.file), spelled(p.message), spelled(p.remedy)) for p in problems]
    formats, masks = "+".join(labels.formats), len(labels.masks)
    found: TaskName = "detect" if has_boxes else "classify"
    dataset = Dataset(root, found, formats, (), samples, depth, tuple(problems), masks, tuple(map(spelled, ignored)))
    dataset = unify_spellings(dataset)
    if has_boxes:
        wants_outlines = task.lower() == "segment" if task else labels.formats == ["masks"]
        dataset = with_outlines(dataset) if wants_outlines else without_outlines(dataset)
    if wants_boxes in (None, has_boxes):
        return dataset
    if has_boxes:
        return _with_classes_from_boxes(dataset, good or GOOD, may_mix=str(task).lower() == "anomaly")
    if any(problem.kind in REFUSED for problem in dataset.problems):
        return dataset  # the labels that were not understood may be the boxes
    needs = (
        "A segmenter needs masks or polygons" if str(task).lower() == "segment" else "A detector needs boxes or masks"
    )
    raise BlemishError(f"{needs}, and {root} has one class for each image.")


def _samples(
    root: Path,
    annotations: dict[str, Annotation],
    has_boxes: bool,
    labels: Labels,
    listed: dict[str, Split],
    bit_depth: int | None,
    problems: list[Problem],
) -> tuple[tuple[Sample, ...], int | None]:
    """Read each labelled image's header. Return the samples and their bit depth, and add to `problems`."""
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
    masks: dict[str | None, list[Path]] = defaultdict(list)
    for mask, photo in labels.masks.items():
        masks[photo].append(root / mask)
    samples = []
    for name, (header, digest) in opened.items():
        annotation = annotations[name]
        label = None if has_boxes else annotation.label and spelled(annotation.label)
        shapes = fitted(annotation, header, resized, labels.source.get(name, name), problems)
        split = split_of(name) or listed.get(name) or annotation.split
        own = tuple(masks.get(name, ()))
        samples.append(Sample(spelled(name), root / name, header.size, digest, label, shapes, split, masks=own))
    return tuple(samples), bit_depth or max(depths, default=None)


def _with_classes_from_boxes(dataset: Dataset, good: str, may_mix: bool) -> Dataset:
    """Give each image the class of its first box, or `good`. Unless classes `may_mix`, refuse an image with several."""
    if not may_mix and (mixed := next((sample for sample in dataset.samples if len(set(sample.labels)) > 1), None)):
        raise BlemishError(
            f"A classifier needs one class for each image, and {mixed.name} has boxes of "
            f"{' and '.join(sorted(set(mixed.labels)))}. Use --task detect, or --format folders for class folders."
        )
    samples = tuple(replace(s, label=next(iter(s.labels), good), shapes=()) for s in dataset.samples)
    return unify_spellings(replace(dataset, task="classify", samples=samples))


def problem_notes(dataset: Dataset, without: str = "") -> list[str]:
    """Return one line for each kind of problem that changes what the data holds, except the kind `without`."""
    files = {kind: [problem.file for problem in dataset.problems if problem.kind == kind] for kind in _PROBLEM_NOTES}
    return [
        f"{_PROBLEM_NOTES[kind]}: {len(names)}, such as {names[0]}."
        for kind, names in files.items()
        if names and kind != without
    ]
