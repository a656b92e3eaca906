"""Recognising a folder's label formats, and collecting one annotation per image from them."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from blemish.core.errors import BlemishError
from blemish.data.classes import sounds_good
from blemish.data.dataset import UNUSED_LABEL, Problem
from blemish.data.documents import BrokenFileError
from blemish.data.formats import coco, cvat, folders, label_studio, labelme, mask_labels, table, voc, yolo
from blemish.data.formats.annotation import Annotation
from blemish.data.inventory import Inventory, closeness, split_of, stem
from blemish.data.mask_pairs import find_masks
from blemish.data.problems import broken_label, unused_label

# Where two formats label one image from equally near, the earlier one wins.
_READERS = {
    "voc": voc,
    "labelme": labelme,
    "cvat": cvat,
    "label-studio": label_studio,
    "coco": coco,
    "yolo": yolo,
    "csv": table,
}
FORMATS = ("folders", "masks", *_READERS)
_FIND_THE_IMAGE = "Put the image back, or correct its name. The label may belong to an image that was renamed."


@dataclass
class Labels:
    """Everything that was read from a folder's labels, before any image is opened."""

    formats: list[str] = field(default_factory=list)
    by_image: dict[str, Annotation] = field(default_factory=dict)
    source: dict[str, str] = field(default_factory=dict)
    """The label file of each image."""
    problems: list[Problem] = field(default_factory=list)
    used: set[str] = field(default_factory=set)
    """The label files that were read."""
    masks: dict[str, str | None] = field(default_factory=dict)
    """Each mask, with its photograph if it has one."""

    @property
    def has_boxes(self) -> bool:
        """Whether any annotation holds a box."""
        return any(annotation.shapes for annotation in self.by_image.values())

    def add(self, annotation: Annotation, label_file: str) -> None:
        """Record an annotation. If its image has one already, keep that of the nearer label file."""
        image = annotation.image
        if image is None:
            message = f"its image {annotation.written_image or stem(label_file)!r} is not in the data set"
            self.problems.append(Problem("missing-image", label_file, message, _FIND_THE_IMAGE))
            return
        if image in self.by_image:
            earlier, earlier_file = self.by_image[image], self.source[image]
            is_nearer = closeness(image, label_file) > closeness(image, earlier_file)
            if (earlier.label, len(earlier.shapes)) != (annotation.label, len(annotation.shapes)):
                used, unused = (label_file, earlier_file) if is_nearer else (earlier_file, label_file)
                message = f"{used} and {unused} label it differently; the first is used"
                self.problems.append(
                    Problem(
                        "labelled-twice",
                        image,
                        message,
                        "Put every real defect in one of the two, and then move the other away.",
                    )
                )
            if not is_nearer:
                return
        self.by_image[image], self.source[image] = annotation, label_file


def read_labels(files: Inventory, only: str | None = None, wants_boxes: bool | None = None) -> Labels:
    """Read every label format that is found, or `only` one. Masks are removed from `files.images` in any case.

    `wants_boxes` says whether the task needs boxes or classes, and is None if no task was asked for.
    """
    labels = Labels(masks=find_masks(files))
    files.set_aside(labels.masks)
    _read_label_files(files, labels, only)
    paired = {mask: photo for mask, photo in labels.masks.items() if photo}
    if only not in (None, "folders", *labels.formats) and not (only == "masks" and paired):
        raise BlemishError(f"No labels in the format {only} were found in {files.root}. Try without --format.")
    has_classes = any(annotation.label is not None for annotation in labels.by_image.values())
    if not labels.formats:
        classes, doubt = folders.read(files.images)
        labels.problems += [doubt] if doubt and only is None else []
        if (
            paired
            and only != "folders"
            and _masks_give_boxes(paired, classes, True if only and wants_boxes is None else wants_boxes)
        ):
            _read_masks(files, labels, paired, classes)
        else:
            labels.formats.append("folders")
            labels.by_image = {image: Annotation(image, label=label) for image, label in classes.items()}
    elif paired and only is None and has_classes and not labels.has_boxes and wants_boxes is not False:
        # A table's classes name the masks' regions, as class folders do.
        classes = {image: annotation.label for image, annotation in labels.by_image.items() if annotation.label}
        if _masks_give_boxes(paired, classes, wants_boxes):
            splits = {image: annotation.split for image, annotation in labels.by_image.items()}
            _read_masks(files, labels, paired, classes)
            labels.by_image = {name: replace(a, split=splits.get(name)) for name, a in labels.by_image.items()}
    if only is None:
        labels.problems += _unused_masks(labels)
    return labels


