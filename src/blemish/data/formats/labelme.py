"""LabelMe: one JSON file per image, old or new, with the image beside it or inside it."""

import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from blemish.data.dataset import Dataset, Shape
from blemish.data.documents import BrokenFileError, opening, read_json
from blemish.data.formats.annotation import LINE_THICKNESS, Annotation, declared, enclosing, label_path
from blemish.data.inventory import Inventory

_LABELME_KEY = re.compile(r'"(shapes|imageData|imagePath)"\s*:')


class _Drawing(msgspec.Struct):
    label: str | int
    points: list[list[float]]
    shape_type: str | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Drawing]
    flags: Any = None
    image_path: str | None = None
    image_data: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def claims(files: Inventory) -> list[str]:
    """Return the LabelMe files. If there are any, every JSON file that is named after an image counts as one."""

    def is_labelme(name: str) -> bool:
        return bool(_LABELME_KEY.search(opening(files.root / name)))

    documents = files.ending(".json")
    if not any(map(is_labelme, documents)):
        return []
    return [name for name in documents if files.has_namesake(name) or is_labelme(name)]


def read(files: Inventory, name: str) -> Iterator[Annotation]:
    """Yield the one annotation in a LabelMe file. A single ticked flag gives the image's class."""
    document = read_json(files.root / name, _File)
    image = files.namesake(name) or files.image_at(document.image_path or "", name)
    ticked = (
        [flag for flag, value in document.flags.items() if value is True] if isinstance(document.flags, dict) else []
    )
    yield Annotation(
        image or (name if document.image_data else None),
        document.image_path or "",
        [_shape(drawing) for drawing in document.shapes],
        label=ticked[0] if len(ticked) == 1 else None,
        declared_size=declared(document.image_width, document.image_height),
    )


def _shape(drawing: _Drawing) -> Shape:
    label, points = str(drawing.label), drawing.points
    if drawing.shape_type == "circle":
        if [len(point) for point in points] != [2, 2]:
            raise BrokenFileError("a circle needs its centre and one point on its rim")
        (x, y), radius = points[0], math.dist(*points)
        return enclosing(label, [(x - radius, y - radius), (x + radius, y + radius)])
    if drawing.shape_type == "mask":  # its two points are its first and its last pixel
        box = enclosing(label, points)
        return box._replace(x1=box.x1 + 1, y1=box.y1 + 1)
    is_thin = drawing.shape_type in ("line", "linestrip", "point", "points") or (
        drawing.shape_type is None and len(points) < 3
    )
    return enclosing(label, points, LINE_THICKNESS if is_thin else 0)


def write(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield the path and the text of a LabelMe file for each image."""
    for sample in dataset.samples:
        shapes: list[dict[str, object]] = [
            {
                "label": s.label,
                "points": [[s.x0, s.y0], [s.x1, s.y1]],
                "group_id": None,
                "shape_type": "rectangle",
                "flags": {},
            }
            for s in sample.shapes
        ]
        document: dict[str, object] = {
            "version": "5.0.0",
            "flags": {},
            "shapes": shapes,
            "imagePath": sample.name.rpartition("/")[2],
            "imageData": None,
            "imageHeight": sample.size[1],
            "imageWidth": sample.size[0],
        }
        yield label_path(sample.name, "images", ".json"), msgspec.json.format(msgspec.json.encode(document)).decode()
