"""Masks as labels: each connected region gives a shape, of its image's class folder or of its own value."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import cv2

from blemish.core.arrays import Size, evenly_spaced
from blemish.core.errors import UnreadableImageError
from blemish.data.class_maps import class_map
from blemish.data.classes import DEFECT, GOOD, sounds_defective, sounds_good
from blemish.data.dataset import BROKEN_LABEL, Dataset, Problem, Shape
from blemish.data.documents import BrokenFileError, read_text
from blemish.data.formats.annotation import Annotation, label_path, masked
from blemish.data.formats.folders import is_container, is_occasion
from blemish.data.inventory import Inventory
from blemish.data.mask_pairs import own_folders
from blemish.data.masks import COLOUR, MaskImage, background_of, is_shaded, marked, read_mask, regions

_NAME_LISTS = ("labelmap.txt", "classes.txt", "class_names.txt", "labels.txt", "label_names.txt")
_COLOURED_NAME = re.compile(r"([^:#]+):(\d+),(\d+),(\d+):.*")
_SAMPLED = 40
_MOST_REGIONS = 2000
_FEW = 0.1


class _Region(NamedTuple):
    mask: str
    code: int
    shape: Shape


class MaskLabels(NamedTuple):
    """The shapes that a data set's masks give, and the problems found in reading them."""

    annotations: list[Annotation]
    problems: list[Problem]
    name_list: str | None
    """The file that names the masks' values."""


def read(files: Inventory, masks: Mapping[str, str], folders: Mapping[str, str]) -> MaskLabels:
    """Turn masks into shapes. `masks` gives each mask's photograph, and `folders` each photograph's class folder."""
    found, sizes, problems = _regions(files, masks)
    name_list = next((name for name in files.names if posixpath.basename(name).lower() in _NAME_LISTS), None)
    codes = {region.code for own in found.values() for region in own}
    try:
        names = _value_names(codes, read_text(files.root / name_list) if name_list else "")
    except BrokenFileError as error:
        return MaskLabels([], [Problem(BROKEN_LABEL, name_list or "", str(error), "Correct the file.")], name_list)
    classes = _classes_among(folders, found)
    defects = {name for name in classes.values() if not sounds_good(name)}
    by_folder = len(defects) > 1 or (len(defects) == 1 and len(set(names.values())) == 1 and not name_list)
    # Masks can be sorted into class folders of their own.
    sorted_as = {
        mask: next((name for name in reversed(own_folders(mask)) if name not in photo.split("/")), "")
        for mask, photo in masks.items()
    }
    by_mask_folder = len(set(sorted_as.values())) > 1 and all(sorted_as.values())
    # Where no mask is empty and many are absent, the good images were simply given none.
    absent_is_good = all(found.values()) and len(files.images) - len(found) >= _FEW * len(files.images)
    broken = {masks[problem.file] for problem in problems}
    masked_folders = {posixpath.dirname(image) for image in found}
    annotations = []
    for image in (image for image in files.images if image not in broken):
        folder, own = classes.get(image), found.get(image)
        if folder is not None and bool(own) == sounds_good(folder):
            state = "marks a defect" if own else "is missing" if own is None else "is empty"
            message = f"it is in the folder {folder}, but its mask {state}, so it is left out"
            problems.append(Problem("label-disagrees", image, message, "Correct the mask, or move the image."))
        elif own is not None or folder is not None:
            shapes = [
                r.shape._replace(
                    label=folder if folder and by_folder else sorted_as[r.mask] if by_mask_folder else names[r.code]
                )
                for r in own or ()
            ]
            annotations.append(Annotation(image, shapes=shapes, declared_size=sizes.get(image), is_mask=True))
        elif absent_is_good and not classes and posixpath.dirname(image) in masked_folders:
            annotations.append(Annotation(image))
            message = "it has no mask, so it counts as a good image"
            problems.append(Problem("no-label-file", image, message, "Draw its mask if it shows a defect."))
    return MaskLabels(annotations, problems, name_list)


