"""When each frame was taken, by the camera's own clock."""

import io
import math
import mmap
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from blemish.core.arrays import Floats
from blemish.core.errors import UnreadableImageError
from blemish.core.images import read_bytes
from blemish.core.threads import map_ahead
from blemish.data.capture_times import capture_time

_MP4_EPOCH, _MATROSKA_EPOCH = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (1904, 2001))
_EARLIEST = _MATROSKA_EPOCH + 1
"""Earlier dates come from a field that was left empty, or a clock that was never set."""
_MATROSKA_DATE = re.compile(rb"\A\x1a\x45\xdf\xa3.{0,8192}?\x44\x61\x88(.{8})", re.DOTALL)


class Clock(NamedTuple):
    """The times of a survey's frames. A time without a zone is read as UTC."""

    start: float | None
    """The first frame's time in seconds since 1970, or None if the files do not say."""
    seconds: Floats
    """(frames,): the time since the first frame, or NaN for a photo without one."""
    source: str
    """Where the start comes from, in words."""
    has_zone: bool


def video_clock(path: Path, seconds: Floats) -> Clock:
    """Return the clock of a video, which starts at the container's creation time, or else at the time in its name."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        match = _MATROSKA_DATE.match(data[:8300])
        created = _MATROSKA_EPOCH + int.from_bytes(match[1], signed=True) / 1e9 if match else _mp4_creation(data)
    if _EARLIEST < created < 2**32:
        return Clock(created, seconds, "the video's creation time", True)
    return Clock(capture_time(b"", path.name), seconds, "the time in the video's name", False)


def _mp4_creation(data: mmap.mmap) -> float:
    """Return the time in an MP4 or QuickTime file's movie header, or 0. OpenCV does not report it."""
    at = 0
    while at + 20 <= len(data):
        length, name = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        if name == b"mvhd":
            return _MP4_EPOCH + int.from_bytes(data[at + 12 : at + (20 if data[at + 8] else 16)])
        if (length := int.from_bytes(data[at + 8 : at + 16]) if length == 1 else length) < 8:
            break
        at += 8 if name == b"moov" else length
    return 0


def photo_clock(paths: Sequence[str]) -> Clock:
    """Return the clock of photos, from their EXIF data or their names."""
    stamps, zoned = np.array(list(map_ahead(_photo_time, paths))).T
    if not len(known := np.flatnonzero(~np.isnan(stamps))):
        return Clock(None, stamps, "the photos' times", False)
    # Most cameras write whole seconds, so photos that share one are spread over it.
    _, firsts, seconds, counts = np.unique(stamps[known], return_index=True, return_inverse=True, return_counts=True)
    if not (stamps[known] % 1).any():
        stamps[known] += ((np.arange(len(known)) - firsts[seconds]) / counts[seconds]).clip(0, 1)
    start = float(stamps[known[0]])
    return Clock(start, stamps - start, "the photos' times", bool(zoned[known].all()))


def _photo_time(path: str) -> tuple[float, bool]:
    """Return a photo's time or NaN, and whether it states its zone."""
    try:
        content = read_bytes(path)
        tags = Image.Image.getexif(Image.open(io.BytesIO(content))).get_ifd(ExifTags.IFD.Exif)
    except (UnreadableImageError, OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return math.nan, False
    zone = re.match(r"([-+])(\d\d):?(\d\d)", str(tags.get(ExifTags.Base.OffsetTimeOriginal, "")))
    if zone and (local := capture_time(content, "")):  # the zone is that of the EXIF time, not of one in the name
        return local - int(f"{zone[1]}1") * (3600 * int(zone[2]) + 60 * int(zone[3])), True
    return capture_time(content, Path(path).name) or math.nan, False


def parse_time(text: str) -> float:
    """Return an ISO 8601 date and time in seconds since 1970, as UTC if it has no zone. Raise `ValueError` if bad."""
    moment = datetime.fromisoformat(text.strip())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def format_time(seconds: float) -> str:
    """Format seconds since 1970 as in `2024-05-01 09:30:00`, in UTC."""
    return str(np.datetime64(round(seconds), "s")).replace("T", " ")
