"""Turning what a caller passes to `predict` into named images."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from blemish.core.arrays import Pixels
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.files import find_images
from blemish.core.images import ImageSource, as_source
from blemish.inference.video import Video, is_video

_SINGLE_TYPES = (str, os.PathLike, bytes, bytearray, memoryview, Image.Image)


class Input(NamedTuple):
    """An image file, or a frame of a video, that `blemish predict` gives a row."""

    name: str
    """A file's path. A frame has `#` and its number after that."""
    source: str | Pixels | UnreadableImageError
    picture: str
    """The path that its drawing and its mask are named after."""
    digest: str | None = None
    """For a frame, the digest of its video."""


def each_input(paths: Iterable[str], skipped: list[str] | None = None) -> Iterator[Input]:
    """Yield the images under the paths, and each frame of a video that is itself one of the paths."""
    for path in paths:
        if not is_video(path):
            yield from (Input(image, image, image) for image in find_images([path], skipped))
            continue
        try:
            video, digest = Video(Path(path)), video_digest(path)
        except (BlemishError, OSError):
            yield Input(path, UnreadableImageError("it cannot be read as a video"), path)
            continue
        stem = Path(path).with_suffix("")
        yield from (Input(f"{path}#{n}", frame, f"{stem}-{n:06}.jpg", digest) for n, frame in video.frames())


def count_inputs(paths: Iterable[str]) -> int:
    """Return about how many items `each_input` yields, without decoding the videos."""
    total = 0
    for path in paths:
        with suppress(BlemishError):
            total += Video(Path(path)).header_count if is_video(path) else sum(1 for _ in find_images([path]))
    return max(1, total)


def video_digest(path: str) -> str:
    """Return the digest of a file as a row gives it, without holding the file in memory."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def name_of(image: object) -> str | None:
    """Return an image's path as it was given, or None for one in memory."""
    return os.fspath(image) if isinstance(image, str | os.PathLike) else None


def as_sequence(images: object) -> Iterable[object]:
    """Return several images as they are, and a single one in a list."""
    if isinstance(images, _SINGLE_TYPES) or (isinstance(images, np.ndarray) and images.ndim < 4):
        return [images]
    return images if isinstance(images, Iterable) else [as_source(images, False)]


def are_at_hand(images: Iterable[object]) -> bool:
    """Say whether all the images exist already, so that gathering them takes neither waiting nor copying."""
    is_finite = isinstance(images, Sequence | np.ndarray)
    return is_finite and all(isinstance(image, str | os.PathLike | bytes | np.ndarray) for image in images)


def each_source(images: Iterable[object], bgr: bool, at_hand: bool) -> Iterator[ImageSource]:
    """Yield each image, and those under each folder. An item that is no image becomes an error, and the rest go on."""
    for image in images:
        # A camera loop refills one buffer while its last frame still waits in the queue.
        if not at_hand and isinstance(image, np.ndarray | Image.Image) and not getattr(image, "is_animated", False):
            with suppress(OSError):  # a truncated image fails again in its turn, and gets its row
                image = image.copy()
        try:
            source = as_source(image, bgr)
        except BlemishError as error:
            source = UnreadableImageError(str(error))
        if isinstance(source, str | os.PathLike):
            yield from find_images([source])
        else:
            yield source
