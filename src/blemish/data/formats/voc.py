"""Pascal VOC: one XML file per image, as LabelImg, VOCdevkit and RDD have it."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from blemish.data.dataset import Dataset, Shape
from blemish.data.documents import BrokenFileError, number, opening, read_xml
from blemish.data.formats.annotation import Annotation, declared, enclosing, label_path, pairs, turned
from blemish.data.inventory import Inventory

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ROOT_TAG = re.compile(r"<(\w+:)?annotation[\s>/]", re.IGNORECASE)


def claims(files: Inventory) -> list[str]:
    """Return the XML files that are Pascal VOC annotations."""

    def is_voc(name: str) -> bool:
        start = opening(files.root / name)
        return bool(_ROOT_TAG.search(start)) and "<annotations" not in start

    xml = files.ending(".xml")
    # Among VOC files, one named after an image is VOC however badly it is damaged.
    return [name for name in xml if files.has_namesake(name) or is_voc(name)] if any(map(is_voc, xml)) else []


def read(files: Inventory, name: str) -> Iterator[Annotation]:
    """Yield the one annotation in a VOC file."""
    root = read_xml(files.root / name)
    if root.tag != "annotation":
        raise BrokenFileError(f"the root element is <{root.tag}>, not <annotation>")
    written = root.findtext("filename") or ""
    yield Annotation(
        # People rename files and leave the name inside as it was, so the file's own name comes first.
        files.namesake(name) or files.image_at(written, name),
        written,
        [_shape(element) for element in root.findall("object")],
        declared_size=declared(root.findtext("size/width"), root.findtext("size/height")),
    )


def _shape(element: Element) -> Shape:
    corners = [number(element.findtext(f"bndbox/{corner}"), f"<{corner}>") for corner in _CORNERS]
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    # CVAT writes a rotated box as it was before the turn.
    degrees = number(element.findtext("attributes/attribute[name='rotation']/value") or "0", "the rotation")
    return turned(enclosing(element.findtext("name") or "", pairs(corners), difficult=difficult), degrees)


def write(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield the path and the text of a VOC file for each image."""

    def add(parent: Element, **children: object) -> None:
        for tag, value in children.items():
            SubElement(parent, tag).text = str(value)

    for sample in dataset.samples:
        root = Element("annotation")
        add(root, filename=sample.name.rpartition("/")[2])
        add(SubElement(root, "size"), width=sample.size[0], height=sample.size[1], depth=3)
        for shape in sample.shapes:
            element = SubElement(root, "object")
            add(element, name=shape.label, difficult=int(shape.difficult))
            add(SubElement(element, "bndbox"), **{k: f"{v:.10g}" for k, v in zip(_CORNERS, shape.corners, strict=True)})
        indent(root)
        yield label_path(sample.name, "annotations", ".xml"), tostring(root, "unicode")
