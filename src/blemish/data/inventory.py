"""The files of a data set folder. Label files can name images only from this list, so no path leads outside it."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import unquote

from blemish.core.files import is_image_name, walk
from blemish.data.dataset import Split
from blemish.data.documents import BrokenFileError

_CONTENTS = r"(?:\d{4}|set|data|images?|imgs?|labs?|labels?|masks?|gt|annot(?:ations?)?)"
_SPLIT_NAME = re.compile(
    rf"(?:{_CONTENTS}[_ -])?(?:(train(?:ing)?)|(val(?:id|idation)?)|(test(?:ing)?))(?:[_ -]?{_CONTENTS})?"
)
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(-|__)")
_RUN_FILES = ("config.toml", "split.csv")


def split_named(word: str) -> Split | None:
    """Return the split that a word such as `valid` or `train2017` names, if any."""
    match = _SPLIT_NAME.fullmatch(word.strip().casefold())
    return None if match is None else "train" if match[1] else "val" if match[2] else "test"


def split_of(name: str) -> Split | None:
    """Return the split that a file's folders put it in, if any."""
    return next(filter(None, map(split_named, name.split("/")[:-1])), None)


def split_in_file_name(name: str) -> Split | None:
    """Return the split that a file's own name gives, such as `val` for `instances_val2017.json`."""
    return next(filter(None, map(split_named, re.split(r"[\W_]+", stem(name)))), None)


def stem(name: str) -> str:
    """Return a file's name without its folders and its suffix."""
    return posixpath.splitext(posixpath.basename(name))[0]


def closeness(first: str, second: str) -> tuple[int, int]:
    """Return a sort key that is larger for two files whose folders share more names, and then differ in fewer."""
    a, b = set(first.split("/")[:-1]), set(second.split("/")[:-1])
    return len(a & b), -len(a ^ b)


def _key(name: str) -> str:
    """Normalise a name for lookup, undoing the URL escapes that Label Studio writes."""
    return unicodedata.normalize("NFC", unquote(name, errors="surrogateescape")).casefold()


def _without_prefixes(key: str) -> Iterator[str]:
    """Yield a name with each leading hash removed in turn. Label Studio adds one on upload and one on export."""
    while prefix := _UPLOAD_PREFIX.match(key):
        yield (key := key[prefix.end() :])


class Inventory:
    """An index of the files under `root`. `names` lists them all and `images` the images, by relative path."""

    def __init__(self, root: Path) -> None:
        self.root = root
        start = len(os.path.join(root, ""))  # noqa: PTH118
        names = [path[start:].replace(os.sep, "/") for path in walk(str(root))]
        present = set(names)
        # A run kept inside the data folder does not belong to the data.
        folders = [name.removesuffix(_RUN_FILES[0]) for name in names if name.endswith(f"/{_RUN_FILES[0]}")]
        runs = tuple(folder for folder in folders if folder + _RUN_FILES[1] in present)
        self.names = [name for name in names if not name.startswith(runs)]
        self._index([name for name in self.names if is_image_name(name)])

    def set_aside(self, masks: Collection[str]) -> None:
        """Remove masks from `images`, so that no label can refer to one."""
        if masks:
            self._index([name for name in self.images if name not in masks])

    def _index(self, images: list[str]) -> None:
        self.images = images
        self._exact = set(images)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_place: dict[str, list[str]] = defaultdict(list)
        self._by_alias: dict[str, list[str]] = defaultdict(list)
        for name in images:
            key = _key(stem(name))
            self._by_stem[key].append(name)
            self._by_place[_key(posixpath.splitext(name)[0])].append(name)
            uploaded = re.sub(r"[^-\w.]", "", key.replace(" ", "_"))  # as Label Studio's server stores it
            for alias in {uploaded, *_without_prefixes(key)} - {key}:
                self._by_alias[alias].append(name)

    def with_stem(self, written: str) -> list[str]:
        """Return the images whose name without its suffix is `written`, allowing for a hashed prefix on either."""
        key = _key(written)
        matches = (self._by_stem.get(form) or self._by_alias.get(form) for form in (key, *_without_prefixes(key)))
        found = next(filter(None, matches), [])
        # Two prefixes that differ may be dates, and then the names are of two pictures.
        if key not in self._by_stem and key[:8].isdigit():
            return [name for name in found if not stem(name)[:8].isdigit() or key in _key(stem(name))]
        return found

    def ending(self, *suffixes: str) -> list[str]:
        """Return the files that have one of these lower-case suffixes, in any letter case."""
        return [name for name in self.names if name.lower().endswith(suffixes)]

    def has_namesake(self, label_file: str) -> bool:
        """Say whether any image has the same stem as the label file."""
        return bool(self.with_stem(stem(label_file)))

    def namesake(self, label_file: str) -> str | None:
        """Return the image that has the same stem as the label file, or the nearest if there are several."""
        return self._choose(stem(label_file), label_file)

    def image_at(self, written: str, label_file: str) -> str | None:
        """Return the image that a path in a label file refers to, or None if it is missing.

        The path may come from another system or folder, and may lack its suffix. Raise `BrokenFileError` if it fits
        two images equally well.
        """
        path = written.strip().replace("\\", "/")
        for name in (posixpath.normpath(posixpath.join(posixpath.dirname(label_file), path)), posixpath.normpath(path)):
            if name in self._exact:
                return name
        return self._choose(path, label_file)

    def _choose(self, path: str, label_file: str) -> str | None:
        file_name = posixpath.basename(path)
        wanted = stem(file_name) if is_image_name(file_name) and not self.with_stem(file_name) else file_name
        beside = posixpath.join(posixpath.dirname(label_file), wanted)
        candidates = ("/" not in path and self._by_place.get(_key(beside))) or self.with_stem(wanted)
        if split := split_of(label_file):
            candidates = [name for name in candidates if split_of(name) in (None, split)]
        if len(candidates) <= 1:
            return next(iter(candidates), None)
        written_segments = _key(path).split("/")[::-1]

        def fit(name: str) -> tuple[object, ...]:
            segments = _key(name).split("/")[::-1]
            shared_folders = len(os.path.commonprefix([segments[1:], written_segments[1:]]))  # noqa: RUF071
            in_named_split = split_of(name) is not None and split_of(name) == split_in_file_name(label_file)
            return (
                shared_folders,
                in_named_split,
                "mask" not in posixpath.dirname(name).lower(),
                closeness(name, label_file),
                segments[0] == written_segments[0],
            )

        ranked = sorted(candidates, key=fit, reverse=True)
        if fit(ranked[0]) == fit(ranked[1]):
            raise BrokenFileError(f"{path!r} could be {ranked[0]} or {ranked[1]}")
        return ranked[0]
