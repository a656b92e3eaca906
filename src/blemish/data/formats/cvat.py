"""CVAT for images: one XML file for the whole set."""

import posixpath
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from blemish.core.arrays import Flags
from blemish.data.dataset import Shape
from blemish.data.documents import BrokenFileError, number, opening, read_xml
from blemish.data.formats.annotation import (
    Annotation,
    declared,
    enclosing,
    masked,
    pairs,
    polygon,
    stroke,
    turned,
    with_outline_of,
)
from blemish.data.formats.rle import decode_runs
from blemish.data.inventory import Inventory, split_named


def claims(files: Inventory) -> list[str]:
    """Return the XML files whose root is CVAT's `<annotations>`."""
    others = (name for name in files.ending(".xml") if not files.has_namesake(name))
    return [name for name in others if "<annotations" in opening(files.root / name)]


def read(files: Inventory, name: str) -> Iterator[Annotation]:
    """Yield an annotation for each image in a CVAT file. Tags give classes if the file has no shapes."""
    root = read_xml(files.root / name)
    if root.find("track") is not None:
        raise BrokenFileError("this is a video export with tracks; export it as 'CVAT for images'")
    images = root.findall("image")
    only_tags = all(child.tag == "tag" for image in images for child in image)
    for image in images:
        tags = {tag.get("label", "") for tag in image.findall("tag")} if only_tags else set()
        if len(tags) > 1:
            raise BrokenFileError(f"{image.get('name')} has several tags, and an image can have only one class")
        written, subset = image.get("name", ""), image.get("subset", "")
        yield Annotation(
            # A project's export has a folder for each subset, and names can recur in them.
            files.image_at(posixpath.join(subset, written), name),
            written,
            [_shape(child) for child in image if child.tag not in ("tag", "skeleton")],
            label=next(iter(tags), None),
            declared_size=declared(image.get("width"), image.get("height")),
            split=split_named(subset),
        )


def _shape(element: Element) -> Shape:
    def values(*attributes: str) -> list[float]:
        return [number(element.get(attribute), f"{attribute} of a <{element.tag}>") for attribute in attributes]

    label = element.get("label", "")
    if element.tag in ("polygon", "polyline", "points"):
        points = [[number(v, "a point") for v in point.split(",")] for point in element.get("points", "").split(";")]
        return polygon(label, points) if element.tag == "polygon" else stroke(label, points, element.tag == "polyline")
    if element.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        box = enclosing(label, [(left, top), (left + width, top + height)])
        return with_outline_of(box, lambda: masked(label, _pixels(element, int(width), int(height)), left, top))
    if element.tag == "ellipse":
        x, y, a, b = values("cx", "cy", "rx", "ry")
        corners = [x - a, y - b, x + a, y + b]
    elif element.tag == "box":
        corners = values("xtl", "ytl", "xbr", "ybr")
    else:
        raise BrokenFileError(f"<{element.tag}> shapes cannot be read as boxes")
    degrees = number(element.get("rotation", "0"), "rotation")
    return turned(enclosing(label, pairs(corners)), degrees, element.tag == "ellipse")


def _pixels(mask: Element, width: int, height: int) -> Flags:
    return decode_runs([int(number(run, "a run of a <mask>")) for run in mask.get("rle", "").split(",")], height, width)
