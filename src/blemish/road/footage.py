"""Read a survey's frames from a folder or a video."""

import hashlib
import io
import math
import sys
from collections.abc import Container, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Protocol

from PIL import ExifTags, Image

from blemish.core.errors import BlemishError
from blemish.core.files import find_images, spelled
from blemish.inference.executors import Source
from blemish.inference.video import VIDEO_SUFFIXES, Video, is_video

Place = tuple[float, float]
"""Longitude and latitude in degrees."""


class Footage(Protocol):
    """A folder of frames or a video. Frames are numbered from 0, counting only those that `every` selects."""

    total: int
    """The number of frames. For a video it is an estimate from the header."""
    names: Sequence[str]
    """The names of a folder's frames. Empty for a video."""
    digest: str | None
    """A video file's SHA-256 digest. None for a folder, whose frames each have their own checksum."""

    def frames(self, start: int) -> Iterator[tuple[str, Source]]:
        """Yield each frame's name and source from number `start` on. A lost frame's source is an error."""
        ...

    def frames_at(self, numbers: Sequence[int]) -> Iterator[tuple[int, tuple[str, Source]]]:
        """Yield (number, (name, source)) for each of `numbers`, which must be in rising order."""
        ...


def open_footage(path: Path, every: int) -> Footage:
    """Open a folder or a video, selecting every `every`th frame. Raise `BlemishError` if it has no frames."""
    if path.is_dir():
        return _Folder(path, every)
    if not path.is_file():
        raise BlemishError(f"{path} does not exist. Give a folder of frames or a video.")
    if not is_video(path):
        raise BlemishError(f"{path} is not a video. Give a folder of frames, or one of: {' '.join(VIDEO_SUFFIXES)}.")
    return _Video(path, every)


class _Folder:
    """The images under a folder in natural order, each named by its relative path."""

    digest: str | None = None

    def __init__(self, folder: Path, every: int) -> None:
        self._paths = list(islice(find_images([folder]), 0, None, every))
        self.names: Sequence[str] = [spelled(Path(path).relative_to(folder).as_posix()) for path in self._paths]
        self.total = len(self._paths)
        if not self._paths:
            raise BlemishError(f"No images were found in {folder}. Give JPEG, PNG, BMP, TIFF or WebP frames.")

    def frames(self, start: int) -> Iterator[tuple[str, Source]]:
        return islice(zip(self.names, self._paths, strict=True), start, None)

    def frames_at(self, numbers: Sequence[int]) -> Iterator[tuple[int, tuple[str, Source]]]:
        return ((number, (self.names[number], self._paths[number])) for number in numbers)


class _Video:
    """The frames of a video, each named by its number in the file, from 0."""

    names: Sequence[str] = ()

    def __init__(self, path: Path, every: int) -> None:
        self._video, self._every = Video(path), every
        self.total = max(1, math.ceil(self._video.header_count / every))
        with path.open("rb") as file:
            self.digest: str | None = hashlib.file_digest(file, "sha256").hexdigest()

    def frames(self, start: int) -> Iterator[tuple[str, Source]]:
        return self._decoded(range(start * self._every, sys.maxsize, self._every))

    def frames_at(self, numbers: Sequence[int]) -> Iterator[tuple[int, tuple[str, Source]]]:
        return zip(numbers, self._decoded({number * self._every for number in numbers}), strict=False)

    def _decoded(self, wanted: Container[int]) -> Iterator[tuple[str, Source]]:
        return ((str(number), frame) for number, frame in self._video.frames(wanted, self._every))


def place_in_exif(content: bytes) -> Place | None:
    """Return the (longitude, latitude) in a readable image file's EXIF data, or None if it has no valid fix."""
    try:
        gps = Image.Image.getexif(Image.open(io.BytesIO(content))).get_ifd(ExifTags.IFD.GPSInfo)
        longitude, latitude = (
            sum(float(value) / 60**power for power, value in enumerate(gps[tag]))
            * (-1 if gps.get(side) == negative else 1)
            for tag, side, negative in (
                (ExifTags.GPS.GPSLongitude, ExifTags.GPS.GPSLongitudeRef, "W"),
                (ExifTags.GPS.GPSLatitude, ExifTags.GPS.GPSLatitudeRef, "S"),
            )
        )
    except (KeyError, TypeError, ValueError, ZeroDivisionError, OSError, SyntaxError):
        return None
    return (longitude, latitude) if is_on_earth(longitude, latitude) and (longitude or latitude) else None


def is_on_earth(longitude: float, latitude: float) -> bool:
    """Return whether both coordinates, in degrees, are within their ranges."""
    return abs(longitude) <= 180 and abs(latitude) <= 90
