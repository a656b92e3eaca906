"""Tell a camera that looks along the road from one that looks down on it.

Markings, kerbs, wheel tracks and motion blur all run along the road. From above they are parallel, and in perspective
they converge. One frame can show converging lines by chance, but a stretch of frames does not.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from blemish.core.arrays import Flags, Floats, Pixels

Convergence = tuple[float, float, float]

_SIDE = 96
_CONVERGING = 0.12
_MIN_VIEWS = 8
"""With fewer views than this, chance matters more, so the limit rises."""
_VIEW_STEP, _MIN_STEP = 0.4, 0.01
"""Distances in frame lengths. Frames within one view step show the same lines, and count as one view."""
_STRETCH, _MARGIN = 21, 3


def convergence(thumbnail: Pixels) -> Convergence:
    """Measure how strongly the lines of a grey (height, width) picture converge, from 0 (parallel) to about 1.

    The three values are for convergence towards the top (negative for the bottom), towards the left (negative for the
    right), and towards the top within the lower half, which is where a dashcam has the road.
    """
    grey = cv2.resize(thumbnail.astype(np.float32), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    lines = cv2.GaussianBlur(grey, (0, 0), 1.2) - cv2.GaussianBlur(grey, (0, 0), 5)  # without grain and shading
    dx, dy = cv2.Sobel(lines, -1, 1, 0), cv2.Sobel(lines, -1, 0, 1)
    slant = 2 * dx * dy / (dx * dx + dy * dy + 1)  # 1 on a line like /, and -1 on its mirror image
    upward, leftward, lower = (
        round(float(region[:, : _SIDE // 3].mean() - region[:, -_SIDE // 3 :].mean()), 3)
        for region in (slant, slant.T, slant[_SIDE // 2 :])
    )
    return upward, leftward, lower


def looks_ahead(frames: Sequence[Pixels]) -> bool:
    """Return whether the lines of most of these grey pictures converge towards the top."""
    upward, _, lower = np.median([convergence(frame) for frame in frames], 0)
    return bool(max(upward, lower) > _limit(len(frames)))


def in_perspective(convergences: Floats, steps: Floats) -> Flags:
    """Return (frames,) flags that are true where the camera looks along the road.

    `convergences` (frames, 3) are in driving order. `steps` (frames,) say how far each picture has moved from the one
    before, in frame lengths, with NaN where they do not overlap.
    """
    if not len(steps):
        return np.zeros(0, bool)
    travelled = np.nan_to_num(steps, nan=1).clip(_MIN_STEP).cumsum()
    _, starts, views = np.unique(travelled // _VIEW_STEP, return_index=True, return_inverse=True)
    return _converging(np.add.reduceat(convergences, starts) / np.bincount(views)[:, None])[views]


def _converging(convergences: Floats) -> Flags:
    """Flag each of the (views, 3) whose stretch of views converges. One folder can hold two cameras' frames."""
    count = len(convergences)
    if count <= _STRETCH:
        return np.full(count, _strength(np.median(convergences, 0)) > _limit(count))
    stretches = _strength(np.median(sliding_window_view(convergences, _STRETCH, axis=0), -1)) > _CONVERGING
    middles = np.pad(stretches, _STRETCH // 2, "edge")
    return np.convolve(middles, np.ones(2 * _MARGIN + 1), "same") > 0


def _limit(views: int) -> float:
    return float(_CONVERGING * max(1, _MIN_VIEWS / views) ** 0.5)


def _strength(convergences: Floats) -> Floats:
    # Barrel distortion and vignetting make the lower half's value negative, so only a positive one counts.
    return np.asarray(np.maximum(np.abs(convergences[..., :2]).max(-1), convergences[..., 2]))
