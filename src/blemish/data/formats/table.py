"""A CSV file of image and label, with box corners where it has them."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator

from blemish.core.files import is_image_name
from blemish.core.tables import csv_text
from blemish.data.dataset import Dataset, class_key
from blemish.data.documents import BrokenFileError, number, read_pairs, read_table
from blemish.data.formats.annotation import Annotation, enclosing, pairs
from blemish.data.inventory import Inventory, split_in_file_name, split_named

IMAGE_HEADINGS = (
    *("image", "imagepath", "imagename", "imagefile", "filename", "filepath", "file", "path", "img", "imageid"),
    *("photo", "picture", "图片", "文件名", "id", "name"),
)
_CORNERS = {"xmin": "x0", "ymin": "y0", "xmax": "x1", "ymax": "y1"}
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d?,\d{3}")
_COLUMNS = {
    "image": IMAGE_HEADINGS,
    "label": ("label", "class", "classname", "labels", "category", "defect", "defecttype", "classid", "标签", "类别"),
    "split": ("split", "subset", "set"),
    "verdict": ("verdict",),
    **{corner: (corner, short) for corner, short in _CORNERS.items()},
}


def claims(files: Inventory) -> list[str]:
    def is_labels(name: str) -> bool:
        try:
            return any(row["image"] and files.image_at(row["image"], name) for row in _rows(files, name))
        except BrokenFileError:
            return True  # so that reading it reports why

    tables = (name for name in files.ending(".csv", ".tsv") if posixpath.basename(name).lower() != "groups.csv")
    return list(filter(is_labels, tables))


def _rows(files: Inventory, name: str) -> list[dict[str, str]]:
    rows = read_table(files.root / name, _COLUMNS, required=("image", "label"))
    if rows is None:
        bare = read_pairs(files.root / name)
        return [{"image": image, "label": label} for image, label in bare] if bare and is_image_name(bare[0][0]) else []
    # A model's own predictions, saved beside the images, are not labels.
    return [] if rows and "verdict" in rows[0] else rows


def _refuse_ambiguous(rows: list[dict[str, str]]) -> None:
    if rows and 0 < len(missing := [corner for corner in _CORNERS if corner not in rows[0]]) < len(_CORNERS):
        raise BrokenFileError(f"a box needs the columns {', '.join(_CORNERS)}, and there is no {' or '.join(missing)}")
    with_commas = [row[corner] for row in rows for corner in _CORNERS if "," in row.get(corner, "")]
    if with_commas and all(map(_MAY_BE_THOUSANDS.fullmatch, with_commas)):
        raise BrokenFileError(f"the comma in {with_commas[0]!r} may mark thousands or decimals; write a point or none")
    # A column with no split name at all is about something else.
    words = dict.fromkeys(row["split"] for row in rows if row.get("split", "").casefold() not in ("", "trainval"))
    if any(map(split_named, words)) and (unknown := [word for word in words if not split_named(word)]):
        raise BrokenFileError(f"the split {unknown[0]!r} is not train, val or test")


def read(files: Inventory, name: str) -> Iterator[Annotation]:
    by_image: dict[str, list[dict[str, str]]] = defaultdict(list)
    table = [row for row in _rows(files, name) if row["image"]]
    _refuse_ambiguous(table)
    for row in table:
        by_image[row["image"]].append(row)
    for written, rows in by_image.items():
        image = files.image_at(written, name)
        split = split_named(rows[0].get("split", "")) or split_in_file_name(name)
        labelled = [row for row in rows if row["label"]]
        if all(corner in rows[0] for corner in _CORNERS):
            shapes = [
                enclosing(row["label"], pairs([number(row[corner], f"{corner} of {written}") for corner in _CORNERS]))
                for row in rows
                if row["label"] or any(row[corner] for corner in _CORNERS)
            ]
            yield Annotation(image, written, shapes, split=split)
        elif len({class_key(row["label"]) for row in labelled}) > 1:
            raise BrokenFileError(f"{written} has several labels, and an image can have only one class")
        elif labelled:
            yield Annotation(image, written, label=labelled[0]["label"], split=split)


def write(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """For classes. Unlike class folders, a table holds any name."""
    yield "labels.csv", csv_text([("image", "label"), *((sample.name, sample.label) for sample in dataset.samples)])