def _read_label_files(files: Inventory, labels: Labels, only: str | None) -> None:
    for format_name, reader in _READERS.items():
        claimed = (
            [name for name in reader.claims(files) if name not in labels.used] if only in (None, format_name) else []
        )
        had_boxes = labels.has_boxes
        for name in claimed:
            try:
                annotations = list(reader.read(files, name))
            except BrokenFileError as error:
                annotations = []
                labels.problems.append(broken_label(name, error))
            if reader is table and had_boxes and any(annotation.label for annotation in annotations):
                continue  # classes cannot be joined with boxes, so the table is left over
            labels.used.add(name)
            for annotation in annotations:
                labels.add(annotation, name)
        labels.formats += [format_name] * (not labels.used.isdisjoint(claimed))
    if "yolo" in labels.formats:
        labels.used.update(yolo.settings_files(files))


def _masks_give_boxes(masks: Mapping[str, str], classes: Mapping[str, str], wants_boxes: bool | None) -> bool:
    """Say whether to take boxes from the masks, and not the classes of their images.

    If no task was asked for, boxes are taken unless a detector would have nothing to learn from, as in MVTec AD.
    """
    has_good = any(map(sounds_good, set(classes.values())))
    if wants_boxes is not None:
        return wants_boxes or not (has_good or mask_labels.could_be_classes(set(classes.values())))
    training = [image for image in classes if split_of(image) == "train"]
    defective = {image for image in training or classes if not sounds_good(classes[image])}
    if training and not defective:
        return False
    return not has_good or 2 * len(defective.intersection(masks.values())) >= len(defective)


def _read_masks(files: Inventory, labels: Labels, masks: Mapping[str, str], classes: Mapping[str, str]) -> None:
    annotations, problems, name_list = mask_labels.read(files, masks, classes)
    labels.formats.append("masks")
    labels.by_image = {annotation.image: annotation for annotation in annotations if annotation.image}
    labels.source = {photo: mask for mask, photo in masks.items()}
    labels.problems += problems
    labels.used.update(filter(None, [name_list]))


def _unused_masks(labels: Labels) -> list[Problem]:
    """Return a problem for each mask that has no image, or whose image the other labels leave out."""
    by_folder: dict[str, list[bool]] = defaultdict(list)
    for mask, photo in labels.masks.items():
        by_folder[posixpath.dirname(mask)].append(photo is not None)
    problems = []
    for mask, photo in labels.masks.items():
        paired = by_folder[posixpath.dirname(mask)]
        if photo is None and 2 * sum(paired) > len(paired):
            message = "its image is not in the data set"
            problems.append(Problem("missing-image", mask, message, _FIND_THE_IMAGE))
        elif photo is None:
            message = "it is a mask, but its name and folder match no single image"
            remedy = "Give each mask its image's name and class folder, or use --format folders for the classes alone."
            problems.append(Problem(UNUSED_LABEL, mask, message, remedy))
        elif photo not in labels.by_image and {"masks", "folders"}.isdisjoint(labels.formats):
            message = f"it is the mask of {photo}, while other images are labelled in {min(labels.used, default='')}"
            remedy = "If these are two data sets, move one out of the folder."
            problems.append(unused_label(mask, message, remedy))
    return problems
