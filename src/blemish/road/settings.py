"""A survey's settings, in a module that the command line can import without loading the survey."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from blemish.data.classes import ClassChoice
    from blemish.road.layout import Direction

MIN_DROP = 3.0
"""The points by which a section's index must move, from one survey to the next, to count as changed."""


@dataclass(frozen=True)
class Settings:
    """The keyword arguments of `blemish.survey`, which are also the options of `blemish survey`."""

    mm_per_pixel: float | None = None
    """The millimetres of road in one pixel. None takes a segmenter's own. Without either there are only counts."""
    positions: str | Path | None = None
    """A GPX or NMEA track, or a CSV file with the columns `frame`, and `chainage` or `latitude` and `longitude`."""
    spacing: float | None = None
    """Metres from one frame of the footage to the next, if no file gives the chainage. Negative counts down."""
    start: float = 0.0
    """The first frame's chainage in metres, if no file gives it."""
    section: float = 100.0
    """The length of a section, in metres."""
    direction: Direction | None = None
    """The side of the frame that the vehicle heads for: "up", "down", "left" or "right". None finds it out."""
    mask: str | Path | None = None
    """A picture of any size that is white on the lane and black elsewhere. None surveys the whole frame."""
    standard: str | Path | None = None
    """An edited copy of `standard.toml`, with the weights, formula and grades. None uses the bundled one."""
    classes: ClassChoice | None = None
    """The distress type of each class whose name the standard does not know, as in "split=crack,hole=pothole"."""
    every: int = 1
    """Use only every Nth frame."""
    accept_unfamiliar: bool = False
    """Grade frames even if they are unlike the training images, or show the road in perspective."""
    resume: bool = False
    """Go on with the survey in the output folder, keeping the results of frames that have not changed."""
    scheduler: str | None = None
    """The address of a Dask scheduler whose workers inspect the frames. None uses this machine's cores."""
    ground: str | Path | None = None
    """A TOML file that says how a forward-facing camera sees the road. Without it, such a view gives only counts."""
    time_offset: float = 0.0
    """Seconds to add to the camera's clock to get the track's time, which is UTC."""
    start_time: str | datetime | None = None
    """When the first frame was taken, as in "2024-05-01T09:30:00+02:00", or "track" for the track's first fix.

    None takes it from the video or the photos. A time without a zone is UTC.
    """
    step: float | None = None
    """Metres between the frames to inspect, where they are chosen by distance. None makes them overlap enough."""
