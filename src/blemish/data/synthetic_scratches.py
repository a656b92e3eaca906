"""Generated curved scratches whose true length and width are known, for checking measurements."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from blemish.core.arrays import Flags, Floats, Pixels, Size
from blemish.data.synthetic import surface_with_defects

_FINER = 4
"""A scratch is drawn this many times finer than the image, so that its width need not be whole."""
_MOST_TURN = 2.2
_MARGIN = 4


class Scratch(NamedTuple):
    """An image with one scratch, its mask, and the scratch's size in pixels."""

    pixels: Pixels
    mask: Flags
    length: float
    """From tip to tip."""
    width: float


def coverage(size: Size, length: float, width: float, rng: np.random.Generator) -> Floats:
    """Return how much of each pixel, (height, width), a randomly bent line with round tips covers. It must fit."""
    along = np.linspace(0, 1, 101)
    room = np.array(size) - 2 * (width / 2 + _MARGIN)
    while True:
        turn, wave = rng.uniform(-1, 1, 2) * _MOST_TURN * min(1, length / (8 * width))
        angles = rng.uniform(0, 2 * np.pi) + turn * along[1:] + wave / 4 * np.sin(2 * np.pi * along[1:])
        points = np.vstack(((0, 0), np.column_stack((np.cos(angles), np.sin(angles))).cumsum(0)))
        points *= (length - width) / len(angles)
        if (np.ptp(points, axis=0) <= room).all():
            break
    points += width / 2 + _MARGIN - points.min(0) + rng.random(2) * (room - np.ptp(points, axis=0))
    canvas = np.full((_FINER * size[1], _FINER * size[0]), 255, np.uint8)
    cv2.polylines(canvas, [(_FINER * points).round().astype(np.int32)], False, (0,))
    x, y, across, down = cv2.boundingRect(255 - canvas)
    reach, inside = round(_FINER * (width / 2 + 1)), np.zeros(canvas.shape, np.float32)
    window = np.s_[y - reach : y + down + reach, x - reach : x + across + reach]
    inside[window] = cv2.distanceTransform(canvas[window], cv2.DIST_L2, cv2.DIST_MASK_PRECISE) < _FINER * width / 2
    return np.asarray(cv2.resize(inside, size, interpolation=cv2.INTER_AREA), np.float32)


def scratched(size: Size, length: float, width: float, rng: np.random.Generator) -> Scratch:
    """Return a generated surface with one dark scratch."""
    covered, pixels = coverage(size, length, width, rng), surface_with_defects(size, 0, rng)[0]
    darkened = pixels * (1 - rng.uniform(0.35, 0.7) * covered[..., None])
    return Scratch(darkened.round().astype(np.uint8), covered >= 0.5, length, width)


def write_scratches(
    folder: Path, count: int, size: Size, lengths: tuple[float, float], widths: tuple[float, float], seed: int = 0
) -> None:
    """Write `images` and `masks` for the class `scratch`. Every fourth image shows a good part."""
    rng = np.random.default_rng(seed)
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    (folder / "classes.txt").write_text("scratch\n", "utf-8")
    for number in range(count):
        pixels, mask = surface_with_defects(size, 0, rng)[0], np.zeros(size[::-1], bool)
        if number % 4:
            pixels, mask, _, _ = scratched(size, rng.uniform(*lengths), rng.uniform(*widths), rng)
        Image.fromarray(pixels).save(folder / "images" / f"{number}.jpg", quality=92)
        Image.fromarray(mask).save(folder / "masks" / f"{number}.png")
