"""Read a survey's frames from a folder or a video."""

import copy
import hashlib
import io
import math
import sys
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import ExifTags, Image

from blemish.core.arrays import Ints, evenly_spaced
from blemish.core.errors import BlemishError
from blemish.core.files import find_images, spelled
from blemish.inference.executors import Source
from blemish.inference.video import VIDEO_SUFFIXES, Video, is_video
from blemish.road.clock import Clock, photo_clock, video_clock

Place = tuple[float, float]
"""Longitude and latitude in degrees."""

_SAMPLES = 8
_QUICK_LEAD_IN = 30
_PAIR_SECONDS = 0.06


class Footage(Protocol):
    """A folder of frames or a video. Frames are numbered from 0, counting only those that `every` selects."""

    total: int
    """The number of frames. For a video it is an estimate from the header."""
    names: Sequence[str]
    """The names of a folder's frames. Empty for a video."""
    folder_names: Sequence[str]
    """The same, with those that `only` has left out."""
    digest: str | None
    """A video file's SHA-256 digest. None for a folder, whose frames each have their own checksum."""
    selection: int | None
    """A checksum of the frames that `only` has kept, or None if all are in use."""

    def all_names(self) -> Sequence[str]:
        """Return each frame's name, also for a video."""
        ...

    def clock(self) -> Clock:
        """Return when each frame was taken, by the camera's clock."""
        ...

    def only(self, numbers: Ints) -> "Footage":
        """Return the footage with only these frames, which are numbered anew."""
        ...

    def sample(self) -> list[int]:
        """Return a few frames from all over that are quick to read, each followed by one taken just after it."""
        ...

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
    selection: int | None = None

    def __init__(self, folder: Path, every: int) -> None:
        self._paths = list(islice(find_images([folder]), 0, None, every))
        self.names: Sequence[str] = [spelled(Path(path).relative_to(folder).as_posix()) for path in self._paths]
        self.folder_names: Sequence[str] = self.names
        self.total = len(self._paths)
        if not self._paths:
            raise BlemishError(f"No images were found in {folder}. Give JPEG, PNG, BMP, TIFF or WebP frames.")

    def all_names(self) -> Sequence[str]:
        return self.names

    def clock(self) -> Clock:
        return photo_clock(self._paths)

    def only(self, numbers: Ints) -> Footage:
        kept = copy.copy(self)
        kept._paths, kept.names = ([own[number] for number in numbers] for own in (self._paths, self.names))
        kept.total, kept.selection = len(numbers), _checksum(kept.names)
        return kept

    def sample(self) -> list[int]:
        return _pairs(range(self.total), 1, self.total)

    def frames(self, start: int) -> Iterator[tuple[str, Source]]:
        return islice(zip(self.names, self._paths, strict=True), start, None)

    def frames_at(self, numbers: Sequence[int]) -> Iterator[tuple[int, tuple[str, Source]]]:
        return ((number, (self.names[number], self._paths[number])) for number in numbers)


class _Video:
    """The frames of a video, each named by its number in the file, from 0."""

    names: Sequence[str] = ()
    folder_names: Sequence[str] = ()
    selection: int | None = None

    def __init__(self, path: Path, every: int) -> None:
        self._video, self._every = Video(path), every
        self._kept: list[int] | None = None
        self.total = max(1, math.ceil(self._video.header_count / every))
        with path.open("rb") as file:
            self.digest: str | None = hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def _numbers(self) -> Sequence[int]:
        return self._kept or range(0, len(self._video.times), self._every)

    def all_names(self) -> Sequence[str]:
        return list(map(str, self._numbers))

    def clock(self) -> Clock:
        return video_clock(self._video.path, self._video.times[self._numbers])

    def only(self, numbers: Ints) -> Footage:
        kept = copy.copy(self)
        kept._kept = np.array(self._numbers)[numbers].tolist()
        kept.total, kept.selection = len(numbers), _checksum(kept.all_names())
        return kept

    def sample(self) -> list[int]:
        lead_ins = self._video.lead_ins(np.array(self._numbers))
        quick = np.flatnonzero(lead_ins <= max(_QUICK_LEAD_IN, np.sort(lead_ins)[: 3 * _SAMPLES][-1]))
        apart = 1 if self._kept else max(1, round(_PAIR_SECONDS * self._video.rate / self._every))
        return _pairs(quick.tolist(), apart, len(lead_ins))

    def frames(self, start: int) -> Iterator[tuple[str, Source]]:
        if self._kept:
            decoded = self._video.frames_at(self._kept[start:])
        else:
            decoded = self._video.frames(range(start * self._every, sys.maxsize, self._every), self._every)
        return ((str(number), frame) for number, frame in decoded)

    def frames_at(self, numbers: Sequence[int]) -> Iterator[tuple[int, tuple[str, Source]]]:
        own = {self._kept[number] if self._kept else number * self._every: number for number in numbers}
        return ((own[number], (str(number), frame)) for number, frame in self._video.frames_at(list(own)))


def _pairs(firsts: Sequence[int], apart: int, total: int) -> list[int]:
    return [n for first in evenly_spaced(firsts, _SAMPLES) for n in (first, min(first + apart, total - 1))]


def _checksum(names: Sequence[str]) -> int:
    return zlib.crc32("\n".join(names).encode())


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
