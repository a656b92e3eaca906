"""Calibration: from the network's scores to chances that held on validation images."""

import math
from typing import cast

import numpy as np

from blemish.core.arrays import Floats
from blemish.core.nms import LOWEST_SCORE

Calibration = tuple[float, float]
"""The slope and the offset for logits."""


def class_chances(probabilities: Floats, calibration: Calibration) -> Floats:
    powers = probabilities.astype(float) ** calibration[0]
    return cast(Floats, powers / powers.sum(-1, keepdims=True))


def box_chances(scores: Floats, calibration: Calibration) -> Floats:
    """None falls below the lowest score that can be listed, so calibrating never loses a box."""
    hit = scores ** calibration[0] * math.exp(calibration[1])
    return cast(Floats, LOWEST_SCORE + (1 - LOWEST_SCORE) * hit / (hit + np.abs(1 - scores) ** calibration[0]))


def least_box_score(chance: float, calibration: Calibration) -> float:
    """A network's score just below the one that calibrates to `chance`."""
    odds = (max(0.0, chance - LOWEST_SCORE) / max(1e-9, 1 - chance) / math.exp(calibration[1])) ** (1 / calibration[0])
    return max(LOWEST_SCORE, 0.999 * float(odds / (1 + odds)))
