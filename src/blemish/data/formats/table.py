"""A table of images with a class, a column for each class, or a box in each row."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from blemish.core.files import is_image_name
from blemish.core.tables import csv_text
from blemish.data.classes import DEFECT, GOOD, sounds_defective, sounds_good
from blemish.data.dataset import Dataset, Shape, class_key
from blemish.data.documents import (
    BrokenFileError,
    column_places,
    decimal_mark,
    find_table,
    heading_key,
    number,
    read_pairs,
)
from blemish.data.formats.annotation import Annotation, declared, enclosing, pairs
from blemish.data.inventory import Inventory, split_in_file_name, split_named

IMAGE_HEADINGS = (
    *("image", "imagepath", "imagename", "imagefile", "filename", "filepath", "file", "path", "img", "imageid"),
    *("photo", "picture", "图片", "文件名", "id", "name"),
)
_GEOMETRY = {
    "xmin": ("xmin", "x0", "left"),
    "ymin": ("ymin", "y0", "top"),
    "xmax": ("xmax", "right"),
    "ymax": ("ymax", "bottom"),
    **{name: (name,) for name in ("x1", "y1", "x2", "y2", "x3")},
    "x": ("x", "bboxx"),
    "y": ("y", "bboxy"),
    "x_center": ("xcenter", "xcentre", "centerx", "centrex", "cx", "xc"),
    "y_center": ("ycenter", "ycentre", "centery", "centrey", "cy", "yc"),
    "width": ("w", "bboxwidth", "bboxw", "boxwidth", "width"),
    "height": ("h", "bboxheight", "bboxh", "boxheight", "height"),
    "outline": ("bbox", "bboxes", "box", "boxes", "points", "polygon", "encodedpixels", "rle", "regionshapeattributes"),
}
_BOX_COLUMNS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "x1", "y1"),
    *((*place, "width", "height") for place in (("x_center", "y_center"), ("xmin", "ymin"), ("x1", "y1"), ("x", "y"))),
)
_COLUMNS = {
    "image": IMAGE_HEADINGS,
    "label": (
        *("label", "class", "classname", "labelname", "labels", "category", "defect", "defecttype", "classid"),
        *("标签", "类别"),
    ),
    "split": ("split", "subset", "set"),
    **_GEOMETRY,
}
_TICKS = {"1": True, "1.0": True, "1,0": True, "true": True, "yes": True, "x": True}
_TICKS |= dict.fromkeys(("0", "0.0", "0,0", "false", "no", ""), False)
_SLACK = 0.01  # of the image, by which a box in fractions may reach outside it

Row = dict[str, str]


def claims(files: Inventory) -> list[str]:
    """Return the CSV and TSV files that label at least one of the images, or that cannot be parsed."""

    def is_labels(name: str) -> bool:
        try:
            return any(row["image"] and files.image_at(row["image"], name) for row in _rows(files.root / name))
        except BrokenFileError:
            return True  # so that reading it reports why

    tables = (name for name in files.ending(".csv", ".tsv") if posixpath.basename(name).lower() != "groups.csv")
    return list(filter(is_labels, tables))


def _rows(path: Path) -> list[Row]:
    """Read the rows as dictionaries by column role. Return none if the table holds no labels."""

    def has(*roles: str) -> tuple[list[str], list[list[str]]] | None:
        return find_table(path, lambda cells: len(cells) > 1 and set(roles) <= set(column_places(cells, _COLUMNS)))

    if (table := has("image", "label") or has("image")) is None:
        bare = read_pairs(path)
        return [{"image": image, "label": label} for image, label in bare] if bare and is_image_name(bare[0][0]) else []
    header, cells = table
    headings = [heading_key(cell) for cell in header]
    if "verdict" in headings:  # a model's own predictions, saved beside the images
        return []
    places = column_places(headings, _COLUMNS)
    rows = [{role: row[place] for role, place in places.items()} for row in cells]
    others = [place for place, key in enumerate(headings) if key and key not in (*IMAGE_HEADINGS, *_COLUMNS["split"])]
    is_ticked = all(row[place].casefold() in _TICKS for row in cells for place in others)
    is_named = "label" in places and (len(others) == 1 or headings[places["label"]] != "defect")
    says_state = any(sounds_good(header[place]) or sounds_defective(header[place]) for place in others)
    if is_ticked and not is_named and (len(others) > 1 or says_state):
        unticked = DEFECT if any(sounds_good(header[place]) for place in others) else GOOD
        unticked = "" if unticked == DEFECT and len(others) > 1 else unticked
        return [
            {**row, "label": "" if class_key(label) == "unlabeled" else label}
            for row, own in zip(rows, cells, strict=True)
            for label in [header[place] for place in others if _TICKS[own[place].casefold()]] or [unticked]
        ]
    if "label" in places:
        return rows
    columns = next((names for names in _BOX_COLUMNS if set(names) <= set(places)), ())
    # Any further column of words could be the class under a heading that is not known.
    if columns and all(place in places.values() for place in others):
        return [{**row, "label": DEFECT if row[columns[0]] else ""} for row in rows]
    return []


def _box_columns(rows: list[Row]) -> tuple[str, ...]:
    """Return the roles of the four columns that hold a box, or none if the table has no boxes."""
    present = {role for role in _GEOMETRY if any(row.get(role) for row in rows)}
    if "x3" not in present and (columns := next((c for c in _BOX_COLUMNS if set(c) <= set(rows[0])), None)):
        return columns
    # A size alone is the image's, and x and y alone say where it was taken.
    if present - {"width", "height", "x", "y"} or len(present) > 2:
        raise BrokenFileError("a box needs the columns xmin, ymin, xmax and ymax, or x, y, width and height")
    return ()


def _corners(rows: list[Row], columns: tuple[str, ...]) -> tuple[dict[int, list[float]], bool]:
    """Return the corners by row number, and whether they are fractions of the image."""
    mark = decimal_mark(row[column] for row in rows for column in columns)
    boxes = {
        index: [number(row[column], f"{column} of {row['image']}", mark) for column in columns]
        for index, row in enumerate(rows)
        if any(row[column] for column in columns) or (row["label"] and not sounds_good(row["label"]))
    }
    in_fractions = all(abs(value) <= 1 + 10 * _SLACK for box in boxes.values() for value in box)
    if columns[2] != "width":
        return boxes, in_fractions
    from_corner = {index: [x, y, x + w, y + h] for index, (x, y, w, h) in boxes.items()}
    from_centre = {index: [x - w / 2, y - h / 2, x + w / 2, y + h / 2] for index, (x, y, w, h) in boxes.items()}
    if columns[0] != "x" or not in_fractions or not boxes:
        return from_centre if columns[0] == "x_center" else from_corner, in_fractions
    # In fractions, x and y are as often the centre as the corner.
    fitting = [
        reading
        for reading in (from_corner, from_centre)
        if all(-_SLACK <= value <= 1 + _SLACK for box in reading.values() for value in box)
    ]
    if len(fitting) != 1:
        raise BrokenFileError("x and y may be a box's corner or its centre; name them xmin and ymin, or cx and cy")
    return fitting[0], True


def _refuse_unknown_splits(rows: list[Row]) -> None:
    # A column with no split name at all is about something else.
    words = dict.fromkeys(row["split"] for row in rows if row.get("split", "").casefold() not in ("", "trainval"))
    if any(map(split_named, words)) and (unknown := [word for word in words if not split_named(word)]):
        raise BrokenFileError(f"the split {unknown[0]!r} is not train, val or test")


def read(files: Inventory, name: str) -> Iterator[Annotation]:
    """Yield an annotation for each image in a table, with its class or its boxes."""
    table = [row for row in _rows(files.root / name) if row["image"]]
    _refuse_unknown_splits(table)
    columns = _box_columns(table) if table else ()
    corners, in_fractions = _corners(table, columns) if columns else ({}, False)
    by_image: dict[str, list[Row]] = defaultdict(list)
    shapes: dict[str, list[Shape]] = defaultdict(list)
    for index, row in enumerate(table):
        by_image[row["image"]].append(row)
        if index in corners and not row["label"]:
            raise BrokenFileError(f"the box in the row of {row['image']!r} has no class name")
        if index in corners:
            shapes[row["image"]].append(enclosing(row["label"], pairs(corners[index])))
    for written, rows in by_image.items():
        image = files.image_at(written, name)
        split = split_named(rows[0].get("split", "")) or split_in_file_name(name)
        labelled = [row for row in rows if row["label"]]
        if columns:
            yield Annotation(image, written, shapes[written], None, _image_size(rows[0], columns), in_fractions, split)
        elif len({class_key(row["label"]) for row in labelled}) > 1:
            raise BrokenFileError(f"{written} has several labels, and an image can have only one class")
        elif labelled:
            yield Annotation(image, written, label=labelled[0]["label"], split=split)


def _image_size(row: Row, columns: tuple[str, ...]) -> tuple[int, int] | None:
    """Return the image's size from `width` and `height` beside four corners, unless they are the box's own."""
    size = None if "width" in columns else declared(row.get("width"), row.get("height"))
    if size is None or not row[columns[0]]:
        return None
    box_width = number(row[columns[2]], columns[2]) - number(row[columns[0]], columns[0])
    return size if abs(box_width - size[0]) > 1 else None


def write(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield the path and the text of a table of classes. Unlike a folder's name, a cell can hold any class name."""
    yield "labels.csv", csv_text([("image", "label"), *((sample.name, sample.label) for sample in dataset.samples)])
