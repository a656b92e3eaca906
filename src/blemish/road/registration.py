"""Measure how far the camera moved between two frames, by cross-correlating their texture."""

from functools import lru_cache
from typing import NamedTuple, cast

import cv2
import numpy as np

from blemish.core.arrays import Floats, Pixels, Size
from blemish.core.images import fit_within, resize

_SIDE = 192
_MIN_OVERLAP = 0.08
_MIN_CORRELATION, _MIN_LEAD = 0.2, 1.5
_STANDING_STILL, _CREEPING = 0.85, 0.6
_PEAK = 3


class Texture(NamedTuple):
    """A frame's fine detail, prepared for `shift_between`."""

    spectrum: Floats
    """The Fourier transform of the zero-padded detail, in OpenCV's packed form."""
    small: Size
    """The thumbnail's width and height."""
    size: Size
    """The frame's width and height."""


def thumbnail(pixels: Pixels, size: Size, longest: int = _SIDE) -> Pixels:
    """Shrink (height, width, 3) RGB pixels to a small grey picture with the proportions of the frame's `size`."""
    return resize(cast(Pixels, cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)), fit_within(size, longest))


def texture(small: Pixels, size: Size) -> Texture:
    """Extract the fine detail from the grey thumbnail of a frame of `size`.

    Its contrast is evened out, so that neither shading nor one bright line dominates the match.
    """
    grey = small.astype(np.float32)
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 1.5)
    detail /= np.sqrt(cv2.blur(detail * detail, (7, 7)) + 0.05)
    height, width = small.shape
    padded = np.zeros((cv2.getOptimalDFTSize(2 * height), cv2.getOptimalDFTSize(2 * width)), np.float32)
    padded[:height, :width] = detail / max(float(detail.std()), 1e-3)
    return Texture(cast(Floats, cv2.dft(padded, nonzeroRows=height)), (width, height), size)


def shift_between(before: Texture, after: Texture) -> tuple[float, float] | None:
    """Return the (x, y) of the later frame's corner in the earlier frame's pixels, or None if no match is clear."""
    if before.size != after.size:
        return None
    products = cv2.mulSpectrums(before.spectrum, after.spectrum, 0, conjB=True)
    sums = cast(Floats, np.fft.fftshift(cv2.idft(products, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)))
    counts, weights = _overlaps(sums.shape, before.small)
    centre = (sums.shape[0] // 2, sums.shape[1] // 2)
    if sums[centre] / counts[centre] > _STANDING_STILL:
        return 0.0, 0.0
    significance = sums * weights
    row, column = np.unravel_index(significance.argmax(), significance.shape)
    distance = max(abs(row - centre[0]), abs(column - centre[1]))
    is_creeping = distance <= _PEAK and sums[row, column] >= _CREEPING * counts[row, column]
    if not (is_creeping and distance):
        _blank(significance, *centre)  # dirt on the lens and the vehicle's shadow do not move
        row, column = np.unravel_index(significance.argmax(), significance.shape)
        peak, correlation = significance[row, column], sums[row, column] / max(1, counts[row, column])
        _blank(significance, int(row), int(column))
        if peak <= _MIN_LEAD * max(0, significance.max()) or correlation < _MIN_CORRELATION:
            return (0.0, 0.0) if is_creeping else None
    x = column - centre[1] + _subpixel_offset(sums[row, column - 1 : column + 2])
    y = row - centre[0] + _subpixel_offset(sums[row - 1 : row + 2, column])
    return round(float(x) * before.size[0] / before.small[0], 1), round(float(y) * before.size[1] / before.small[1], 1)


@lru_cache(maxsize=4)
def _overlaps(shape: tuple[int, int], small: Size) -> tuple[Floats, Floats]:
    """Return, for each shift, the number of overlapping pixels and the weight that makes their sum a z-score."""
    rows, columns = ((side - abs(np.arange(n) - n // 2)).clip(0) for n, side in zip(shape, small[::-1], strict=True))
    counts = np.outer(rows, columns).astype(np.float32)
    return counts, (counts >= _MIN_OVERLAP * counts.max()) / np.sqrt(counts + 1)


def _blank(values: Floats, row: int, column: int) -> None:
    """Set the neighbourhood of a peak to zero, in place."""
    values[max(0, row - _PEAK) : row + _PEAK + 1, max(0, column - _PEAK) : column + _PEAK + 1] = 0


def _subpixel_offset(three: Floats) -> float:
    """Return how far from the middle of three values the parabola through them peaks, from -0.5 to 0.5."""
    if len(three) < 3 or (curvature := 2 * three[1] - three[0] - three[2]) <= 0:
        return 0.0
    return float(np.clip((three[2] - three[0]) / (2 * curvature), -0.5, 0.5))
