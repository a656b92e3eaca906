"""Splits that come from lists of images, or from YOLO's settings."""

import posixpath

from blemish.data.dataset import Problem, Split
from blemish.data.documents import BrokenFileError, read_text
from blemish.data.formats import yolo
from blemish.data.inventory import Inventory, split_named, split_of, stem
from blemish.data.labels import Labels
from blemish.data.problems import broken_label


def listed_splits(files: Inventory, labels: Labels) -> tuple[dict[str, Split], list[Problem]]:
    """Return each image's split from lists such as `ImageSets/Main/val.txt`, or from `data.yaml`, and any problems.

    The lists that name an image are added to `labels.used`.
    """
    splits: dict[str, Split] = {}
    problems, empty = [], []
    for name in files.ending(".txt"):
        split = split_named(stem(name)) or yolo.split_in_settings(files, name)
        is_other_challenge = posixpath.dirname(name).endswith(("Segmentation", "Layout", "Action"))
        if split is None or is_other_challenge or files.has_namesake(name):
            continue
        try:
            lines = list(filter(str.strip, read_text(files.root / name).splitlines()))
            empty += [] if lines else [name]
            for line in lines:
                # An image listed on both sides is held out.
                if (image := files.image_at(line, name)) and splits.get(image, "train") == "train":
                    splits[image] = split
                labels.used.update([name] if image else [])
        except BrokenFileError as error:
            problems.append(broken_label(name, error))
    by_folder = {name: split for name in files.images if (split := yolo.split_in_settings(files, name))}
    splits = by_folder | splits
    found = {split_of(name) or splits.get(name) for name in files.images}
    if None in found:
        problems += [broken_label(name, "the list is empty, and some images are in no split") for name in empty]
    if "yolo" in labels.formats:
        problems += [broken_label(name, cause) for name, cause in yolo.lost_splits(files, found)]
    return splits, problems
