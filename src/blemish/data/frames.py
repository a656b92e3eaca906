"""Comparing two frames of one camera: do they differ by more than noise, exposure and a shift?

Two shots of a resting part leave only sensor noise once they are registered. Two parts that look alike leave their own
texture or a defect, which is stronger than the noise that single pixels show, or is gathered in one place.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple, cast

import cv2
import numpy as np

from blemish.core.arrays import Floats, Pixels, Size

SIDE = 64
"""The side of the grey thumbnails that are compared."""

_MARGIN = 4
"""The largest shift that is looked for, in thumbnail pixels."""
_SMOOTHING = 0.8
_SMOOTHED_NOISE = 0.5
"""The deviation of the smoothed difference between two thumbnails whose noise has a deviation of 1."""
_ROUNDING_NOISE = 0.4
_COMPRESSION_NOISE = 4.0
"""Noise that is always allowed, since JPEG hides it from single pixels and leaves it in the means of blocks."""
_NOISE_SLACK = 1.8
_LARGEST_GAIN = 2.0
_SPOT_DEVIATIONS, _REGION_EXCESS = 5.0, 3.0
_LEAST_SHARED_STRUCTURE = 0.35
_LEAST_ROUGHLY_SHARED = 0.28
"""The same, at the best shift by whole pixels, which can cost a tenth. It spares most look-alikes the slow fitting."""
_LANCZOS_LOBES = 4
_CACHED_FRAMES = 512


class Offset(NamedTuple):
    """How far the scene moved between two frames, in pixels of the images."""

    x: float
    y: float
    is_still: bool
    """Whether the move is too small to be told from none."""


class Frames:
    """The (N, 64, 64) thumbnails of a data set, with each image's size.

    `measure_noise` gives an image's `pixel_noise`. It has to decode the image again, so it is asked only where the
    answer decides.
    """

    def __init__(self, thumbnails: Pixels, sizes: Sequence[Size], measure_noise: Callable[[int], float]) -> None:
        self.thumbnails, self.sizes = thumbnails, sizes
        self._measure_noise = measure_noise
        self._noise: dict[int, float] = {}
        self._smoothed = lru_cache(_CACHED_FRAMES)(lambda image, turn: _Smoothed(oriented(thumbnails[image], turn)))

    def offset(self, first: int, second: int, orientation: int = 0) -> Offset | None:
        """Return the shift from image `first`, in `orientation`, to image `second`, or None if their scenes differ."""
        width, height = self.sizes[second]
        if self.sizes[first] != ((height, width) if orientation & 4 else (width, height)):
            return None
        if (fit := _register(self._smoothed(first, orientation), self._smoothed(second, 0))) is None:
            return None
        pixels_across = np.sqrt(width * height) / SIDE
        if not fit.is_noise(_COMPRESSION_NOISE / pixels_across):
            most = min(thumbnail_noise(self.thumbnails[image]) for image in (first, second))
            if not fit.is_noise(_NOISE_SLACK * most):
                return None
            if not fit.is_noise(_NOISE_SLACK * self._pixel_noise(first, second) / pixels_across):
                return None
        x, y = fit.shift * (width / SIDE, height / SIDE)
        return Offset(x, y, np.hypot(x, y) <= max(0.1, 4 * fit.shift_error * pixels_across))

    def _pixel_noise(self, first: int, second: int) -> float:
        """Return the noise of two similar frames. One measurement serves both."""
        if first not in self._noise:
            self._noise[first] = self._noise[second] if second in self._noise else self._measure_noise(first)
        return self._noise.setdefault(second, self._noise[first])


def pixel_noise(grey: Pixels) -> float:
    """Return an upper estimate of the noise's deviation in (H, W) pixels, from how each differs from its neighbours."""
    around = cv2.boxFilter(grey, cv2.CV_32F, (3, 3))
    step = max(1, min(grey.shape) // 100) | 1  # odd, so that it does not keep to one place in JPEG's blocks
    around, excess = around[::step, ::step], np.abs(grey[::step, ::step] - around[::step, ::step])
    # A black or white background has its noise clipped away.
    unclipped = excess[(around > 20) & (around < 235)]
    return float(np.percentile(unclipped if unclipped.size else excess, 68) * np.sqrt(9 / 8))


def thumbnail_noise(thumbnail: Pixels) -> float:
    """Return an upper bound on a thumbnail's noise, by taking all of its finest detail for noise."""
    finest = cv2.Sobel(thumbnail, cv2.CV_16S, 2, 2)
    return float(cv2.norm(finest, cv2.NORM_L1)) / thumbnail.size / 4


def oriented(values: np.ndarray, orientation: int) -> np.ndarray:
    """Apply one of the eight flips and quarter turns, numbered 0 to 7, to the last two axes."""
    values = values.swapaxes(-1, -2) if orientation & 4 else values
    return values[..., :: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1]


def blurred(values: Floats, sigma: float) -> Floats:
    """Apply a Gaussian blur to (H, W) values."""
    return cast(Floats, cv2.GaussianBlur(values, (0, 0), sigma, borderType=cv2.BORDER_REFLECT))


def correlation(first: Floats, second: Floats) -> float:
    """Return the correlation of two arrays of one shape, whose means must be zero."""
    return float(np.vdot(first, second)) / max(float(np.linalg.norm(first) * np.linalg.norm(second)), 1e-9)


class _Smoothed:
    def __init__(self, thumbnail: Pixels) -> None:
        self._values = thumbnail.astype(np.float32)
        self.grey = blurred(self._values, _SMOOTHING)
        self.structure = _structure(self.grey)

    @cached_property
    def detail(self) -> Floats:
        """The local strength of what the smoothing took away."""
        return np.sqrt(blurred((self._values - self.grey) ** 2, 1.2))


class _Registration(NamedTuple):
    """The shift that aligns two thumbnails, and the difference that remains after it."""

    shift: Floats
    """(2,): x and y in thumbnail pixels."""
    shift_error: float
    residual: Floats
    tolerance: Floats
    """How much of the residual, at each pixel, resampling and clipping can explain."""

    def is_noise(self, noise: float) -> bool:
        """Say whether thumbnail noise of this deviation explains the residual: overall, by region and by spot."""
        allowed = np.hypot(_SMOOTHED_NOISE * float(np.hypot(noise, _ROUNDING_NOISE)), self.tolerance)
        excess = (self.residual / allowed) ** 2
        # Quiet areas weigh most, since edges would drown a faint texture.
        if np.average(excess, weights=allowed**-2) > 1 or excess.max() > _SPOT_DEVIATIONS**2:
            return False
        if blurred(excess, 4).max() > _REGION_EXCESS:
            return False
        # A faint stain shows only over a wider area.
        return bool((np.abs(blurred(self.residual, 2.5)) <= _SPOT_DEVIATIONS * (0.3 * allowed + 0.1)).all())


def _structure(grey: Floats) -> Floats:
    """Take away the lighting. Alone, as on a blank sheet, it says nothing of which part it is."""
    return grey - blurred(grey, 3)


def _best_match(first: Floats, second: Floats) -> tuple[float, Floats]:
    """Return the highest correlation at any shift by whole pixels, and that shift, (2,)."""
    middle = first[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    _, score, _, place = cv2.minMaxLoc(cv2.matchTemplate(second, middle, cv2.TM_CCOEFF_NORMED))
    return score, np.array(place, float) - _MARGIN


def _register(first: _Smoothed, second: _Smoothed) -> _Registration | None:
    """Fit a shift and a tone curve by Gauss-Newton steps. Return None if the frames share no structure to fit."""
    if _best_match(first.structure, second.structure)[0] < _LEAST_ROUGHLY_SHARED:
        return None
    score, shift = _best_match(first.grey, second.grey)
    if score < _LEAST_SHARED_STRUCTURE:
        return None
    # What enters or leaves the frame is not compared.
    edge = 1 + int(np.abs(shift).max()) + 2 * bool(shift.any())
    inner = np.s_[edge:-edge, edge:-edge]
    tone = (first.grey[inner].ravel() - first.grey[inner].mean()) / 64
    root = np.sqrt(first.grey[inner].ravel())
    terms = np.stack([tone, tone, np.ones_like(tone), tone, tone * tone, root]).astype(np.float64)
    for _ in range(5):
        moved = _moved(second.grey, shift)
        terms[0] = cv2.Sobel(moved, -1, 1, 0, ksize=1, scale=-0.5)[inner].ravel()
        terms[1] = cv2.Sobel(moved, -1, 0, 1, ksize=1, scale=-0.5)[inner].ravel()
        inverse = np.linalg.inv(terms @ terms.T + 1e-3 * np.eye(len(terms)))
        solution = inverse @ (terms @ moved[inner].ravel())
        shift += solution[:2]
        if np.abs(shift).max() > _MARGIN + 1:
            return None
        if np.abs(solution[:2]).max() < 0.05:
            break
    gain = float(solution[3:] @ (terms[3:] @ tone) / max(64 * tone @ tone, 1e-9))
    if not 1 / _LARGEST_GAIN < gain < _LARGEST_GAIN:
        return None
    structure = first.structure[inner], _structure(moved)[inner]
    if correlation(*structure) < _LEAST_SHARED_STRUCTURE:
        return None
    residual = (moved[inner] - (solution @ terms).reshape(structure[0].shape)).astype(np.float32)
    # The smaller detail counts, or a defect would excuse itself.
    detail = np.minimum(first.detail, _moved(second.detail, shift))[inner]
    share = 0.04 + 0.5 * min(float(np.abs(shift).max()), 0.4) + 0.5 * min(abs(float(np.log(gain))), 0.2)
    brightest = cv2.dilate(np.maximum(first.grey, moved), np.ones((3, 3), np.uint8))[inner]
    clipping = (brightest > 240) * np.float32(100 * abs(np.log(gain)))
    # Smoothing makes neighbouring residuals alike, which leaves about a ninth of them independent.
    error = 3 * float(residual.std()) * np.sqrt(max(inverse[0, 0], inverse[1, 1]))
    return _Registration(shift, error, residual, share * detail + clipping)


def _moved(values: Floats, shift: Floats) -> Floats:
    """Shift (H, W) values, so that each pixel takes the value that lies (x, y) = `shift` further on."""
    # Lanczos, since cubic misplaces an edge and linear blurs it. As a filter it takes a third of `warpAffine`'s time.
    reach = _LANCZOS_LOBES + int(np.abs(shift).max())
    distances = np.arange(-reach, reach + 1) - shift[:, None]
    weights = np.sinc(distances) * np.sinc(distances / _LANCZOS_LOBES) * (np.abs(distances) < _LANCZOS_LOBES)
    across, down = weights / weights.sum(1, keepdims=True)
    return cast(Floats, cv2.sepFilter2D(values, -1, across, down, borderType=cv2.BORDER_REPLICATE))
