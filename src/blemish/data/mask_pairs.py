"""Telling a folder's masks from its photographs, and finding the photograph that each belongs to."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from blemish.core.arrays import evenly_spaced
from blemish.core.errors import UnreadableImageError
from blemish.data.classes import sounds_good
from blemish.data.dataset import class_key
from blemish.data.formats.folders import is_container
from blemish.data.inventory import Inventory, closeness, split_of, stem
from blemish.data.masks import looks_drawn, read_mask

_MASK_WORD = re.compile(
    r"masks?|gts?|lab|labels?|segs?|segm|ann|annos?|annot|annotations?|truth|targets?|ground ?th?ruths?|segmentation\w*"
)
_ONLY_FOR_MASKS = {"masks", "ground_truth"}
_SURE_NAME = re.compile(r"((train|val|test) )?(masks?|gt|ground ?th?ruths?)( images)?")
_LAST_WORD = re.compile(r"[\W_]+([^\W\d_]+)[\W_]?\d*$")
_SAMPLED = 7


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", class_key(text))


def _says_mask(text: str) -> bool:
    return any(map(_MASK_WORD.fullmatch, _words(text)))


def own_folders(mask: str) -> list[str]:
    """Return a mask's folders, without those that say only that they hold masks or a split."""
    return [name for name in mask.split("/")[:-1] if not _says_mask(name) and not is_container(name)]


def find_masks(files: Inventory) -> dict[str, str | None]:
    """Return each mask with its photograph, or with None if it has none.

    Files are judged in batches of one folder, file type and name ending. A batch is masks if it looks drawn, and
    either pairs with pictures that do not or is called masks.
    """

    @cache
    def is_drawn(name: str) -> bool | None:
        try:
            return looks_drawn(read_mask(files.root / name))
        except UnreadableImageError:
            return None

    def are_drawn(names: Sequence[str]) -> bool:
        sample, photographs = evenly_spaced(names, _SAMPLED), 0
        for name in sample:
            photographs += is_drawn(name) is False
            if 3 * photographs > len(sample):
                return False
        return any(map(is_drawn, sample))

    batches: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for name in files.images:
        batches[posixpath.dirname(name), posixpath.splitext(name)[1].lower(), _ending(files, name)].append(name)
    everything = _Photographs(files.images)
    called, drawn = [], []
    for (folder, _, ending), names in batches.items():
        own = set(names)
        is_paired = any(
            other not in own for name in evenly_spaced(names, _SAMPLED) for other in everything.named_like(name)
        )
        # These are never photographs, even if they are too soft or noisy to look drawn.
        is_only_masks = not _ONLY_FOR_MASKS.isdisjoint(folder.lower().split("/")) or (
            is_paired and any(_SURE_NAME.fullmatch(" ".join(_words(text))) for text in (ending, *folder.split("/")))
        )
        if is_only_masks or (_says_mask(f"{folder} {ending}") and are_drawn(names)):
            called.append(names)
        elif is_paired and are_drawn(names):
            drawn.append(names)
    if not called and not drawn:
        return {}
    suspected = {name for names in (*called, *drawn) for name in names}
    if len(suspected) == len(files.images):  # drawings or silhouettes, among which only a name can mark masks
        suspected, drawn = {name for names in called for name in names}, []
    photographs = _Photographs([name for name in files.images if name not in suspected])
    masks = {name: photographs.of(name) for names in called for name in names}
    for names in drawn:
        pairs = {name: photo for name in names if (photo := photographs.of(name))}
        # Blank good parts can share their numbers with the pictures of another class.
        is_good_class = any(
            map(sounds_good, set(names[0].split("/")) - {p for n in pairs.values() for p in n.split("/")})
        )
        if 2 * len(pairs) > len(names) and not is_good_class and not are_drawn(list(pairs.values())):
            masks |= dict.fromkeys(names) | pairs
    return masks if photographs.names else {}


def _ending(files: Inventory, name: str) -> str:
    """Return the word that sets a file's name apart from its photograph's, such as `mask` in `7_mask.png`."""
    if word := next(filter(_MASK_WORD.fullmatch, _words(stem(name))), None):
        return word
    last = _LAST_WORD.search(stem(name))
    return last[1].casefold() if last and files.with_stem(stem(name)[: last.start()]) else ""


class _Photographs:
    """An index of pictures by the words and numbers in their names."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._by_folder: dict[str, list[str]] = defaultdict(list)
        self._nearby: dict[str, _Photographs] = {}
        self._whole: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._but_one: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name in names:
            self._by_folder[posixpath.dirname(name)].append(name)
            words = _words(stem(name))
            self._whole[tuple(words)].append(name)
            for place, word in enumerate(words):
                if not word.isdigit():
                    self._but_one[(*words[:place], "", *words[place + 1 :])].append(name)

    def named_like(self, mask: str) -> list[str]:
        """Return the pictures with the mask's name, or else with one word of that name removed or replaced."""
        words = _words(stem(mask))
        found = [self._whole.get(tuple(words), [])]
        letters = [place for place, word in enumerate(words) if not word.isdigit()]
        marks = [place for place in letters if _MASK_WORD.fullmatch(words[place])]
        for place in marks or [place for place in letters[-1:] if len(words) - place <= 2]:
            before, after = words[:place], words[place + 1 :]
            found.append(self._whole.get((*before, *after), []))
            if len(after) <= 1:  # one of several, as in `7_mask2`
                found.append(self._whole.get(tuple(before), []))
            if marks:
                found.append(self._but_one.get((*before, "", *after), []))
                found.append(self._whole.get(tuple(w for p, w in enumerate(words) if p not in marks), []))
        return next((names for names in found if names not in ([], [mask])), [])

    def of(self, mask: str) -> str | None:
        """Return the picture that a mask belongs to, or None if none or several fit best."""
        split, folders = split_of(mask), set(own_folders(mask))
        if (folder := posixpath.dirname(mask)) not in self._nearby:
            self._nearby[folder] = _Photographs(self._by_folder[folder])
        named = self._nearby[folder].named_like(mask) or self.named_like(mask)
        candidates = [name for name in named if split is None or split_of(name) in (None, split)]

        def fit(name: str) -> tuple[object, ...]:
            above = name.split("/")[:-1]
            could_be_marked = not folders.issubset(above) or not any(map(sounds_good, above))
            return closeness(name, mask)[0], split_of(name) == split is not None, could_be_marked

        ranked = sorted(candidates, key=fit, reverse=True)
        return ranked[0] if ranked and (len(ranked) == 1 or fit(ranked[0]) != fit(ranked[1])) else None
