"""Place the scanned frames along the road and on the map."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from blemish.core.arrays import Floats
from blemish.road.birds_eye import METRES_PER_PIXEL, BirdsEye
from blemish.road.layout import Layout, lay_out
from blemish.road.method import Method
from blemish.road.odometry import Odometry, odometry
from blemish.road.positions import Positions, chainage_along_track, filled, heading, interpolate_places
from blemish.road.scanning import read_frames
from blemish.road.screening import MAJORITY, ScreenedFrames

_MOST_STRETCH = 1.2
_MIN_MEASURED, _WELL_MEASURED = 0.3, 0.9
_HEADING_METRES = 10.0


@dataclass(frozen=True)
class Alignment:
    """Where the frames lie on the road."""

    chainage: Floats
    """(frames,): in metres, and NaN where unknown."""
    sign: int
    """1 if chainage rises as the vehicle goes, and -1 if it falls."""
    layout: Layout
    route: Floats
    source: str
    """Where the chainage comes from, in words for the report."""
    odometry: Odometry | None = None

    @property
    def has_chainage(self) -> bool:
        return not np.isnan(self.chainage).all()


def align(frames: ScreenedFrames, method: Method, every: int, notes: list[str]) -> Alignment:
    """Place the frames along the road, and append to `notes` whatever had to be assumed."""
    if drive := method.drive and method.drive.only(np.arange(len(frames.names))):
        positions, source = drive.positions, drive.source
        notes += drive.notes
    else:
        positions, source = locate(frames.names, frames.places, method, every, notes)
    sign, scale = heading(positions.chainage, frames.names), method.metres_per_pixel
    chainage = frames.resolve_repeats(positions, method.rough_scale)
    if method.view:
        return _align_views(frames, method, method.view, replace(positions, chainage=chainage), sign, source)
    steps = sign * np.diff(chainage, prepend=math.nan) / (scale or math.nan)
    uncertainty = positions.uncertainty / (scale or math.inf)
    read = partial(read_frames, frames.path)
    layout = lay_out(read, frames.sizes, frames.shifts, steps, uncertainty, method.direction)
    shows_overlap = layout.measured.mean() >= MAJORITY
    if scale and np.isnan(chainage).all():
        chainage = method.start + scale * layout.origins[:, 1]
        source = "the frames' own overlap" if shows_overlap else "frames laid end to end"
        if not shows_overlap:
            notes.append(
                "No positions were given and the frames show no overlap, so they are taken to follow end to end. "
                "Give --positions or --spacing."
            )
    elif not scale and not shows_overlap:
        notes.append("The frames' overlap is unknown, so a distress that two of them show may be counted twice.")
    return Alignment(chainage, sign, layout, _route(chainage, positions.places), source)


def _align_views(
    frames: ScreenedFrames, method: Method, view: BirdsEye, positions: Positions, sign: int, source: str
) -> Alignment:
    """Place a forward-facing camera's views, which begin some way ahead of the vehicle."""
    chainage = positions.chainage
    steps = sign * np.diff(filled(chainage), prepend=math.nan) / METRES_PER_PIXEL
    moved = odometry(read_frames(frames.path), view, frames.shifts, steps, method.is_video)
    route = _route(chainage, positions.places)
    if np.isnan(chainage).all():
        if view.is_to_scale and moved.layout.measured.mean() >= _MIN_MEASURED:
            chainage, source = method.start + METRES_PER_PIXEL * moved.layout.origins[:, 1], "the frames' own overlap"
            if moved.layout.measured.mean() < _WELL_MEASURED:
                frames.notes.append(
                    f"Only {moved.layout.measured.mean():.0%} of the steps from frame to frame could be measured, so "
                    "chainage, lengths and the index are rough. Give --positions."
                )
        elif view.is_to_scale:
            frames.notes.append(
                "The frames do not show how far the vehicle went, so there are no sections and no index. Give "
                "--positions or --spacing."
            )
    elif view.is_to_scale and moved.stretch and not 1 / _MOST_STRETCH < moved.stretch < _MOST_STRETCH:
        frames.notes.append(
            f"By the ground file, the vehicle went {moved.stretch:.2f} times as far as by its positions, so lengths "
            "along the road may be that far off. Check the file with `blemish grid`, and the camera's clock."
        )
    return Alignment(chainage + sign * view.near, sign, moved.layout, _carried_on(route, sign, view.far), source, moved)


def _route(chainage: Floats, places: Floats) -> Floats:
    route = np.column_stack((chainage, places))
    route = route[~np.isnan(route).any(1)]
    return np.asarray(route[np.argsort(route[:, 0], kind="stable")])


def _carried_on(route: Floats, sign: int, metres: float) -> Floats:
    """Return a route that runs straight on past the vehicle's last place, as far as the camera saw."""
    onward = route[::sign]
    behind = onward[np.abs(onward[:, 0] - onward[-1:, 0]) >= _HEADING_METRES]
    if not len(behind) or metres <= 0:
        return route
    stride = onward[-1] - behind[-1]
    return np.vstack((onward, onward[-1] + stride * metres / abs(stride[0])))[::sign]


def locate(names: Sequence[str], exif: Floats, method: Method, every: int, notes: list[str]) -> tuple[Positions, str]:
    """Return the frames' positions, and their source in words: the CSV file, else the spacing, else GPS.

    `exif` (frames, 2) holds the places that the frames' own files give, or NaN.
    """
    count = len(names)
    listed = method.table.positions(names) if method.table else Positions(np.full(count, math.nan), exif)
    fixes = exif if np.isnan(listed.places).all() else listed.places
    places = interpolate_places(fixes)
    if not np.isnan(listed.chainage).all():
        chainage = filled(listed.chainage)
        if missing := int(np.isnan(listed.chainage).sum()):
            outside = int(np.isnan(chainage).sum())
            notes.append(
                f"The positions file lacks {missing} frames: {missing - outside} are placed evenly between their "
                f"neighbours, and {outside} at the ends count as not surveyed."
            )
        return Positions(chainage, places, listed.uncertainty), "the positions file"
    if method.spacing is not None:
        return Positions(
            method.start + method.spacing * every * np.arange(count), places
        ), f"a frame every {abs(method.spacing):g} m"
    if np.isnan(places).all():
        return Positions(listed.chainage, places), "not given"
    track = chainage_along_track(places)
    positions = Positions(method.start + track.chainage, places, track.uncertainty, fixes, fixes is exif)
    return positions, "distance along the GPS track"
