"""COCO: one JSON file per split, also in Roboflow's layout."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from blemish.core.arrays import Size
from blemish.core.errors import UnreadableImageError
from blemish.core.image_files import read_bytes, read_header
from blemish.core.polygons import area, joined
from blemish.data.dataset import Dataset, Sample, Shape
from blemish.data.documents import BrokenFileError, number, opening, read_json
from blemish.data.formats.annotation import (
    Annotation,
    declared,
    enclosing,
    masked,
    pairs,
    polygon,
    turned,
    with_outline_of,
)
from blemish.data.formats.rle import decode_runs, unpack_coco_runs
from blemish.data.inventory import Inventory, split_in_file_name

_COCO_KEY = re.compile(r'"(images|annotations|categories|licenses)"\s*:\s*\[')


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str | int


class _Object(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: list[float] | None = None
    segmentation: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    attributes: Any = None


class _Runs(msgspec.Struct):
    size: tuple[int, int]
    counts: list[int] | str


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Object] = []
    info: Any = None


def claims(files: Inventory) -> list[str]:
    """Return the JSON files that begin as COCO files do."""
    others = (name for name in files.ending(".json") if not files.has_namesake(name) and "captions_" not in name)
    return [name for name in others if _is_coco(name, opening(files.root / name))]


def _is_coco(name: str, start: str) -> bool:
    keys = set(_COCO_KEY.findall(start))
    is_class_list = keys == {"categories"} and name.endswith("notes.json")  # from Label Studio's YOLO export
    return bool(keys) and not is_class_list and not start.lstrip().startswith("[")


def read(files: Inventory, name: str) -> Iterator[Annotation]:
    """Yield an annotation for each image that a COCO file lists."""
    document = read_json(files.root / name, _File)
    # Ids mean nothing outside their own file, so classes go by name.
    names = {str(category.id): str(category.name) for category in document.categories}
    shapes: dict[str, list[_Object]] = {str(image.id): [] for image in document.images}
    if len(shapes) < len(document.images):
        raise BrokenFileError("two images have the same id")
    for item in document.annotations:
        if str(item.category_id) not in names:
            raise BrokenFileError(f"category {item.category_id} is used but not listed")
        if str(item.image_id) not in shapes:
            raise BrokenFileError(f"image {item.image_id} is used but not listed")
        shapes[str(item.image_id)].append(item)
    if _holds_corners(document):
        for item in document.annotations:
            x0, y0, x1, y1 = item.bbox or []
            item.bbox = [x0, y0, x1 - x0, y1 - y0]
    is_label_studio = isinstance(document.info, dict) and document.info.get("contributor") == "Label Studio"
    for image in document.images:
        found, size = files.image_at(image.file_name, name), declared(image.width, image.height)
        # Label Studio gives the size of the stored pixels, but rectangles on the upright picture. Its polygons are
        # upright too, stretched to the stored size.
        stretch = 1.0
        if is_label_studio and found and size and _is_stored_sideways(files.root / found, size):
            size, stretch = (size[1], size[0]), size[1] / size[0]
        boxes = []
        for item in shapes[str(image.id)]:
            shape = _shape(names[str(item.category_id)], item)
            if stretch != 1 and _has_outline(item):
                factors = np.array((stretch, 1 / stretch))
                box = enclosing(shape.label, (np.reshape(shape.corners, (2, 2)) * factors).tolist())
                shape = box.with_outline(shape.polygon * factors)
            boxes.append(turned(shape, _rotation(item)))
        yield Annotation(found, image.file_name, boxes, declared_size=size, split=split_in_file_name(name))


def _holds_corners(document: _File) -> bool:
    """Say whether each `bbox` holds two corners, as in some hand-written exports, and not a corner and a size."""
    sizes = {str(image.id): declared(image.width, image.height) for image in document.images}
    overhanging = 0
    for item in document.annotations:
        if (size := sizes[str(item.image_id)]) is None or len(item.bbox or ()) != 4:
            return False
        x0, y0, x1, y1 = item.bbox or []
        if not (x0 <= x1 <= size[0] + 1 and y0 <= y1 <= size[1] + 1):
            return False
        overhanging += x0 + x1 > 1.1 * size[0] or y0 + y1 > 1.1 * size[1]
    return overhanging >= max(3, len(document.annotations) / 10)


def _is_stored_sideways(path: Path, size: Size) -> bool:
    try:
        header = read_header(read_bytes(path))
    except UnreadableImageError:
        return False  # loading names the image
    return header.orientation >= 5 and (header.size[0] > header.size[1]) != (size[0] > size[1])


def _has_outline(item: _Object) -> bool:
    return bytes(item.segmentation).strip(b"[] \t\r\n") not in (b"", b"null")


def _rotation(item: _Object) -> float:
    """Return the degrees by which CVAT's box must still be turned. The box of an outline has the turn in it."""
    degrees = item.attributes.get("rotation") if isinstance(item.attributes, dict) else None
    return number(str(degrees), "a rotation") if degrees and not _has_outline(item) else 0


def _shape(label: str, item: _Object) -> Shape:
    """Return an object's box, with the outline of its polygons or its run-length mask if it has either."""
    if item.bbox and len(item.bbox) == 4:
        x, y, width, height = item.bbox
        box = enclosing(label, [(x, y), (x + width, y + height)])
        return with_outline_of(box, lambda: _outlined(label, item)) if _has_outline(item) else box
    return _outlined(label, item)


def _outlined(label: str, item: _Object) -> Shape:
    try:
        found = msgspec.json.decode(item.segmentation, type=list[list[float]] | _Runs)
    except msgspec.DecodeError:
        found = []
    if not (found and (isinstance(found, _Runs) or any(found))):
        raise BrokenFileError(f"an object in image {item.image_id} has neither a box nor a polygon")
    if isinstance(found, _Runs):
        runs = unpack_coco_runs(found.counts) if isinstance(found.counts, str) else found.counts
        return masked(label, np.ascontiguousarray(decode_runs(runs, *found.size[::-1]).T))  # they go down the columns
    pieces = [polygon(label, pairs(values)).polygon for values in found if values]
    return polygon(label, joined(pieces).tolist())


def write(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield the path and the text of one COCO file for each split."""
    by_folder: dict[str, list[Sample]] = defaultdict(list)
    for sample in dataset.samples:
        by_folder[f"{sample.split}/" if sample.split else ""].append(sample)
    ids = {name: number for number, name in enumerate(dataset.classes, 1)}
    for folder, samples in by_folder.items():
        images, objects = [], list[dict[str, Any]]()
        for image_id, sample in enumerate(samples, 1):
            file_name = sample.name.rpartition("/")[2]
            images.append({"id": image_id, "file_name": file_name, "width": sample.size[0], "height": sample.size[1]})
            for shape in sample.shapes:
                width, height = shape.x1 - shape.x0, shape.y1 - shape.y0
                objects.append(
                    {
                        "id": len(objects) + 1,
                        "image_id": image_id,
                        "category_id": ids[shape.label],
                        "bbox": [shape.x0, shape.y0, width, height],
                        "area": area(shape.polygon) if shape.outline else width * height,
                        "iscrowd": 0,
                        **({"segmentation": [shape.polygon.round(3).ravel().tolist()]} if shape.outline else {}),
                    }
                )
        categories = [{"id": number, "name": name} for name, number in ids.items()]
        document = {"info": {}, "images": images, "categories": categories, "annotations": objects}
        yield f"{folder}annotations.json", msgspec.json.encode(document).decode()
