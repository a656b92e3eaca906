"""Reading an image upright as 8-bit RGB, and resizing it. Training and prediction both use these functions."""

import os
from dataclasses import dataclass
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from blemish.core.arrays import Pixels, Size, Window
from blemish.core.decoding import ImageSource, Sizer, decode
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.image_files import (
    FORMAT_NAMES,
    MAX_PAGES,
    MAX_PIXELS,
    as_unreadable,
    read_bytes,
    read_header,
    too_many_pixels,
)

__all__ = [
    "BIT_DEPTHS",
    "FORMAT_NAMES",
    "MAX_PAGES",
    "MAX_PIXELS",
    "ImageSource",
    "Picture",
    "Sizer",
    "as_source",
    "cut_out",
    "fit_within",
    "read_bytes",
    "read_header",
    "read_image",
    "read_pages",
    "resize",
    "used_bits",
]

BIT_DEPTHS = (8, 10, 12, 14, 16)


@dataclass(frozen=True, slots=True)
class Picture:
    """A decoded image, which may have been cropped or resized."""

    pixels: Pixels
    size: Size
    """The size of the upright original, which can differ from that of `pixels`."""


def as_source(image: object, bgr: bool) -> ImageSource:
    """Return the image as the decoder takes it. With `bgr`, an array's colours are in OpenCV's order."""
    if isinstance(image, np.ndarray):
        return image[..., 2::-1] if bgr and image.ndim == 3 and image.shape[2] in (3, 4) else image
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    if isinstance(image, str | os.PathLike | bytes | Image.Image | UnreadableImageError):
        return image
    given = "None, which is what OpenCV returns when it cannot read" if image is None else f"a {type(image).__name__}"
    raise BlemishError(f"The image is {given}. Give a path, a file's bytes, a PIL image or a NumPy array.")


def read_image(
    source: ImageSource,
    size: Size | Sizer | None = None,
    bit_depth: int | None = None,
    grey: bool = False,
    window: Window | None = None,
    page: int = 1,
) -> Picture:
    """Decode one page of an image, cut out `window` and stretch it to `size`.

    `bit_depth` says how many bits of a 16-bit file are used. With `grey`, the pixels have no colour axis.
    """
    return _read(source, size, bit_depth, grey, window, slice(page - 1, page))[0]


def read_pages(
    source: ImageSource, size: Size | Sizer | None = None, bit_depth: int | None = None, window: Window | None = None
) -> list[Picture]:
    """Decode every page of a TIFF, or frame of an animation, as `read_image` does one. Other images have one page."""
    return _read(source, size, bit_depth, False, window, slice(None))


def _read(
    source: ImageSource,
    size: Size | Sizer | None,
    bit_depth: int | None,
    grey: bool,
    window: Window | None,
    pages: slice,
) -> list[Picture]:
    sizer = size if callable(size) else lambda _original: size
    pictures, held = [], 0
    with as_unreadable():
        for values, original in decode(source, None if window else sizer, grey, pages):
            pixels = _eight_bit(values if window is None else cut_out(values, window), bit_depth)
            if wanted := sizer(original):
                if (held := held + wanted[0] * wanted[1]) > MAX_PIXELS:
                    raise too_many_pixels()
                pixels = resize(pixels, wanted)
            if grey != (pixels.ndim == 2):
                pixels = cast(Pixels, cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if grey else cv2.COLOR_GRAY2RGB))
            pictures.append(Picture(np.ascontiguousarray(pixels), original))
    return pictures


def cut_out(values: NDArray[Any], window: Window) -> NDArray[Any]:
    """Return a view of the window in (H, W, ...) values. Raise `UnreadableImageError` if the image is too small."""
    if window[2] > values.shape[1] or window[3] > values.shape[0]:
        raise UnreadableImageError(f"at {values.shape[1]}x{values.shape[0]} it does not hold the region {list(window)}")
    return values[window[1] : window[3], window[0] : window[2]]


def used_bits(source: ImageSource) -> int:
    """Return the smallest of `BIT_DEPTHS` that holds the image's brightest value."""
    with as_unreadable():
        brightest = max(int(values.max()) for values, _ in decode(source, None, False, slice(None)))
    return next(depth for depth in BIT_DEPTHS if brightest < 2**depth)


def resize(pixels: Pixels, size: Size) -> Pixels:
    """Resize bilinearly, at most halving a side in each step, so that no pixel, and no thin crack, is skipped."""
    while (current := (pixels.shape[1], pixels.shape[0])) != size:
        step = (max(size[0], (current[0] + 1) // 2), max(size[1], (current[1] + 1) // 2))
        pixels = cast(Pixels, cv2.resize(pixels, step, interpolation=cv2.INTER_LINEAR))
    return pixels


def fit_within(size: Size, longest: int) -> Size:
    """Shrink a size, keeping its shape, until neither side exceeds `longest`."""
    scale = min(1.0, longest / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _eight_bit(values: NDArray[Any], bit_depth: int | None) -> Pixels:
    """Scale integer values of `bit_depth` bits to 8 bits. Refuse those whose scale is not known."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind != "u" and (values.dtype.kind != "i" or values.min() < 0):
        raise UnreadableImageError("floating-point and signed pixels have no known scale; save as 8 or 16 bits")
    brightest = int(values.max())
    if bit_depth is None and brightest < 2**14:
        raise UnreadableImageError(
            f"a 16-bit image whose brightest value is {brightest} may be dark or use fewer bits; give --bit-depth"
        )
    white = 2 ** (bit_depth or 16) - 1
    if brightest > white:
        raise UnreadableImageError(f"the value {brightest} does not fit {bit_depth or 16} bits; give --bit-depth")
    return cast(Pixels, cv2.convertScaleAbs(values.astype(np.uint16, copy=False), alpha=255 / white))
