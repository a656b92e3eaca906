"""Opening an image file within the limits on its size, and reading its header without decoding it."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import cv2
from PIL import ExifTags, Image, UnidentifiedImageError

from blemish.core.arrays import Size
from blemish.core.errors import UnreadableImageError

MAX_PIXELS = 170_000_000
MAX_PAGES = 1000
MAX_FILE_BYTES = 2**30
FORMAT_NAMES = "JPEG, PNG, BMP, PPM, TIFF, WebP, AVIF, GIF or JPEG 2000"

# Naming the formats keeps Pillow from handing a file to an outside program, as it does with PostScript.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "GIF", "JPEG2000")
_PREVIEW_OR_MASK = 0b101  # bits of TIFF's NewSubfileType
_RAW_SIGNS = (ExifTags.Base.DNGVersion, ExifTags.Base.SubIFDs)
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, cv2.error)
"""What decoders raise for a bad file."""

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit


@dataclass(frozen=True, slots=True)
class Header:
    """What an image file says of itself before it is decoded."""

    size: Size
    """The size once the image is turned upright."""
    orientation: int
    """The EXIF code, 1 to 8."""
    deep: bool
    """Whether it has more than 8 bits a channel."""
    pages: int = 1
    """The number of pages in a TIFF, or frames in an animation. The other fields describe the first."""


def read_header(data: bytes) -> Header:
    """Read the header from an image file's content. Raise `UnreadableImageError` if it is damaged or past a limit."""
    with as_unreadable():
        image = open_image(data)
        pages = page_numbers(image)
        image.seek(pages[0])
        orientation = orientation_of(image)
        is_turned = orientation >= 5 and image.format != "TIFF"  # Pillow gives a TIFF's size upright
        return Header(image.size[::-1] if is_turned else image.size, orientation, is_deep(image), len(pages))


def has_image_header(path: str) -> bool:
    """Say whether a file begins as one of the formats that can be decoded, whatever its name."""
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except _DAMAGE:
        return False


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """Read a whole file. Raise `UnreadableImageError` if that fails, or if it is larger than the limit."""
    with as_unreadable():
        # Every call to the system gives up the interpreter lock and must queue for it again, so these are few.
        file = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            if (size := os.fstat(file).st_size) > MAX_FILE_BYTES:
                raise UnreadableImageError(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
            content = os.read(file, size)
            while len(content) < size and (more := os.read(file, size - len(content))):
                content += more
            return content
        finally:
            os.close(file)


@contextmanager
def as_unreadable() -> Iterator[None]:
    """Turn the errors that decoders raise for a bad file into `UnreadableImageError`."""
    try:
        yield
    except UnidentifiedImageError as error:
        raise UnreadableImageError(f"not a {FORMAT_NAMES} image; save it as one of those") from error
    except Image.DecompressionBombError as error:
        raise too_many_pixels() from error
    except _DAMAGE as error:
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error)) from error


def too_many_pixels() -> UnreadableImageError:
    """Return the error for an image that is past `MAX_PIXELS`."""
    return UnreadableImageError(f"the image has more than the limit of {MAX_PIXELS:,} pixels")


def open_image(data: bytes) -> Image.Image:
    """Open a file's content with Pillow, without decoding it. Refuse unknown formats and too many pixels."""
    if not data:
        raise UnreadableImageError("the file is empty")
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise too_many_pixels()
    return image


def orientation_of(image: Image.Image) -> int:
    """Return the EXIF orientation code, 1 to 8, of an open image's current page."""
    # The base method reads what the header holds; PNG's own would decode the whole image to look further.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def is_deep(image: Image.Image) -> bool:
    """Say whether an open image's current page has more than 8 bits a channel."""
    tiles = getattr(image, "tile", ())[:1]  # a TIFF may have thousands, all of one depth
    deep = image.mode.startswith("I") or any(";16" in str(tile.args) for tile in tiles)
    deep = deep or any(tile.codec_name == "ppm" and tile.args[-1] > 255 for tile in tiles)
    return deep and image.format != "BMP"


def page_numbers(image: Image.Image) -> list[int]:
    """Return the frames that hold pictures of their own, within the limits on pages and on their pixels together."""
    if image.format == "MPO" or not getattr(image, "is_animated", image.format == "TIFF"):
        # A JPEG's further pictures are previews, depth maps and gain maps. In a raw file, the first is a preview.
        _refuse_raw(image)
        return [0]
    numbers, pixels = [], 0
    for number in count():
        try:
            image.seek(number)
        except EOFError:
            break
        _refuse_raw(image)
        if (pixels := pixels + image.width * image.height) > MAX_PIXELS:
            raise too_many_pixels()
        if number >= MAX_PAGES:
            raise UnreadableImageError(f"the image has more than the limit of {MAX_PAGES:,} pages")
        if not getattr(image, "tag_v2", {}).get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK:
            numbers.append(number)
    if getattr(image, "n_frames", number) != number:
        raise UnreadableImageError("the image is truncated or damaged")
    return numbers or [0]


def _refuse_raw(image: Image.Image) -> None:
    tags = getattr(image, "tag_v2", {})
    if tags.get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK and any(tag in tags for tag in _RAW_SIGNS):
        raise UnreadableImageError("a camera's raw file shows only a preview; save it as TIFF or PNG")
