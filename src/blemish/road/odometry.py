"""How far the vehicle moved between bird's-eye views. A GPS track is too coarse to follow a crack by.

A step is measured from the road's texture, or else from the boxes in both views. Only then do the positions decide.
"""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from blemish.core.arrays import Floats
from blemish.road.birds_eye import METRES_PER_PIXEL, BirdsEye
from blemish.road.frame import Frame
from blemish.road.layout import Layout

CUT = 0.15 / METRES_PER_PIXEL
"""A box that comes this near to the view's far or near edge may run on past it."""

_SAME_STEP = 0.15 / METRES_PER_PIXEL
_STEP_ERROR = 0.4
"""The share by which a step that was not measured may be wrong."""
_LEAST_STEPS = 5
_NEARBY = 4
_USUAL_STEP = 0.6 / METRES_PER_PIXEL


class Odometry(NamedTuple):
    """The views' places on the strip."""

    layout: Layout
    errors: Floats
    """(frames,): how wrong each step may be, in pixels."""
    stretch: float | None
    """The usual ratio of a measured step to that of the positions, or None if too few have both."""


def odometry(frames: Iterable[Frame], view: BirdsEye, shifts: Floats, steps: Floats, is_video: bool) -> Odometry:
    """Place the views on the strip.

    `shifts` (frames, 2) were measured from the texture, and `steps` (frames,) follow from the positions. Both are in
    pixels from the previous frame, and NaN where unknown.
    """
    length, moves = view.size[1], shifts * (1, -1)
    moves[(moves[:, 1] < -_SAME_STEP) | (steps > 3 * length)] = math.nan  # matches by chance
    # On a smooth road, a reflection in the windscreen looks like standing still. So does standing while the GPS drifts.
    is_disputed = (moves == 0).all(1) & (steps > _SAME_STEP)
    moves[is_disputed] = math.nan
    is_continuous = is_video or 2 * np.isnan(moves[1:, 1]).sum() < len(moves) - 1
    expected, errors = _expected(moves[:, 1], steps, view, is_continuous)
    errors[is_disputed] += expected[is_disputed]
    for number, (before, after) in enumerate(pairwise(frames), 1):
        if math.isnan(moves[number, 1]) and before.boxes and after.boxes:
            moves[number] = 0, _step_of_boxes(before, after, expected[number], errors[number])
    measured, stretch = ~np.isnan(moves[:, 1]), _stretch(moves[:, 1], steps)
    expected, errors = _expected(moves[:, 1], steps, view, is_continuous)
    moves[~measured, 0], moves[~measured, 1] = 0, expected[~measured]
    moves[0] = 0
    layout = Layout("up", moves.cumsum(0), np.tile(view.size, (len(moves), 1)).astype(float), measured)
    return Odometry(layout, np.where(measured, 0, errors), stretch)


def _stretch(measured: Floats, steps: Floats) -> float | None:
    both = (measured > _SAME_STEP) & (steps > _SAME_STEP)
    return float(np.median(measured[both] / steps[both])) if both.sum() >= _LEAST_STEPS else None


def _expected(measured: Floats, steps: Floats, view: BirdsEye, is_continuous: bool) -> tuple[Floats, Floats]:
    """Return the likeliest step for each frame without its own measurement, and how wrong that may be."""
    stretch, known = _stretch(measured, steps), np.flatnonzero(~np.isnan(measured))
    expected = np.abs(steps) * (stretch or 1)
    errors = _SAME_STEP + expected * (_STEP_ERROR if stretch or view.is_to_scale else 1)
    unknown = np.flatnonzero(np.isnan(steps))
    if not is_continuous:  # photos that may show no road twice are laid well apart
        expected[unknown], errors[unknown] = 2 * view.size[1], 0
    elif not len(known):
        expected[unknown], errors[unknown] = _USUAL_STEP, view.size[1] / 3
    else:  # speed changes slowly
        around = known[(known.searchsorted(unknown)[:, None] + range(-2, 3)).clip(0, len(known) - 1)]
        is_near = np.abs(around - unknown[:, None]).min(1) <= _NEARBY
        expected[unknown] = np.median(measured[around], 1)
        errors[unknown] = _SAME_STEP + np.where(is_near, _STEP_ERROR * expected[unknown], view.size[1] / 3)
    return expected, errors


def _step_of_boxes(before: Frame, after: Frame, expected: float, error: float) -> float:
    """Return the step that most ends of boxes agree on, within `error` of the expected one, or NaN."""
    old, new = before.found(), after.found()
    a, b = old.corners[:, None], new.corners[None]
    shared = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0]) + _SAME_STEP
    widest = np.maximum(a[..., 2] - a[..., 0], b[..., 2] - b[..., 0])
    is_alike = (old.classes[:, None] == new.classes) & (shared > widest / 2)
    moves = b[..., 1::2] - a[..., 1::2]
    # The ends of a long crack are less sure than the place of a short one.
    is_short = (np.maximum(a[..., 3] - a[..., 1], b[..., 3] - b[..., 1]) < before.size[1] / 4)[..., None]
    is_whole = (a[..., 1:2] > CUT / 3) & (b[..., 3:] < after.size[1] - CUT / 3)
    is_end = (a[..., 1::2] > CUT) & (b[..., 1::2] < after.size[1] - CUT)
    usable = is_alike[..., None] & np.where(is_short, is_whole, is_end) & (np.abs(moves - expected) <= error)
    if not len(candidates := moves[usable & (moves > -_SAME_STEP)]):
        return math.nan
    agree = np.abs(candidates[:, None] - candidates) < _SAME_STEP
    best = np.argmax(agree.sum(1) - np.abs(candidates - expected) / (error + 1))
    return float(candidates[agree[best]].mean())