def _regions(
    files: Inventory, masks: Mapping[str, str]
) -> tuple[dict[str, list[_Region]], dict[str, Size], list[Problem]]:
    """Return the regions and the size of the masks of each photograph, and the masks that cannot be read."""
    sample: list[MaskImage] = []
    for name in evenly_spaced(list(masks), _SAMPLED):
        with suppress(UnreadableImageError):
            sample.append(read_mask(files.root / name))
    background = background_of(sample)
    found: dict[str, list[_Region]] = defaultdict(list)
    sizes: dict[str, Size] = {}
    problems = []
    for name, photo in masks.items():
        try:
            mask = read_mask(files.root / name)
            size = mask.pixels.shape[1], mask.pixels.shape[0]
            if sizes.setdefault(photo, size) != size:
                raise UnreadableImageError(f"it differs in size from another mask of {photo}")
            if is_shaded(mask):
                raise UnreadableImageError("it is among the masks, but is shaded like a photograph")
            pieces = islice(regions(marked(mask, background)), _MOST_REGIONS + 1)
            own = [_Region(name, code, masked(DEFECT, *piece)) for code, piece in pieces]
            if len(own) > _MOST_REGIONS:
                raise UnreadableImageError(f"it has more than the limit of {_MOST_REGIONS} separate regions")
            found[photo] += own
        except UnreadableImageError as error:
            problems.append(Problem(BROKEN_LABEL, name, str(error), "Correct the mask, or remove it and its image."))
    return dict(found), sizes, problems


def could_be_classes(folders: set[str]) -> bool:
    """Say whether there are several folders, and none is named like a camera, a batch, a date or a split."""
    return len(folders) > 1 and not any(is_occasion(name) or is_container(name) for name in folders)


def _classes_among(folders: Mapping[str, str], found: Mapping[str, list[_Region]]) -> Mapping[str, str]:
    """Return the folders if they are classes. Batches and cameras, which mix good and defective parts, are not."""
    names = set(folders.values())
    if any(sounds_good(name) or sounds_defective(name) for name in names):
        return folders
    if len(names) == len(folders):  # a folder for each picture
        return {}
    # A folder in which every mask is empty is the good class, whatever it is called.
    others = {folder for image, folder in folders.items() if found.get(image) != []}
    folders = {image: folder if folder in others else GOOD for image, folder in folders.items()}
    is_marked = [bool(found.get(image)) for image, folder in folders.items() if folder != GOOD]
    return folders if could_be_classes(names) and sum(is_marked) >= (1 - 2 * _FEW) * len(is_marked) else {}


def _value_names(codes: set[int], listed: str) -> dict[int, str]:
    """Name each mask value from a list of classes, in which CVAT also gives colours, or else by the value itself."""
    lines = [line.strip() for line in listed.splitlines() if line.strip() and not line.startswith(("#", "__ignore__"))]
    names = [line.partition(":")[0] for line in lines]
    if names and not ("background" in names[0].lower() or sounds_good(names[0])):
        names.insert(0, "background")
    known = dict(enumerate(names))
    for match in filter(None, map(_COLOURED_NAME.fullmatch, lines)):
        red, green, blue = (int(value[:3]) for value in match.groups()[1:])
        known[red if red == green == blue else COLOUR | red << 16 | green << 8 | blue] = match[1]
    if codes <= set(known):
        return {code: known[code] for code in codes}
    if len(codes) == 1 or codes == {1, 255}:
        return dict.fromkeys(codes, names[1] if len(names) == 2 else DEFECT)
    if names and max(codes) < 255:
        raise BrokenFileError(f"it names no class for the masks' value {min(codes - set(known))}")
    return {code: f"#{code - COLOUR:06x}" if code >= COLOUR else str(code) for code in codes}


def write(dataset: Dataset) -> Iterator[tuple[str, str | bytes]]:
    """Yield the path and the content of a PNG file of class numbers for each image, and of the list of classes."""
    for sample in dataset.samples:
        yield (
            label_path(sample.name, "masks", ".png"),
            bytes(cv2.imencode(".png", class_map(sample, dataset.classes))[1]),
        )
    yield "classes.txt", "".join(f"{name}\n" for name in ("background", *dataset.classes))
