"""The road's plane as a camera sees it, from a `--ground` file.

On the ground, x runs to the right and y ahead, in metres from the point below the camera. In a frame, (0, 0) is the
top left corner.
"""

import math
from pathlib import Path
from typing import Annotated, Literal

import cv2
import msgspec
import numpy as np

from blemish.core.arrays import Floats, Size
from blemish.core.errors import BlemishError
from blemish.data.documents import read_toml

_Length = Annotated[float, msgspec.Meta(ge=0.1, le=100)]
_Point = tuple[float, float]
_USUAL_HEIGHT, _USUAL_FOV = 1.3, 80.0


class Camera(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How the camera is mounted. Angles are in degrees."""

    height: Annotated[float, msgspec.Meta(ge=0.2, le=20)]
    pitch: Annotated[float, msgspec.Meta(ge=-30, le=90)]
    """How far it looks down from the horizon."""
    fov: Annotated[float, msgspec.Meta(ge=10, le=170)]
    """The field of view from the frame's left edge to its right."""
    yaw: Annotated[float, msgspec.Meta(ge=-45, le=45)] = 0.0
    """How far it looks to the right of the driving direction."""

    def homography(self, size: Size) -> Floats:
        """Return the (3, 3) matrix that takes points on the ground to a frame of this size."""
        down, right = math.radians(self.pitch), math.radians(self.yaw)
        focal = size[0] / 2 / math.tan(math.radians(self.fov) / 2)
        turn = ((math.cos(right), -math.sin(right), 0), (0, 0, self.height), (math.sin(right), math.cos(right), 0))
        tilt = ((1, 0, 0), (0, math.cos(down), -math.sin(down)), (0, math.sin(down), math.cos(down)))
        return np.asarray(_lens(focal, size) @ tilt @ turn)


class Rectangle(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A rectangle that lies along the road, with its corners in a frame, in any order."""

    points: tuple[_Point, _Point, _Point, _Point]
    width: _Length
    length: _Length

    @property
    def corners(self) -> Floats:
        """(4, 2): near left, near right, far right and far left."""
        far, near = (sorted(pair) for pair in np.reshape(sorted(self.points, key=lambda p: p[1]), (2, 2, 2)).tolist())
        return np.array((*near, *far[::-1]), np.float32)

    def __post_init__(self) -> None:
        if not (np.abs(self.points) < 1e5).all():
            raise ValueError("the points must be pixels of a frame")
        if not cv2.isContourConvex(self.corners) or cv2.contourArea(self.corners) < 100:
            raise ValueError("the four points are not the corners of a rectangle on the road, in pixels")

    def homography(self, size: Size) -> Floats:
        """Return the (3, 3) matrix that takes points on the ground to a frame of this size."""
        own = np.array(((0, 0), (self.width, 0), (self.width, self.length), (0, self.length)), np.float32)
        matrix = np.asarray(cv2.getPerspectiveTransform(own, self.corners), float)
        # The focal length is the one at which a metre across and a metre ahead are equally long.
        across, ahead, _ = (np.linalg.inv(_lens(1, size)) @ matrix).T
        square = (across[:2] @ across[:2] - ahead[:2] @ ahead[:2]) / ((ahead[2] ** 2 - across[2] ** 2) or math.inf)
        focal = np.clip(math.sqrt(square) if square > 0 else size[0], 0.2 * size[0], 3 * size[0])
        across, ahead, origin = (np.linalg.inv(_lens(focal, size)) @ matrix).T
        x, y, _ = np.linalg.solve(np.column_stack((across, ahead, np.cross(across, ahead))), -origin)
        return np.asarray(matrix @ ((1, 0, x), (0, 1, y), (0, 0, 1)))


class LaneLimits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The part of the ground to survey, in metres."""

    width: Annotated[float, msgspec.Meta(ge=0.5, le=12)] = 3.6
    centre: Annotated[float, msgspec.Meta(ge=-10, le=10)] = 0.0
    """How far its middle lies to the right of the camera."""
    near: Annotated[float, msgspec.Meta(ge=-10, le=100)] | None = None
    far: _Length | None = None


class Ground(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of a `--ground` file."""

    camera: Camera | None = None
    rectangle: Rectangle | None = None
    lane: LaneLimits = LaneLimits()
    show: Literal["above", "frame"] | None = None
    """What the model is shown: the lane as from above, or whole frames. None decides by the model."""

    def __post_init__(self) -> None:
        if (self.camera is None) == (self.rectangle is None):
            raise ValueError(
                "it needs either a [camera] with height, pitch and fov, or a [rectangle] with points, width and length"
            )

    def homography(self, size: Size) -> Floats:
        """Return the (3, 3) matrix that takes points on the ground to a frame of this size."""
        if self.rectangle and (np.abs(self.rectangle.corners / size - 0.5) > 0.75).any():
            raise BlemishError(f"The rectangle's points lie outside these frames of {size[0]}x{size[1]} pixels.")
        source = self.camera or self.rectangle
        assert source is not None
        return source.homography(size)


def read_ground(path: Path) -> Ground:
    """Read a `--ground` file. Raise `BlemishError` if it is wrong."""
    return read_toml(path, Ground)


def usual_ground(vanishing_point: _Point, size: Size) -> Ground:
    """Return the ground for a usual dashcam that has the road vanish at this pixel. Its scale is only a guess."""
    focal = size[0] / 2 / math.tan(math.radians(_USUAL_FOV) / 2)
    right, up = size[0] / 2 - vanishing_point[0], size[1] / 2 - vanishing_point[1]
    pitch, yaw = math.atan2(up, focal), math.atan2(right, math.hypot(focal, up))
    return Ground(Camera(_USUAL_HEIGHT, math.degrees(pitch), _USUAL_FOV, math.degrees(yaw)))


def projected(points: Floats, matrix: Floats) -> Floats:
    """Apply a homography to (..., 2) points. Those behind the camera, or above the horizon, become NaN."""
    mapped = points @ matrix[:, :2].T + matrix[:, 2]
    return np.asarray(mapped[..., :2] / np.where(mapped[..., 2:] > 0, mapped[..., 2:], math.nan))


def _lens(focal: float, size: Size) -> Floats:
    return np.array(((focal, 0, size[0] / 2), (0, focal, size[1] / 2), (0, 0, 1)))
