"""YOLO: one text file per image, with class names in `data.yaml`, `*.names` or `classes.txt`."""

import posixpath
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from weakref import WeakKeyDictionary

import msgspec
import yaml

from blemish.core.arrays import Size
from blemish.core.files import is_image_name
from blemish.data.dataset import SPLITS, Dataset, Shape, Split
from blemish.data.documents import BrokenFileError, number, opening, read_text, read_yaml
from blemish.data.formats.annotation import Annotation, enclosing, label_path, pairs, polygon
from blemish.data.inventory import Inventory, closeness, stem

_NAME_LISTS = ("classes.txt", "labels.txt", "predefined_classes.txt", "_darknet.labels")
_ROW = re.compile(r"\s*\d+(\.0*)?([\s,;]+[-+\d.eE]+){4}")
_SETTINGS_KEY = re.compile(r"""\bnames["']?\s*:|^train\s*:[ \t]*\S*[/.]""", re.MULTILINE)
_SETTINGS_NAMES = ("data", "dataset")
_LARGEST_FRACTION = 2.0  # above this, the numbers can only be pixels


class _Settings(msgspec.Struct):
    names: list[str] | dict[int, str] = []
    train: str | list[str] = ""
    val: str | list[str] = ""
    valid: str | list[str] = ""
    validation: str | list[str] = ""
    test: str | list[str] = ""
    kpt_shape: str | list[str] = ""


class _Metadata(msgspec.Struct):
    """What one settings file or name list says about the label files near it."""

    names: dict[int, str]
    places: list[tuple[str, Split]] = []
    """Folders and lists of images, the longest path first."""
    has_keypoints: bool = False


_metadata_cache: WeakKeyDictionary[Inventory, dict[str, _Metadata | BrokenFileError]] = WeakKeyDictionary()


def claims(files: Inventory) -> list[str]:
    """Return the YOLO label files. If there are any, every text file that is named after an image counts as one."""
    texts = [name for name in files.ending(".txt") if posixpath.basename(name).lower() not in _NAME_LISTS]

    def has_rows(name: str) -> bool:
        return bool(_ROW.match(opening(files.root / name)))

    if not any(map(has_rows, texts)):
        return []
    return [name for name in texts if files.has_namesake(name) or has_rows(name)]


def read(files: Inventory, name: str) -> Iterator[Annotation]:
    """Yield the one annotation in a YOLO file, with class names from the nearest settings file or list of names."""
    metadata = _nearest_metadata(files, name)
    if isinstance(metadata, BrokenFileError):
        metadata = None  # `lost_splits` reports it
    rows = enumerate(read_text(files.root / name).splitlines(), 1)
    shapes = [_shape(row, line, metadata) for line, row in rows if row.strip(" \t,;\x1a") and not row.startswith("#")]
    yield Annotation(files.namesake(name), "", shapes, in_fractions=True)


def settings_files(files: Inventory) -> list[str]:
    """Return the files that give class names and splits."""
    return list(_metadata_of(files))


def lost_splits(files: Inventory, found: Collection[Split | None]) -> Iterator[tuple[str, str]]:
    """Yield each settings file that cannot give its splits, and why. `found` has the images' splits."""
    for name, metadata in _metadata_of(files).items():
        if isinstance(metadata, BrokenFileError):
            yield name, str(metadata)
        elif None in found and len(found) > 1:
            for place, split in metadata.places:
                if split not in found:
                    yield name, f"it gives {place} as {split}, where there is no image, and some images are in no split"


def split_in_settings(files: Inventory, name: str) -> Split | None:
    """Return the split that `data.yaml` gives to an image by its folder, or to a list of images."""
    metadata = _nearest_metadata(files, name)
    places = metadata.places if isinstance(metadata, _Metadata) else []
    folder = f"/{posixpath.dirname(name)}/" if is_image_name(name) else ""
    return next((split for place, split in places if f"/{place}/" in folder or f"/{name}".endswith(f"/{place}")), None)


