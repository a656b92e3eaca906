"""How unlike the training images a view is, from the network's own mean features and the view's brightness."""

from typing import cast

import cv2
import numpy as np

from blemish.core.arrays import Floats, Pixels
from blemish.runtime.model_file import Familiar

_QUIET = 0.02


def compressed(features: Floats) -> Floats:
    """Nearly logarithms: blur and contrast scale the features, and become shifts."""
    return cast(Floats, np.arcsinh(features / _QUIET))


def brightness(pixels: Pixels) -> float:
    return sum(cv2.mean(pixels[::16])) / 3


def sharpness(pixels: Pixels) -> float:
    """Fine detail for its brightness."""
    return float(cv2.norm(cv2.Laplacian(pixels, cv2.CV_16S), cv2.NORM_L1)) / pixels.size / (brightness(pixels) + 1)


class Familiarity:
    def __init__(self, familiar: Familiar) -> None:
        self._familiar = familiar
        self._mean, self._whitening = (np.array(values, np.float32) for values in (familiar.mean, familiar.whitening))

    def strangeness(self, features: Floats) -> float:
        """Above 1, a view is unfamiliar."""
        whitened = self._whitening @ (compressed(features) - self._mean)
        return float(whitened @ whitened)

    def objection(self, features: Floats, pixels: Pixels) -> str | None:
        """Why the view cannot be judged, if it cannot."""
        level, (darkest, brightest) = brightness(pixels), self._familiar.brightness
        if not darkest <= level <= brightest:
            return f"{'darker' if level < darkest else 'brighter'} than the training images"
        if self.strangeness(features) <= 1:
            return None
        is_soft = sharpness(pixels) < self._familiar.least_sharpness
        return "blurred or blank" if is_soft else "unlike the training images"
