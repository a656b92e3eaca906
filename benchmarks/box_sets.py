"""Lay out public sets as Pascal VOC with fixed splits, so that any two versions of Blemish see the same data.

`magnetic-tile` and `aitex` get a box around each group of marked pixels in their masks. They and `aluminium-sheet` are
split 50/25/25 by physical part. `motorbike` is in driving order, so it is split in blocks of a hundred frames.
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from pack_data import read_grouped

from blemish.data.convert import write_dataset
from blemish.data.dataset import Dataset, Sample, Shape
from blemish.data.loading import load_dataset
from blemish.data.split import by_group, lot

JOINED_WITHIN = 9
MOTORBIKE_TEST_DIGITS, MOTORBIKE_VAL_BLOCKS = (4, 9), (2, 12, 17)


def boxed(image: Path, masks: Iterable[Path], label: str, group: str) -> Sample:
    height, width = cv2.imread(image, cv2.IMREAD_GRAYSCALE).shape
    marked = np.zeros((height, width), np.uint8)
    for mask in masks:
        marked |= cv2.imread(mask, cv2.IMREAD_GRAYSCALE) > 127
    count, numbers = cv2.connectedComponents(cv2.dilate(marked, np.ones((JOINED_WITHIN,) * 2, np.uint8)))
    boxes = [cv2.boundingRect(marked * (numbers == number)) for number in range(1, count)]
    shapes = tuple(Shape(label, x, y, x + w, y + h) for x, y, w, h in boxes)
    return Sample(name=image.name, path=image, size=(width, height), digest=image.name, shapes=shapes, group=group)


def split(samples: Iterable[Sample]) -> list[Sample]:
    """Deal the groups of each class to the splits in turn."""
    strata = defaultdict(list)
    for _, members in sorted(by_group(samples).items(), key=lambda item: lot(item[0], 0)):
        strata[min((label for sample in members for label in sample.labels), default="")].append(members)
    turns = ("train", "val", "train", "test")
    return [replace(s, split=turns[n % 4]) for groups in strata.values() for n, own in enumerate(groups) for s in own]


def magnetic_tile(root: Path, groups: Path) -> list[Sample]:
    rows = [(*row["image"].split("/"), row["group"]) for row in csv.DictReader(groups.read_text("utf-8").splitlines())]
    images = [(root / f"MT_{kind.title()}/Imgs" / name, kind, group) for kind, name, group in rows]
    return split(boxed(image, [image.with_suffix(".png")], kind, group) for image, kind, group in images)


def aitex(root: Path) -> list[Sample]:
    """The defective strips alone, in one class, since most of its twelve kinds have too few examples to split."""
    strips = sorted((root / "Defect_images").iterdir())
    samples = (boxed(path, (root / "Mask_images").glob(f"{path.stem}_mask*"), "defect", path.stem) for path in strips)
    return split(sample for sample in samples if sample.shapes)


def motorbike(root: Path) -> list[Sample]:
    def split_of(block: int) -> str:
        return "test" if block % 10 in MOTORBIKE_TEST_DIGITS else "val" if block in MOTORBIKE_VAL_BLOCKS else "train"

    samples = load_dataset(root).samples
    return [replace(s, split=split_of(int(s.path.stem.rpartition("_")[2]) // 100), group=s.name) for s in samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="gets a new folder for each set")
    parser.add_argument("--aluminium-sheet", type=Path, required=True)
    parser.add_argument("--magnetic-tile", type=Path, required=True, help="holds MT_Free and the five other kinds")
    parser.add_argument("--groups", type=Path, required=True, help="a CSV of the magnetic tiles, with image and group")
    parser.add_argument("--aitex", type=Path, required=True, help="holds Defect_images and Mask_images")
    parser.add_argument("--motorbike", type=Path, required=True, help="RDD2022's China_MotorBike/train")
    given = parser.parse_args()
    sets = {
        "aluminium-sheet": split(read_grouped(given.aluminium_sheet).samples),
        "magnetic-tile": magnetic_tile(given.magnetic_tile, given.groups),
        "aitex": aitex(given.aitex),
        "motorbike": motorbike(given.motorbike),
    }
    for name, samples in sets.items():
        classes = tuple(sorted({label for sample in samples for label in sample.labels}))
        dataset = Dataset(root=given.out, task="detect", format="voc", classes=classes, samples=tuple(samples))
        print(write_dataset(dataset, "voc", given.out / name).summary())


if __name__ == "__main__":
    main()
