"""Decoding files, Pillow images and arrays to upright values at their own bit depth."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from blemish.core import jpeg
from blemish.core.arrays import Pixels, Size
from blemish.core.errors import UnreadableImageError
from blemish.core.image_files import (
    MAX_PIXELS,
    is_deep,
    open_image,
    orientation_of,
    page_numbers,
    read_bytes,
    too_many_pixels,
)
from blemish.core.uncompressed import stored_values

ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any] | UnreadableImageError
"""A path, a file's content, a Pillow image or an RGB array. An error stands for a file that could not be fetched."""
Sizer = Callable[[Size], Size | None]
"""A function from an image's original size to the size that is wanted, or to None to keep it."""

_WHITE_IS_ZERO = 0
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
"""By EXIF orientation: 1 swaps left and right, 0 top and bottom, and -1 both."""


def decode(source: ImageSource, sizer: Sizer | None, grey: bool, pages: slice) -> Iterator[tuple[NDArray[Any], Size]]:
    """Yield each page's upright values, (H, W) or (H, W, 3), and its original size.

    A JPEG is decoded at a reduced size where `sizer` allows it, and without colour if `grey` is set.
    """
    if isinstance(source, UnreadableImageError):
        raise source
    if isinstance(source, np.ndarray):
        yield _from_array(source), (source.shape[1], source.shape[0])
    elif isinstance(source, Image.Image):
        yield from _from_pages(source, None, pages)
    else:
        data = source if isinstance(source, bytes) else read_bytes(source)
        if (decoded := _from_jpeg(data, sizer, grey)) is not None:
            yield decoded
        else:
            yield from _from_pages(open_image(data), data, pages)


def _from_pages(image: Image.Image, data: bytes | None, pages: slice) -> Iterator[tuple[NDArray[Any], Size]]:
    shown = image.tell()
    numbers = page_numbers(image) if getattr(image, "is_animated", False) or data else [shown]
    for number in numbers[pages]:
        image.seek(number)
        values = _from_deep_file(image, data) if data and _needs_opencv(image) else _from_pillow(image, data)
        yield values, (values.shape[1], values.shape[0])
    image.seek(shown)


def _needs_opencv(image: Image.Image) -> bool:
    """Say whether Pillow would alter the values: it drops the low bits of 16-bit colour, and stretches a PGM's."""
    return (image.mode in ("RGB", "RGBA") or image.format == "PPM") and is_deep(image)


def _from_deep_file(image: Image.Image, data: bytes) -> NDArray[Any]:
    colours = cv2.IMREAD_COLOR_RGB if len(image.getbands()) > 1 else cv2.IMREAD_GRAYSCALE
    flags, page = colours | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION, image.tell()
    is_read, decoded = cv2.imdecodemulti(np.frombuffer(data, np.uint8), flags, range=(page, page + 1))
    if not is_read:
        raise UnreadableImageError("the image is truncated or damaged")
    # Both libraries turn a TIFF upright as they decode it.
    return decoded[0] if image.format == "TIFF" else _upright(decoded[0], orientation_of(image))


def _from_jpeg(data: bytes, sizer: Sizer | None, grey: bool) -> tuple[Pixels, Size] | None:
    """Decode an ordinary JPEG with libjpeg-turbo. Return None for a file that Pillow must decode."""
    if (stored := jpeg.stored_size(data)) is None:
        return None
    size, is_grey = stored
    if size[0] * size[1] > MAX_PIXELS:
        raise too_many_pixels()
    orientation = orientation_of(open_image(data)) if jpeg.has_metadata(data) else 1
    upright = size[::-1] if orientation >= 5 else size
    wanted = (sizer and sizer(upright)) or upright
    pixels = jpeg.decode(data, size, min(upright[0] / wanted[0], upright[1] / wanted[1]), grey or is_grey)
    return None if pixels is None else (_upright(pixels, orientation), upright)


def _from_pillow(image: Image.Image, data: bytes | None) -> NDArray[Any]:
    orientation = orientation_of(image)
    if not data or orientation > 1 or (values := stored_values(image, data)) is None:
        orientation = 1 if image.format == "TIFF" else orientation
        if image.mode not in ("L", "RGB", "F") and not image.mode.startswith("I"):
            image = image.convert("RGBA").convert("RGB") if image.mode == "P" else image.convert("RGB")
        values = _upright(np.asarray(image), orientation)
    # Pillow inverts such a file of 8 bits, but not one of 16.
    is_deep_tiff = image.format == "TIFF" and image.mode.startswith("I;16")
    is_negative = is_deep_tiff and image.getexif().get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    return ~values if is_negative else values


def _from_array(array: NDArray[Any]) -> NDArray[Any]:
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))):
        raise UnreadableImageError(f"an array must be (height, width) or (height, width, 3), not {array.shape}")
    if array.dtype not in (np.uint8, np.uint16):
        raise UnreadableImageError(f"an array must be uint8 or uint16, not {array.dtype}")
    if array.ndim == 2:
        return array
    if array.shape[2] == 1:
        return array[..., 0]
    # NumPy would copy a view of some channels, or of reversed ones, a value at a time.
    if array.shape[2] == 4:
        return cv2.cvtColor(array, cv2.COLOR_RGBA2RGB)
    return cv2.cvtColor(array[..., ::-1], cv2.COLOR_BGR2RGB) if array.strides[2] < 0 else array


def _upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Flip and turn (H, W, ...) values as their EXIF orientation code says."""
    if orientation == 1:
        return values
    # OpenCV is several times quicker at this than NumPy's copy of a turned view, but knows only one byte order.
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    values = cv2.transpose(values) if orientation >= 5 else values
    return values if orientation == 5 else cv2.flip(values, _FLIP_CODES[orientation])
