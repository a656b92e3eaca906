"""Find where the road vanishes in a forward-facing camera's frames, for a survey without `--ground`.

That point alone gives a view from above, though not its scale. In such a view a crack keeps its shape as the vehicle
approaches, so it can be followed.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from blemish.core.arrays import Floats, Pixels

Point = tuple[float, float]
"""x and y as shares of the frame's width and height."""

_LINES_AGREE = 0.04
_MOST_LINES = 20
_HORIZONS = (*np.arange(0.7, -0.2, -0.04).tolist(), -0.25, -0.35, -0.5, -0.7, -1.0, -1.5)
_FROM_ABOVE = (0.5, -50.0)
_SIDE = 96
_LEAST_MATCH, _CLEAR_MATCH, _LEAST_LEAD = 0.15, 0.6, 1.4
_SHIFTS = np.subtract.outer(np.arange(_SIDE), np.arange(_SIDE)).ravel() + _SIDE


def where_lines_meet(frames: Sequence[Pixels]) -> Point | None:
    """Return the point that markings and kerbs run to, if most of these small grey frames agree on one."""
    points = np.array([point for frame in frames if (point := _meeting_point(frame)) is not None]).reshape(-1, 2)
    if not len(points):
        return None
    middle = np.median(points, 0)
    agreeing = (np.abs(points - middle) < _LINES_AGREE).all(1).sum()
    is_ahead = 0.1 < middle[0] < 0.9 and min(_HORIZONS) < middle[1] < 0.8
    return (float(middle[0]), float(middle[1])) if is_ahead and 2 * agreeing >= len(frames) else None


def _meeting_point(frame: Pixels) -> Floats | None:
    """Return the crossing of a left and a right line that the greatest length of lines points to."""
    height, width = frame.shape
    edges = cv2.Canny(cv2.GaussianBlur(frame, (0, 0), 1), 40, 100)
    edges[: height // 3] = 0
    found = cv2.HoughLinesP(edges, 1, np.pi / 360, width // 25, minLineLength=width // 25, maxLineGap=3)
    ends = np.reshape(() if found is None else found, (-1, 2, 2)).astype(float)
    runs = ends[:, 1] - ends[:, 0]
    lengths, slopes = np.hypot(*runs.T), np.arctan(runs[:, 1] / (runs[:, 0] + 1e-9))
    slanted = [n for n in np.argsort(-lengths) if 0.2 < abs(slopes[n]) < 1.45][:_MOST_LINES]
    ends, lengths, slopes = ends[slanted], lengths[slanted], slopes[slanted]
    lines = np.cross(*np.pad(ends, ((0, 0), (0, 0), (0, 1)), constant_values=1).swapaxes(0, 1)) / lengths[:, None]
    crossings = np.cross(lines[slopes < 0][:, None], lines[slopes > 0]).reshape(-1, 3)
    if not len(crossings):
        return None
    crossings /= crossings[:, 2:]
    below = ends[:, :, 1].min(1) - crossings[:, 1:2]
    points_there = (np.abs(crossings @ lines.T) < 0.01 * width) & (below > -0.02 * height)
    support = np.minimum(*(points_there @ (lengths * side) for side in (slopes < 0, slopes > 0)))
    return crossings[support.argmax(), :2] / (width, height) if support.any() else None


def where_motion_begins(pairs: Sequence[tuple[Pixels, Pixels]]) -> Point | None:
    """Return the vanishing point at which each pair of small grey frames shows one piece of ground, moved along.

    Return None if there is none, or if a camera that looks straight down explains the pairs about as well.
    """

    def match(point: Point) -> float:
        scores = [_forward_match(*(_from_above(frame, point) for frame in pair)) for pair in pairs]
        return sum(scores) / max(1, sum(map(bool, scores)), len(scores) // 2)

    if (flat := abs(match(_FROM_ABOVE))) > _CLEAR_MATCH:
        return None
    x, y = max(((0.5, y) for y in _HORIZONS), key=match)
    if match((x, y)) < max(_LEAST_MATCH, _LEAST_LEAD * flat):
        return None
    x, y = max(((x + step, y) for step in np.arange(-0.12, 0.13, 0.03).tolist()), key=match)
    return max(((x, y + step) for step in np.arange(-0.03, 0.04, 0.01).tolist()), key=match)


def _from_above(frame: Pixels, point: Point) -> Floats:
    """Return the fine detail of the road in front of the vehicle, if it vanishes at `point`."""
    x, y = point
    top = max(0, y + 0.45 * (1 - y))
    shrink = (top - y) / (1 - y)
    corners = np.array(((x - 0.3 * shrink, top), (x + 0.3 * shrink, top), (x + 0.3, 1), (x - 0.3, 1)))
    square = _SIDE * np.array(((0, 0), (1, 0), (1, 1), (0, 1)), np.float32)
    matrix = cv2.getPerspectiveTransform((corners * frame.shape[::-1]).astype(np.float32), square)
    view = cv2.warpPerspective(frame, matrix, (_SIDE, _SIDE), borderMode=cv2.BORDER_REPLICATE).astype(np.float32)
    detail = cv2.GaussianBlur(view, (0, 0), 1) - cv2.blur(view, (3, 13))  # blind to lines along the road
    return np.asarray(detail / np.sqrt(cv2.blur(detail * detail, (9, 9)) + 0.2))


def _forward_match(before: Floats, after: Floats) -> float:
    """Return how much better the views correlate for a move forwards than for one backwards, or 0 if nothing moved."""
    reach = 2 * _SIDE // 3
    sums = np.bincount(_SHIFTS, (after @ before.T).ravel())[_SIDE - reach : _SIDE + reach + 1]
    overlaps = 1 - np.abs(np.arange(-reach, reach + 1)) / _SIDE
    correlations = sums / np.sqrt(overlaps) / (np.linalg.norm(before) * np.linalg.norm(after) + 1)
    if abs(int(correlations.argmax()) - reach) <= 1:
        return 0.0
    return float(correlations[reach + 2 :].max() - correlations[: reach + 1].max())