def _shape(row: str, line: int, metadata: _Metadata | None) -> Shape:
    cells = row.replace(";", " ").split()
    # With five or more words, a comma inside one is a decimal comma; otherwise commas separate the numbers.
    cells = [cell.strip(",") for cell in cells if cell != ","] if len(cells) >= 5 else row.replace(",", " ").split()
    index, *values = (number(cell, f"a value on line {line}") for cell in cells)
    # A confidence or keypoints can follow a box.
    if is_box := len(values) in (4, 5) or (len(values) > 5 and metadata and metadata.has_keypoints):
        x, y, width, height = values = values[:4]
        points = pairs([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
    elif len(values) >= 6 and len(values) % 2 == 0:
        points = pairs(values)
    else:
        raise BrokenFileError(f"line {line} has {len(cells)} values; a box has 5 and a polygon 7, 9 or more")
    if max(map(abs, values)) > _LARGEST_FRACTION:
        raise BrokenFileError(f"line {line} is in pixels; YOLO rows hold fractions of the image")
    names = metadata.names if metadata else {}
    if not index.is_integer() or index < 0 or (names and int(index) not in names):
        raise BrokenFileError(f"line {line} has class {cells[0]}, which is not in the list of class names")
    return (enclosing if is_box else polygon)(names.get(int(index), str(int(index))), points)


def _metadata_of(files: Inventory) -> dict[str, _Metadata | BrokenFileError]:
    if files not in _metadata_cache:
        _metadata_cache[files] = _read_metadata(files)
    return _metadata_cache[files]


def _nearest_metadata(files: Inventory, near: str) -> _Metadata | BrokenFileError | None:
    by_file = _metadata_of(files)
    return by_file[max(by_file, key=lambda name: closeness(name, near))] if by_file else None


def _read_metadata(files: Inventory) -> dict[str, _Metadata | BrokenFileError]:
    settings = [
        name
        for name in files.ending(".yaml", ".yml")
        if stem(name).lower() in _SETTINGS_NAMES or _SETTINGS_KEY.search(opening(files.root / name))
    ]
    lists = [name for name in files.names if name.endswith(".names") or posixpath.basename(name).lower() in _NAME_LISTS]
    by_file: dict[str, _Metadata | BrokenFileError] = {}
    for name in (*settings, *lists):
        try:
            if name in settings:
                by_file[name] = _from_settings(files.root / name)
            elif names := read_text(files.root / name).strip().splitlines():
                by_file[name] = _Metadata(dict(enumerate(names)))
            else:
                raise BrokenFileError("the file is empty")
        except BrokenFileError as error:
            by_file[name] = error
    for name in settings:
        if isinstance(metadata := by_file[name], _Metadata) and not metadata.names and lists:
            listed = by_file[max(lists, key=lambda other: closeness(other, name))]
            by_file[name] = (
                msgspec.structs.replace(metadata, names=listed.names) if isinstance(listed, _Metadata) else listed
            )
    return by_file


def _from_settings(path: Path) -> _Metadata:
    settings = read_yaml(path, _Settings)
    if settings == _Settings():
        raise BrokenFileError("the file is empty, or has none of names, train and val")
    # A path from another machine or working folder holds from the data set's own folder onward.
    lead = re.compile(rf"^(.*/)?{re.escape(path.resolve().parent.name)}/(?=.)|^(\.{{0,2}}/)+")
    places = (settings.train, settings.val or settings.valid or settings.validation, settings.test)
    folders = [
        (folder, split)
        for split, listed in zip(SPLITS, places, strict=True)
        for written in ([listed] if isinstance(listed, str) else listed)
        if (folder := lead.sub("", written.replace("\\", "/")).rstrip("/"))
    ]
    # A folder that is given for two splits, as a set without splits has to do, belongs to neither.
    folders = [(folder, split) for folder, split in folders if all(f != folder or s == split for f, s in folders)]
    folders.sort(key=lambda entry: -len(entry[0]))
    names = settings.names if isinstance(settings.names, dict) else dict(enumerate(settings.names))
    return _Metadata(names, folders, bool(settings.kpt_shape))


def write(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield the path and the text of a YOLO file for each image, and of `data.yaml`."""
    for sample in dataset.samples:
        rows = (f"{dataset.classes.index(shape.label)} {_fractions(shape, sample.size)}\n" for shape in sample.shapes)
        yield label_path(sample.name, "labels", ".txt"), "".join(rows)
    present = {sample.split for sample in dataset.samples}
    folders: dict[str, str] = {split: f"{split}/images" for split in SPLITS if split in present}
    # Ultralytics refuses a file without both `train` and `val`.
    first = next(iter(folders.values()), "images")
    settings = {"train": first, "val": first, **folders, "names": dict(enumerate(dataset.classes))}
    yield "data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)


def _fractions(shape: Shape, size: Size) -> str:
    """Return the points of an outline, or the centre and the sides of a plain box."""
    box = ((shape.x0 + shape.x1) / 2, (shape.y0 + shape.y1) / 2), (shape.x1 - shape.x0, shape.y1 - shape.y0)
    points = shape.polygon.clip(0, size).tolist() if shape.outline else box
    return " ".join(f"{x / size[0]:.8f} {y / size[1]:.8f}" for x, y in points)
