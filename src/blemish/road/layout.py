"""Place all frames on one strip of road, in pixels, with x across the road and y in the driving direction."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Literal

import numpy as np

from blemish.core.arrays import Flags, Floats, Size
from blemish.core.boxes import Boxes
from blemish.core.tile_merging import View, same_defects
from blemish.road.frame import Frame

Direction = Literal["up", "down", "left", "right"]
"""The side of a frame that the vehicle is heading for."""

_ROTATIONS: dict[Direction, tuple[tuple[int, int], tuple[int, int]]] = {
    "up": ((1, 0), (0, -1)),
    "down": ((1, 0), (0, 1)),
    "left": ((0, 1), (-1, 0)),
    "right": ((0, 1), (1, 0)),
}
"""For each direction, the matrix that turns a frame's (x, y) into (across, along) the road."""
_STEP_TOLERANCE = 0.15
_MIN_MEASURED_SHARE = 0.3
_MAX_FRAME_PAIRS = 1000


@dataclass(frozen=True)
class Layout:
    """The position and size of each frame on the strip."""

    direction: Direction
    origins: Floats
    """(frames, 2): where each frame begins on the strip, across and along, in pixels."""
    sides: Floats
    """(frames, 2): each frame's width across the road and length along it."""
    measured: Flags
    """(frames,): whether the step from the previous frame was measured from the texture."""


def view_of(boxes: Boxes, size: Size, direction: Direction, origin: Floats) -> View:
    """Return a frame's boxes and outline in the strip's coordinates, given its (2,) `origin` on the strip."""
    ends = on_strip(boxes.corners.reshape(-1, 2, 2), size, direction, origin)
    corners, sides = np.hstack((ends.min(1), ends.max(1))), np.abs(np.array(_ROTATIONS[direction]) @ size)
    return View(Boxes(corners, boxes.classes, boxes.scores), np.concatenate((origin, origin + sides)))


def on_strip(points: Floats, size: Size, direction: Direction, origin: Floats) -> Floats:
    """Return points of a frame, (..., 2), in the strip's coordinates."""
    turn = np.array(_ROTATIONS[direction])
    return np.asarray(points @ turn.T - np.minimum(turn @ size, 0) + origin)


def lay_out(
    frames: Callable[[], Iterator[Frame]],
    sizes: Floats,
    shifts: Floats,
    steps: Floats,
    uncertainty: float,
    direction: Direction | None,
) -> Layout:
    """Place the frames on the strip, and find the driving direction if it is not given.

    `frames` starts a new pass over the frames, and `sizes` (frames, 2) holds their widths and heights. `shifts`
    (frames, 2) were measured in the pictures, and `steps` (frames,) follow from the positions, to within `uncertainty`.
    Both are in pixels from the previous frame, and NaN where unknown. A shift is used unless its step contradicts it.
    """
    direction = direction or _shown_direction(shifts) or _likeliest_direction(frames, steps)
    turn = np.array(_ROTATIONS[direction])
    sides, moves = np.abs(sizes @ turn.T), shifts @ turn.T
    tolerance = np.maximum(_STEP_TOLERANCE * sides[:, 1], uncertainty)
    is_frozen = (moves == 0).all(1) & (steps > 0)  # a stuck camera repeats its frame while the vehicle moves on
    measured = ~np.isnan(moves[:, 1]) & ~(np.abs(moves[:, 1] - steps) > tolerance) & ~is_frozen
    onward = moves[measured & (moves[:, 1] > 0), 1]
    usual = (
        np.median(onward) if len(onward) >= max(1, _MIN_MEASURED_SHARE * (len(sizes) - 1)) else np.roll(sides[:, 1], 1)
    )
    moves[~measured, 0], moves[~measured, 1] = 0, np.where(np.isnan(steps), usual, steps)[~measured]
    moves[0] = 0
    return Layout(direction, moves.cumsum(0), sides, measured)


def _shown_direction(shifts: Floats) -> Direction | None:
    """Return the direction that most of the (frames, 2) shifts point in, or None if too few were measured."""
    moving = shifts[np.abs(shifts).sum(1) > 0]
    if len(moving) < max(1, _MIN_MEASURED_SHARE * (len(shifts) - 1)):
        return None
    directions = list(_ROTATIONS)
    onward = moving @ np.array([turn[1] for turn in _ROTATIONS.values()]).T
    return directions[int(np.bincount(onward.argmax(1)).argmax())]


def _likeliest_direction(frames: Callable[[], Iterator[Frame]], steps: Floats) -> Direction:
    """Return the direction in which neighbouring frames' boxes line up best.

    Left and right need a clear lead, since cameras are seldom mounted sideways.
    """
    agreement = dict.fromkeys(_ROTATIONS, 0.0)
    pairs = ((a, b, step) for (a, b), step in zip(pairwise(frames()), steps[1:], strict=True) if a.boxes and b.boxes)
    for before, after, step in islice(pairs, _MAX_FRAME_PAIRS):
        for direction in agreement:
            first = view_of(before.found(), before.size, direction, np.zeros(2))
            origin = np.array((0, first.window[3] if np.isnan(step) else step))
            second = view_of(after.found(), after.size, direction, origin)
            agreement[direction] += sum(fit for _, _, fit in same_defects(first, second))
    upright = max(agreement["up"], agreement["down"])
    return max(agreement, key=lambda d: agreement[d] if d in ("up", "down") else agreement[d] - upright - 10)
