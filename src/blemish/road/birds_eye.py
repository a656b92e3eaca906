"""The bird's-eye view: the near part of the lane in a forward-facing camera's frames, as seen from above."""

import math
from itertools import pairwise
from typing import cast

import cv2
import msgspec
import numpy as np

from blemish.core.arrays import Floats, Pixels, Size
from blemish.core.errors import BlemishError
from blemish.core.images import resize
from blemish.road.ground import Ground, projected

METRES_PER_PIXEL = 0.005
"""The scale of the view's coordinates. Its pictures may have any size."""

_COARSEST_ROW = 0.06
"""The most road, in metres, that one row of a frame may span. Further ahead, a crack across the lane fades away."""
_LONGEST = 1.15
"""The view's greatest length over its width, so that it is about the shape that models are trained on."""
_WANTED_LENGTH, _LEAST_LENGTH, _LEAST_WIDTH = 2.5, 0.8, 0.5
_GRID = 0.05
_BANDS, _MOST_OVERSAMPLING = 4, 4


class BirdsEye(msgspec.Struct, frozen=True):
    """A rectangle on the ground, in metres, and how frames show it. The vehicle heads for the top of the view."""

    homography: tuple[float, ...]
    """The nine entries of the matrix that takes the ground to a frame."""
    frame_size: Size
    left: float
    right: float
    near: float
    far: float
    is_to_scale: bool = True
    """False if the ground was guessed, so that its metres are only roughly right."""
    shows_frame: bool = False
    """Whether the model is shown the frame itself, and only its boxes are carried over to the view."""

    @property
    def size(self) -> Size:
        """The view's width and height in its own coordinates."""
        return round((self.right - self.left) / METRES_PER_PIXEL), round((self.far - self.near) / METRES_PER_PIXEL)

    @property
    def _to_frame(self) -> Floats:
        to_ground = ((METRES_PER_PIXEL, 0, self.left), (0, -METRES_PER_PIXEL, self.far), (0, 0, 1))
        return np.asarray(np.reshape(self.homography, (3, 3)) @ to_ground)

    def in_frame(self, points: Floats) -> Floats:
        """Return (..., 2) points of the view in a frame's pixels."""
        return projected(points, self._to_frame)

    def box_in_frame(self, box: tuple[float, float, float, float]) -> tuple[float, float, float, float]:
        """Return the box in a frame around a box of the view."""
        xs, ys = self.in_frame(_corners(np.array(box))).T.tolist()
        return min(xs), min(ys), max(xs), max(ys)

    def in_view(self, points: Floats) -> Floats:
        """Return (..., 2) pixels of a frame in the view. Those near the horizon or above it land far ahead."""
        back = np.linalg.inv(self._to_frame)
        least = (back @ (*self.in_frame(np.array((self.size[0] / 2, 0))), 1))[2] / 10
        mapped = points @ back[:, :2].T + back[:, 2]
        if back[2, 1] > 0:  # such points are moved down the frame
            mapped += np.maximum(0, least - mapped[..., 2:]) * back[:, 1] / back[2, 1]
        return np.asarray(mapped[..., :2] / mapped[..., 2:])

    def boxes_in_view(self, boxes: Floats, around: bool = False) -> Floats:
        """Return (N, 4) boxes of a frame in the view, clipped to it.

        Perspective slants what lies beside the vehicle, and so widens its box. The result is the rectangle on the
        ground that has this box, or with `around` the rectangle that holds all of the box.
        """
        ordered = np.sort(self.in_view(_corners(boxes)), -2)
        return np.asarray(ordered[:, (0, 3) if around else (1, 2)].clip(0, self.size).reshape(-1, 4))

    def render(self, pixels: Pixels, size: Size) -> Pixels:
        """Return the view as a picture of `size`. `pixels` are a frame, which may have been shrunk."""
        shrunk, stretched = np.divide(pixels.shape[1::-1], self.frame_size), np.divide(self.size, size)
        to_pixels = np.diag((*shrunk, 1)) @ self._to_frame @ np.diag((*stretched, 1))
        bands = pairwise(np.unique(np.linspace(0, size[1], _BANDS + 1).astype(int)).tolist())
        return np.vstack([_warped(pixels, to_pixels @ _moved(0, top), (size[0], end - top)) for top, end in bands])


def _warped(pixels: Pixels, to_pixels: Floats, size: Size) -> Pixels:
    """Warp a picture, sampling densely enough that no thin crack is skipped where it is finer than the result."""
    middle = np.divide(size, 2)
    spans = np.hypot(*(projected(middle + np.eye(2), to_pixels) - projected(middle, to_pixels)).T)
    density = np.ceil(spans / 2).clip(1, _MOST_OVERSAMPLING).astype(int)
    # OpenCV counts from the middle of a pixel.
    matrix = _moved(-0.5, -0.5) @ to_pixels @ np.diag((*(1 / density), 1)) @ _moved(0.5, 0.5)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    fine = cv2.warpPerspective(pixels, matrix, (density * size).tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return resize(cast(Pixels, fine), size)


def birds_eye(ground: Ground, size: Size, near: float | None = None, longest: float = _LONGEST) -> BirdsEye:
    """Return the nearest stretch of lane that frames of this size show whole and can resolve, from `near` on.

    Raise `BlemishError` if there is none.
    """
    matrix, lane = ground.homography(size), ground.lane
    xs = lane.centre + np.linspace(-0.5, 0.5, 73) * lane.width
    ys = np.arange(-10 / _GRID, 60 / _GRID) * _GRID
    pixels = projected(np.stack(np.meshgrid(xs, ys), -1), matrix)
    is_shown = np.asarray(((pixels >= 0) & (pixels <= size)).all(-1))
    is_resolved = np.hypot(*np.gradient(pixels[:, len(xs) // 2], axis=0).T) >= _GRID / _COARSEST_ROW
    nearest = next(limit for limit in (lane.near, near, -math.inf) if limit is not None)
    rows = np.flatnonzero(is_shown[:, len(xs) // 2] & is_resolved & (ys >= nearest) & (ys <= (lane.far or math.inf)))
    if len(rows):
        # A narrow view of the lane is better than a short one.
        first = min([*rows[is_shown[rows].all(1)][:1], max(rows[0], rows[-1] - round(_WANTED_LENGTH / _GRID))])
        columns = xs[is_shown[first : rows[-1] + 1].all(0)]
        far = min(ys[rows[-1]], ys[first] + max(_WANTED_LENGTH, longest * np.ptp(columns)))
        if far - ys[first] >= _LEAST_LENGTH and np.ptp(columns) >= _LEAST_WIDTH:
            left, right, near, far = (round(float(limit), 3) for limit in (columns[0], columns[-1], ys[first], far))
            return BirdsEye(tuple(matrix.ravel().tolist()), size, left, right, near, far)
    raise BlemishError(
        f"By the ground file, frames of {size[0]}x{size[1]} pixels show under {_LEAST_LENGTH} m of the lane finely "
        f"enough to measure, which is {100 * _COARSEST_ROW:g} cm to a row of pixels. Check it with `blemish grid`, or "
        "point the camera further down."
    )


def _corners(boxes: Floats) -> Floats:
    """Return the (..., 4, 2) corners of (..., 4) boxes."""
    return boxes[..., np.array(((0, 1), (2, 1), (2, 3), (0, 3)))]


def _moved(x: float, y: float) -> Floats:
    return np.array(((1, 0, x), (0, 1, y), (0, 0, 1)))
