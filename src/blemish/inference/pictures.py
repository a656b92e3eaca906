"""Saving images with their results drawn on them."""

from collections.abc import Iterable
from pathlib import Path

from PIL import Image, PngImagePlugin

from blemish.core.arrays import Pixels
from blemish.core.errors import BlemishError
from blemish.core.files import check_replaceable, replacing

_COMMENT = b"Drawn by Blemish"


class PictureFolder:
    """An output folder with a path for each input image's picture, which mirrors the input folders."""

    def __init__(self, folder: Path, inputs: Iterable[str], suffix: str = ".jpg") -> None:
        self.folder, self._suffix = folder, suffix
        given = [Path(path) for path in inputs]
        self._roots = [path for path in given if path.is_dir()]
        self._taken: set[str] = set()
        target = folder.resolve()
        holds_an_input = any(path.resolve().is_relative_to(target) for path in given)
        if holds_an_input or any(target.is_relative_to(root.resolve()) for root in self._roots):
            raise BlemishError(f"{folder} overlaps the input images. Choose a separate folder for the pictures.")

    def place(self, image: str) -> Path:
        """Return the path for an image's picture.

        Call it once for every input, in order, so that files with the same name are numbered alike each time.
        """
        path = Path(image)
        root = next(
            (root for root in self._roots if path.is_relative_to(root) and ".." not in path.relative_to(root).parts),
            None,
        )
        relative = path.relative_to(root) if root else Path(path.name)
        base = str(self.folder / relative.with_suffix(""))
        name, number = base, 1
        while name.casefold() in self._taken:
            number += 1
            name = f"{base}-{number}"
        self._taken.add(name.casefold())
        return Path(name + self._suffix)


def save_picture(image: Image.Image, path: Path) -> None:
    """Save a picture as JPEG. An existing file is replaced only if Blemish drew it."""
    check_replaceable(path, "a picture that Blemish drew", _COMMENT, within=64)
    with replacing(path, durable=False) as partial:
        image.save(partial, quality=90, comment=_COMMENT)


def save_mask(levels: Pixels, path: Path) -> None:
    """Save class numbers or levels of heat, (height, width), as a grey PNG. Only such a file is replaced."""
    check_replaceable(path, "a mask that Blemish wrote", _COMMENT, within=64)
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Comment", _COMMENT)
    with replacing(path, durable=False) as partial:
        Image.fromarray(levels).save(partial, "PNG", pnginfo=notes, compress_level=1)
