"""How a survey turns what the model found into metres and grades."""

from collections.abc import Sequence
from dataclasses import dataclass

from blemish.road.birds_eye import METRES_PER_PIXEL, BirdsEye
from blemish.road.drive import Drive
from blemish.road.lane import Lane
from blemish.road.layout import Direction
from blemish.road.positions import PositionTable
from blemish.road.standard import DistressType, Standard


@dataclass(frozen=True)
class Method:
    """The checked settings that turn pixels into metres, and distresses into a condition index."""

    standard: Standard
    kinds: Sequence[DistressType | None]
    """The distress type of each of the model's classes, or None where it is unknown."""
    metres_per_pixel: float | None
    table: PositionTable | None
    spacing: float | None
    start: float
    section: float
    direction: Direction | None
    lane: Lane | None
    accept_unfamiliar: bool
    view: BirdsEye | None = None
    """For a forward-facing camera, the part of the lane that was inspected."""
    drive: Drive | None = None
    """The frames' positions, if they were chosen by them."""
    is_video: bool = False

    @property
    def rough_scale(self) -> float | None:
        """The metres in a pixel, or a guess that is good enough to place a distress by."""
        return METRES_PER_PIXEL if self.view else self.metres_per_pixel
