"""Decoding JPEG files with libjpeg-turbo directly, which is quicker than through Pillow or OpenCV, and sees damage."""

from typing import cast

import cv2
import simplejpeg

from blemish.core.arrays import Pixels, Size
from blemish.core.errors import UnreadableImageError

_START, _METADATA = b"\xff\xd8\xff", b"\xff\xe1"
_REDUCTIONS = (8, 4, 2)
"""Other eighths decode more slowly than the whole image."""
_LOST_DATA = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")
"""In libjpeg's warnings. After these it makes up the rest of the picture; its others are about harmless quirks."""


def stored_size(data: bytes) -> tuple[Size, bool] | None:
    """With whether the file is grey. None for all but a usual JPEG."""
    if not data.startswith(_START):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):  # the latter for a rare subsampling
        return None
    return ((width, height), colours == "Gray") if colours in ("Gray", "YCbCr") else None


def has_metadata(data: bytes) -> bool:
    """EXIF and XMP share a marker, which compressed pixels never hold."""
    return _METADATA in data


def decode(data: bytes, size: Size, spare: float, grey: bool) -> Pixels | None:
    """As stored, and up to `spare` times smaller than its `size`. None for a file with a quirk."""
    factor = next((factor for factor in _REDUCTIONS if factor <= spare), 1)
    width, height = (-(-size[0] // factor), -(-size[1] // factor)) if factor > 1 else (0, 0)
    try:
        pixels = simplejpeg.decode_jpeg(data, "GRAY" if grey else "RGB", min_height=height, min_width=width)
    except ValueError as error:
        if any(words in str(error).lower() for words in _LOST_DATA):
            raise UnreadableImageError("the image is truncated or damaged") from error
        return None
    return cast(Pixels, pixels[..., 0] if grey else pixels)


def saved_again(pixels: Pixels, quality: int) -> Pixels:
    return cast(
        Pixels, cv2.imdecode(cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, quality))[1], cv2.IMREAD_COLOR)
    )
