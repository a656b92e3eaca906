"""Label Studio's own exports: JSON, JSON-MIN and CSV. Its coordinates are per cent of the upright image."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec

from blemish.core.files import is_image_name
from blemish.data.dataset import Shape
from blemish.data.documents import BrokenFileError, find_table, opening, read_json
from blemish.data.formats.annotation import Annotation, enclosing, polygon, stroke, turned
from blemish.data.inventory import Inventory, split_in_file_name

_JSON_KEY = re.compile(r'"(annotation_id|annotator|original_width|from_name|completed_by|file_upload)"\s*:')
_TASK_KEY = re.compile(r'"(annotations|completions)"\s*:\s*\[')
_CSV_MARK = re.compile(r'\A.*\b(annotation_id|lead_time)\b|""(original_width|\w+labels)""')
_BOOKKEEPING = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement", "history"}
_CHOICE_NAMES = ("choice", "choices", "label", "class", "category")


class _Region(msgspec.Struct):
    x: float | None = None
    y: float = 0
    width: float = 0
    height: float | None = None
    radius_x: float | None = msgspec.field(default=None, name="radiusX")
    radius_y: float = msgspec.field(default=0, name="radiusY")
    rotation: float = 0
    points: list[list[float]] | None = None
    original_width: float | None = None
    original_height: float | None = None
    choices: list[str] = []
    rle: Any = None


class _Completion(msgspec.Struct):
    """One annotator's answer to one task."""

    result: list[dict[str, Any]] = []
    was_cancelled: bool = False
    skipped: bool = False
    updated_at: str | None = None


def claims(files: Inventory) -> list[str]:
    """Return the JSON, CSV and TSV files that begin as Label Studio's exports do."""

    def is_export(name: str) -> bool:
        start = opening(files.root / name).lstrip()
        if name.lower().endswith(".json"):
            return start.startswith("[") and bool(_JSON_KEY.search(start) or _TASK_KEY.search(start))
        return bool(_CSV_MARK.search(start))

    return list(filter(is_export, files.ending(".json", ".csv", ".tsv")))


def read(files: Inventory, name: str) -> Iterator[Annotation]:
    """Yield an annotation for each task that someone has answered. The other tasks' images have no label."""
    try:
        for task in _tasks(files.root / name):
            is_full = isinstance(task.get("data"), dict)
            fields = task["data"] if is_full else task
            written = next(filter(None, map(_image_path, fields.values())), None)
            if written is None:
                raise BrokenFileError(f"task {task.get('id')} names no image")
            if (values := _full_values(task) if is_full else _short_values(task)) is None:
                continue
            regions = [(_class_of(value), msgspec.convert(value, _Region, strict=False)) for value in values]
            # A rectangle that gets its class from a separate control is listed twice, once without it.
            classed = [(region.x, region.y, region.points) for label, region in regions if label]
            shapes = [
                _shape(label, region)
                for label, region in regions
                if region.x is not None or region.points or region.rle
                if label or (region.x, region.y, region.points) not in classed
            ]
            choices = list(dict.fromkeys(choice for _, region in regions for choice in region.choices))
            if len(choices) > 1 and not shapes:
                raise BrokenFileError(f"{written} has several choices, and an image can have only one class")
            image, split = files.image_at(written, name), split_in_file_name(name)
            yield Annotation(image, written, shapes, next(iter(choices), None), in_fractions=True, split=split)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BrokenFileError(f"not as Label Studio writes it: {error}") from error


def _tasks(path: Path) -> list[dict[str, Any]]:
    if path.suffix.lower() == ".json":
        return read_json(path, list[dict[str, Any]])
    header, rows = find_table(path, lambda headings: len(headings) > 1 and bool({"id", "image"} & set(headings))) or (
        [],
        [],
    )
    if not header:
        raise BrokenFileError("it has no header with the column id or image")
    return [
        {
            key: msgspec.json.decode(cell) if cell.startswith(("[{", '{"', "[]")) else cell
            for key, cell in zip(header, row, strict=False)
        }
        for row in rows
    ]


def _image_path(value: object) -> str | None:
    """Return the image path in the URL of an upload, a local file (`?d=path`) or a cloud store, if it is one."""
    if not isinstance(value, str):
        return None
    path = unquote(value.partition("?d=")[2]) or value.partition("?")[0]
    return path if is_image_name(path) else None


def _full_values(task: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the regions and choices of a task's latest answer in a full export, or None if it has no answer."""
    completions = msgspec.convert(
        task.get("annotations") or task.get("completions") or [], list[_Completion], strict=False
    )
    if not (
        completions := [
            completion for completion in completions if not completion.was_cancelled and not completion.skipped
        ]
    ):
        return None
    latest = max(reversed(completions), key=lambda completion: completion.updated_at or "")
    return [item | item["value"] for item in latest.result if isinstance(item.get("value"), dict)]


def _short_values(task: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the same from JSON-MIN or CSV, which put them among the task's fields, and a single choice as text."""
    if task.get("annotation_id", 0) in (None, ""):
        return None
    answers = {key: value for key, value in task.items() if key not in _BOOKKEEPING and not _image_path(value)}
    listed = (value if isinstance(value, list) else [value] for value in answers.values())
    values = [value for several in listed for value in several if isinstance(value, dict)]
    texts = {key: value for key, value in answers.items() if isinstance(value, str) and value}
    chosen = [value for key, value in texts.items() if key.casefold() in _CHOICE_NAMES] or list(texts.values())
    return [*values, {"choices": chosen}]


def _class_of(value: dict[str, Any]) -> str:
    labels = (names for key, names in value.items() if key.endswith("labels") and isinstance(names, list))
    return next((str(name) for names in labels for name in names), "")


def _shape(label: str, region: _Region) -> Shape:
    """Return the shape of a region, in fractions of the image. Rotations are worked out in pixels."""
    if region.rle:
        raise BrokenFileError("brush strokes are not read; draw boxes or polygons, or save the strokes as masks")
    if region.rotation and not (region.original_width and region.original_height):
        raise BrokenFileError("a rotated region has no original_width and original_height")
    width, height = region.original_width or 1000, region.original_height or 1000
    across, down = width / 100, height / 100
    x, y = (region.x or 0) * across, region.y * down
    if region.points:
        enclosing(label, region.points)  # refuses points that are not pairs
        shape = polygon(label, [(px * across, py * down) for px, py in region.points])
    elif region.radius_x is not None:
        a, b = region.radius_x * across, region.radius_y * down
        shape = turned(enclosing(label, [(x - a, y - b), (x + a, y + b)]), region.rotation, is_ellipse=True)
    elif region.height is None:
        shape = stroke(label, [(x, y)])
    else:
        # A rectangle turns clockwise about its first corner.
        cos, sin = math.cos(math.radians(region.rotation)), math.sin(math.radians(region.rotation))
        offsets = Shape(label, 0, 0, region.width * across, region.height * down).polygon.tolist()
        corners = [(x + dx * cos - dy * sin, y + dx * sin + dy * cos) for dx, dy in offsets]
        shape = (polygon if region.rotation else enclosing)(label, corners)
    box = Shape(label, shape.x0 / width, shape.y0 / height, shape.x1 / width, shape.y1 / height)
    return box.with_outline(shape.polygon / (width, height)) if shape.outline else box
