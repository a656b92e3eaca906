"""The out-of-distribution check: whether a view is unlike the training images, or partly blank."""

from typing import NamedTuple, cast

import cv2
import numpy as np

from blemish.core.arrays import Floats, Pixels, Window
from blemish.core.card import OodStatistics

_QUIET = 0.02
_GRID = 32
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_BLACK, _WHITE, _ONE_SHADE = 20, 250, 2
_BLANK_KINDS = ("blacked out", "overexposed", "blurred or blank", "blurred or blank")


class Blank(NamedTuple):
    """An area of a view that shows no surface."""

    cause: str
    window: Window


def compressed(features: Floats) -> Floats:
    """Put features on a nearly logarithmic scale, where blur and contrast shift them instead of scaling them."""
    return cast(Floats, np.arcsinh(features / _QUIET))


def brightness(pixels: Pixels) -> float:
    """Return the mean level of an RGB image, from 0 to 255, estimated from every 16th row."""
    return sum(cv2.mean(pixels[::16])) / 3


def sharpness(pixels: Pixels) -> float:
    """Return the mean absolute Laplacian of an image, relative to its brightness."""
    return float(cv2.norm(cv2.Laplacian(pixels, cv2.CV_16S), cv2.NORM_L1)) / pixels.size / (brightness(pixels) + 1)


def blank_cells(pixels: Pixels) -> list[Pixels]:
    """Return four masks over a grid of about 32 by 32: black, white, of one shade, and without fine detail.

    A cell counts only if its eight neighbours do, so specks and thin lines never do.
    """
    down, across = max(2, pixels.shape[0] // _GRID), max(2, pixels.shape[1] // _GRID)
    points, beside = pixels[:-1:down, :-1:across, 1].copy(), pixels[1::down, 1::across, 1].copy()
    high, low = cv2.dilate(points, _NEIGHBOURS), cv2.erode(points, _NEIGHBOURS)
    detail = cv2.dilate(cv2.absdiff(points, beside), _NEIGHBOURS)
    return [mask.view(np.uint8) for mask in (high <= _BLACK, low >= _WHITE, high - low <= _ONE_SHADE, detail <= 1)]


class OodDetector:
    """A check of views against the statistics of a model's training images."""

    def __init__(self, statistics: OodStatistics) -> None:
        self._statistics = statistics
        self._mean, self._whitening = (
            np.array(values, np.float32) for values in (statistics.mean, statistics.whitening)
        )

    def novelty(self, features: Floats) -> float:
        """Return the squared Mahalanobis distance of a view's features, (F,). Above 1, it is out of distribution."""
        whitened = self._whitening @ (compressed(features) - self._mean)
        return float(whitened @ whitened)

    def ood_reason(self, novelty: float, pixels: Pixels) -> str | None:
        """Say why the view as a whole cannot be judged, or return None if it can."""
        level, (darkest, brightest) = brightness(pixels), self._statistics.brightness
        if not darkest <= level <= brightest:
            return f"{'darker' if level < darkest else 'brighter'} than the training images"
        if novelty <= 1:
            return None
        is_soft = sharpness(pixels) < self._statistics.least_sharpness
        return "blurred or blank" if is_soft else "unlike the training images"

    def blank_area(self, pixels: Pixels) -> Blank | None:
        """Find an area that is covered, dazzled or smeared. Mean features hardly change when a quarter of a view is."""
        if self._statistics.most_blank is None or min(pixels.shape[:2]) < 2:
            return None
        for cause, cells, most in zip(_BLANK_KINDS, blank_cells(pixels), self._statistics.most_blank, strict=True):
            if np.count_nonzero(cells) > most * cells.size:
                _, numbers, stats, _ = cv2.connectedComponentsWithStats(cv2.dilate(cells, _NEIGHBOURS))
                sizes = stats[1:, cv2.CC_STAT_AREA]
                large = 1 + np.flatnonzero(4 * sizes >= sizes.max())  # a sound surface has a few blank specks too
                x, y, width, height = cv2.boundingRect(np.isin(numbers, large).view(np.uint8))
                scale = np.divide(pixels.shape[1::-1], cells.shape[::-1])
                x0, y0, x1, y1 = (np.tile(scale, 2) * (x, y, x + width, y + height)).round().astype(int).tolist()
                return Blank(cause, (x0, y0, x1, y1))
        return None
