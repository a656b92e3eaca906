"""Read a camera's file, and tell from its bytes whether it is complete or repeats an earlier picture."""

import hashlib
import io
import os
import stat
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageSequence

from blemish.core.errors import UnreadableImageError
from blemish.core.images import read_bytes, read_header, read_image

Image.init()  # loads the format plugins, which would otherwise hold up the first frame

_JPEG, _PNG, _TIFF = b"\xff\xd8", b"\x89PNG", (b"II", b"MM")
_TAIL_BYTES = 64


class Stamp(NamedTuple):
    """The fields of a file's status that change when it is written, replaced or touched. Times are in nanoseconds."""

    modified: int
    size: int
    inode: int
    changed: int

    def __str__(self) -> str:
        """Return the form that the log stores, which stays the same when the file is renamed."""
        return f"{self.modified:020}-{self.size}"


def stamp_of(path: str) -> Stamp | None:
    """Return a file's stamp, or None if there is no regular file at the path."""
    try:
        status = os.stat(path)  # noqa: PTH116 (making a Path takes longer than the call)
    except OSError:
        return None
    is_file = stat.S_ISREG(status.st_mode)
    return Stamp(status.st_mtime_ns, status.st_size, status.st_ino, status.st_ctime_ns) if is_file else None


@dataclass
class Frame:
    """The content that a watched file had at one moment."""

    path: str
    stamp: Stamp
    seen: float
    """When that content was first seen, by `time.monotonic`."""
    content: bytes = b""
    error: UnreadableImageError | None = None
    """Why the file could not be read from disk."""
    pixels: str | None = None
    """The content's `pixel_digest`, or None if it does not decode."""
    is_written: bool = False
    """The file is known to have been written, and not only touched, so it is a new frame even with the old bytes."""
    crashes: int = 0
    """How often inspecting it has raised an exception."""


def read_frame(path: str, stamp: Stamp, now: float) -> Frame:
    """Read a file into a frame, leaving `pixels` unset. A failure is stored in `error`, not raised."""
    try:
        return Frame(path, stamp, now, read_bytes(path))
    except UnreadableImageError as error:
        return Frame(path, stamp, now, error=error)


def pixel_digest(content: bytes) -> str | None:
    """Return a hash of every page's pixels, without metadata, or None if the file does not decode completely."""
    digest = hashlib.sha256()
    try:
        if content.startswith(_JPEG):  # Pillow would make up the pixels that a damaged one lacks
            digest.update(read_image(content).pixels.data)
        else:
            read_header(content)  # refuses other formats, and too many pixels
            Image.open(io.BytesIO(content)).verify()  # a PNG's checksums and last chunk, which decoding skips
            for page in ImageSequence.Iterator(Image.open(io.BytesIO(content))):
                digest.update(page.tobytes() + bytes(page.getpalette() or ()))
    except Exception:  # Pillow raises many types on a half-written file
        return None
    return digest.hexdigest()[:32]


def may_gain_pages(content: bytes) -> bool:
    """Return whether the file is a TIFF, which is valid after each page and so may be unfinished."""
    return content.startswith(_TIFF)


def ends_blank(content: bytes) -> bool:
    """Return whether the file ends in zeros, as a preallocated one does until it is filled.

    This is False for a JPEG or PNG, which would not decode in that state.
    """
    return not content.startswith((_JPEG, _PNG)) and not any(content[-_TAIL_BYTES:])


def ends_like(content: bytes, previous: bytes) -> bool:
    """Return whether the file has the length and ending of `previous`, as when it is half overwritten."""
    return len(content) == len(previous) and content[-_TAIL_BYTES:] == previous[-_TAIL_BYTES:]


def is_partial_write(content: bytes, previous: bytes, later: bytes) -> bool:
    """Return whether `content` is `later` half written: each byte is the later one, the previous one, or 0."""
    middle, old, new = (
        np.frombuffer(data[: len(content)].ljust(len(content), b"\0"), np.uint8) for data in (content, previous, later)
    )
    return bool(((middle == new) | (middle == old) | (middle == 0)).all())
