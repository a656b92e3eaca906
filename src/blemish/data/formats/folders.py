"""Class folders: `crack/1.jpg`, with folders for splits, cameras or days above or below the classes."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from blemish.data.classes import sounds_good
from blemish.data.dataset import UNCLEAR_FOLDERS, Problem, class_key
from blemish.data.inventory import split_named

_CONTAINER = re.compile(r"(jpeg)?images?|imgs?|photos?|pictures?|data")
_OCCASION = re.compile(
    r"(cam(era)?|kamera|line|station|machine|view|angle|light(ing)?|batch|lot|run|session|shift|day|week|site|plant"
    r"|supplier|set|fold|相机|工位|批次)( ?\d+[a-z]?| [a-z]+|[a-d])?|[a-z]+ (cam(era)?|shift|view|line|side)"
    r"|left|right|top|bottom|front|back|rear|side|morning|afternoon|evening|night|(mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|(19|20)\d\d ?\d\d( ?\d\d)?( .*)?|\d\d? \d\d? (19|20)\d\d"
)


class ClassFolders(NamedTuple):
    """The class that each image's folders give it."""

    by_image: dict[str, str]
    doubt: Problem | None
    """Why the folders may not be one product's classes."""


def is_occasion(folder: str) -> bool:
    """Say whether a folder's name tells where or when its pictures were taken, as `cam2` and `2024-05-01` do."""
    return bool(_OCCASION.fullmatch(re.sub(r"[\W_]+", " ", class_key(folder))))


def is_container(folder: str) -> bool:
    """Say whether a folder's name tells only that it holds pictures, or which split they are in."""
    return bool(split_named(folder) or _CONTAINER.fullmatch(class_key(folder)))


def read(images: Iterable[str]) -> ClassFolders:
    """Take each image's class from the highest level of folders that tells kinds of surface apart."""
    paths = {name: name.split("/")[:-1] for name in images}
    folders = {name: [level for level in levels if not is_container(level)] for name, levels in paths.items()}
    if not any(folders.values()):
        folders = {name: [level for level in levels if not split_named(level)] for name, levels in paths.items()}
    doubt = None
    while folders := {name: levels for name, levels in folders.items() if levels}:
        below: dict[str, set[str]] = defaultdict(set)
        for levels in folders.values():
            below[levels[0]].update(class_key(level) for level in levels[1:] if not is_occasion(level))
        if any(map(sounds_good, below)) or not any(below.values()):
            break
        holds_all = len(below) == 1 and all(len(levels) > 1 for levels in folders.values())
        holds_good = [top for top, inner in below.items() if any(map(sounds_good, inner))]
        are_occasions = all(map(is_occasion, below))
        if not (holds_all or are_occasions):
            names = ", ".join(list(below)[:4]) + ", ..." * (len(below) > 4)
            if holds_good and len(below) > 1:
                message = f"the folders {names} look like separate products, with class folders inside"
                remedy = f"Give one of them, such as {holds_good[0]}, as DATA. To learn them as one, add --format"
                doubt = Problem(UNCLEAR_FOLDERS, "", message, f"{remedy} folders (or masks).")
            elif len(below) > 1 and len(shared := sorted(set.intersection(*below.values()))) > 1:
                message = f"the classes may be the folders {names}, or {', '.join(shared[:4])} inside each"
                remedy = "Give one of the outer folders as DATA, or add --format folders if they are the classes."
                doubt = Problem(UNCLEAR_FOLDERS, "", message, remedy)
            if not holds_good:
                break
        folders = {name: levels[1:] for name, levels in folders.items()}
    return ClassFolders({name: levels[0] for name, levels in folders.items()}, doubt)
