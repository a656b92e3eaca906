"""LabelMe: one JSON file per image, old or new, with the image beside it or inside it."""

import base64
import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from blemish.core.arrays import Flags
from blemish.core.errors import UnreadableImageError
from blemish.core.images import read_image
from blemish.data.dataset import Dataset, Shape
from blemish.data.documents import BrokenFileError, opening, read_json
from blemish.data.formats.annotation import (
    Annotation,
    declared,
    enclosing,
    label_path,
    masked,
    polygon,
    stroke,
    turned,
    with_outline_of,
)
from blemish.data.inventory import Inventory

_LABELME_KEY = re.compile(r'"(shapes|imageData|imagePath)"\s*:')


class _Drawing(msgspec.Struct):
    label: str | int
    points: list[list[float]]
    shape_type: str | None = None
    mask: str | None = None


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
        return turned(enclosing(label, [(x - radius, y - radius), (x + radius, y + radius)]), 0, is_ellipse=True)
    if drawing.shape_type == "mask":  # its two points are its first and its last pixel
        box = enclosing(label, points)
        box = box._replace(x1=box.x1 + 1, y1=box.y1 + 1)
        return with_outline_of(box, lambda: masked(label, _pixels(drawing.mask or ""), box.x0, box.y0))
    if drawing.shape_type in ("line", "linestrip", "point", "points") or (
        drawing.shape_type is None and len(points) < 3
    ):
        return stroke(label, points, is_joined=drawing.shape_type != "points")
    return enclosing(label, points) if drawing.shape_type == "rectangle" or len(points) < 3 else polygon(label, points)


def _pixels(encoded: str) -> Flags:
    try:
        return read_image(base64.b64decode(encoded), grey=True).pixels > 0
    except (UnreadableImageError, ValueError) as error:
        raise BrokenFileError(f"the picture of a mask shape cannot be read ({error})") from error


def write(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield the path and the text of a LabelMe file for each image."""
    for sample in dataset.samples:
        shapes: list[dict[str, object]] = [
            {
                "label": s.label,
                "points": s.polygon.round(3).tolist() if s.outline else [[s.x0, s.y0], [s.x1, s.y1]],
                "group_id": None,
                "shape_type": "polygon" if s.outline else "rectangle",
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
