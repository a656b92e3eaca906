"""Reading an uncompressed BMP, TIFF or PPM file's values where they lie. Pillow would copy them several times."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

_LAYOUTS = {
    "L": ("u1", 1, None),
    "I;16": ("<u2", 1, None),
    "I;16B": (">u2", 1, None),
    "RGB": ("u1", 3, None),
    "BGR": ("u1", 3, cv2.COLOR_BGR2RGB),
    "BGRA": ("u1", 4, cv2.COLOR_BGRA2RGB),
    "BGRX": ("u1", 4, cv2.COLOR_BGRA2RGB),
}
"""By Pillow's name for a layout: the type of a value, the number in a pixel, and OpenCV's conversion to RGB."""


def stored_values(image: Image.Image, data: bytes) -> NDArray[Any] | None:
    """Return the current page of an image that was opened from `data`, as (H, W) or (H, W, 3) RGB values.

    Return None, to leave it to Pillow, unless all of its rows lie one after another in a usual layout.
    """
    strips, (width, height) = getattr(image, "tile", ()), image.size
    if not strips or strips[0].codec_name != "raw":
        return None
    _, _, start, arguments = strips[0]
    layout, stride, direction = (arguments, 0, 1) if isinstance(arguments, str) else arguments
    if layout not in _LAYOUTS or not (layout == image.mode or layout.startswith("BGR")):
        return None
    kind, channels, conversion = _LAYOUTS[layout]
    value_bytes = np.dtype(kind).itemsize
    stride, row = stride or width * channels * value_bytes, 0
    for _, extents, offset, own_arguments in strips:
        left, top, right, bottom = extents or (0, 0, width, height)
        if (left, top, right, offset, own_arguments) != (0, row, width, start + row * stride, arguments):
            return None
        row = bottom
    if row != height or start + height * stride > len(data):
        return None
    values = np.ndarray((height, width, channels), kind, data, start, (stride, channels * value_bytes, value_bytes))
    if conversion is not None:
        converted = cv2.cvtColor(values, conversion)
        return converted if direction > 0 else cv2.flip(converted, 0, converted)
    return (values[..., 0] if channels == 1 else values)[::direction]
