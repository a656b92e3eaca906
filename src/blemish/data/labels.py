"""Recognising a folder's label formats, and collecting one annotation per image from them."""

import posixpath
from dataclasses import dataclass, field

from blemish.data.dataset import Problem, Split
from blemish.data.documents import BrokenFileError, opening, read_text
from blemish.data.formats import coco, cvat, folders, labelme, table, voc, yolo
from blemish.data.formats.annotation import Annotation
from blemish.data.inventory import Inventory, closeness, split_named, stem

BROKEN_LABEL = "broken-label"

# Where two formats label one image from equally near, the earlier one wins.
_READERS = {"voc": voc, "labelme": labelme, "cvat": cvat, "coco": coco, "yolo": yolo, "csv": table}


def broken_label(name: str, cause: object) -> Problem:
    return Problem(BROKEN_LABEL, name, str(cause), "Correct the file or remove it.")


@dataclass
class Labels:
    formats: list[str] = field(default_factory=list)
    by_image: dict[str, Annotation] = field(default_factory=dict)
    source: dict[str, str] = field(default_factory=dict)
    """The label file of each image."""
    problems: list[Problem] = field(default_factory=list)

    @property
    def has_boxes(self) -> bool:
        return any(annotation.shapes for annotation in self.by_image.values())

    def add(self, annotation: Annotation, label_file: str) -> None:
        image = annotation.image
        if image is None:
            message = f"its image {annotation.written_image or stem(label_file)!r} is not in the data set"
            self.problems.append(Problem("missing-image", label_file, message, "Add the image or remove the label."))
            return
        if image in self.by_image:
            earlier, earlier_file = self.by_image[image], self.source[image]
            is_nearer = closeness(image, label_file) > closeness(image, earlier_file)
            if (earlier.label, len(earlier.shapes)) != (annotation.label, len(annotation.shapes)):
                used, unused = (label_file, earlier_file) if is_nearer else (earlier_file, label_file)
                message = f"{used} and {unused} label it differently; the first is used"
                self.problems.append(Problem("labelled-twice", image, message, "Remove the outdated label."))
            if not is_nearer:
                return
        self.by_image[image], self.source[image] = annotation, label_file


def read_labels(files: Inventory) -> Labels:
    labels = Labels()
    for format_name, reader in _READERS.items():
        claimed = [] if reader is table and labels.has_boxes else reader.claims(files)
        labels.formats += [format_name] * bool(claimed)
        for name in claimed:
            try:
                for annotation in list(reader.read(files, name)):
                    labels.add(annotation, name)
            except BrokenFileError as error:
                labels.problems.append(broken_label(name, error))
    if not labels.formats:
        labels.formats.append("folders")
        labels.by_image = {annotation.image: annotation for annotation in folders.read(files) if annotation.image}
        # With no label file readable, the damaged ones are all that shows this to be a set with label files.
        damaged = [name for name in files.ending(".xml", ".json", ".txt") if files.has_namesake(name)]
        damaged = [name for name in damaged if not name.lower().endswith(".txt") or opening(files.root / name).strip()]
        if len({annotation.label for annotation in labels.by_image.values()}) < 2:
            message = "it is named after an image but is in no known label format"
            labels.problems += [broken_label(name, message) for name in damaged]
    return labels


def listed_splits(files: Inventory) -> tuple[dict[str, Split], list[Problem]]:
    """Splits from lists of images such as VOC's `ImageSets/Main/val.txt` and Darknet's `train.txt`, or `data.yaml`."""
    splits: dict[str, Split] = {}
    problems = []
    for name in files.ending(".txt"):
        split = split_named(stem(name)) or yolo.split_in_settings(files, name)
        is_other_challenge = posixpath.dirname(name).endswith(("Segmentation", "Layout", "Action"))
        if split is None or is_other_challenge or files.has_namesake(name):
            continue
        try:
            for line in filter(str.strip, read_text(files.root / name).splitlines()):
                # An image listed on both sides is held out.
                if (image := files.image_at(line, name)) and splits.get(image, "train") == "train":
                    splits[image] = split
        except BrokenFileError as error:
            problems.append(broken_label(name, error))
    by_folder = {name: split for name in files.images if (split := yolo.split_in_settings(files, name))}
    return by_folder | splits, problems
