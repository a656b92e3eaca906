"""Decoding JPEG files with libjpeg-turbo, which is quicker than Pillow or OpenCV, and reports damage."""

from typing import cast

import cv2
import simplejpeg

from blemish.core.arrays import Pixels, Size
from blemish.core.errors import UnreadableImageError

_START, _PIXELS = b"\xff\xd8\xff", b"\xff\xda"
_OTHER_SEGMENTS = {bytes((0xFF, code)) for code in (0xC0, 0xC1, 0xC2, 0xC4, 0xDB, 0xDD, 0xE0, *range(0xE2, 0xF0), 0xFE)}
"""The markers of frame headers, tables, comments, and applications' segments other than that of EXIF and XMP."""
_REDUCTIONS = (8, 4, 2)
"""The factors that save time. At other scales, decoding is slower than at full size."""
_LOST_DATA = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")
"""Words in those of libjpeg's warnings after which it makes up the rest of the picture. The others are harmless."""


def stored_size(data: bytes) -> tuple[Size, bool] | None:
    """Return a JPEG's size before any EXIF turn, and whether it is grey. Return None for other or unusual files."""
    if not data.startswith(_START):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):  # the latter for a rare subsampling
        return None
    return ((width, height), colours == "Gray") if colours in ("Gray", "YCbCr") else None


def has_metadata(data: bytes) -> bool:
    """Say whether a JPEG may hold EXIF or XMP data, which share a marker. Only the segments before its pixels count."""
    at = 2
    while (marker := data[at : at + 2]) in _OTHER_SEGMENTS:
        at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    return marker != _PIXELS


def decode(data: bytes, size: Size, spare: float, grey: bool) -> Pixels | None:
    """Decode a JPEG of `size` without turning it, and shrink it by a factor of at most `spare`.

    Return (H, W, 3) pixels, or (H, W) with `grey`, or None if libjpeg warns of something harmless.
    """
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
    """Return (H, W, 3) pixels as they would be after saving them as a JPEG of this quality."""
    return cast(
        Pixels, cv2.imdecode(cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, quality))[1], cv2.IMREAD_COLOR)
    )
