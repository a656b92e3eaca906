"""Place frames on a GPS track by their times, and choose frames by distance."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from blemish.core.arrays import Flags, Floats, Ints
from blemish.core.errors import BlemishError
from blemish.road.clock import Clock, format_time, parse_time
from blemish.road.gps import DAY, Fixes, read_track
from blemish.road.positions import Positions, chainage_along_track, from_local_metres, to_local_metres
from blemish.road.settings import Settings
from blemish.road.smoothing import smoothed

_MARGIN_SECONDS = 30
"""Fixes this long before and after the footage help to smooth its ends."""
_GAP_SECONDS, _GAP_METRES = (4, 15), 15
_STRIDE, _STEP_ERROR = 10.0, 10.0
_SLOW, _HALTING_SECONDS, _HALTING_PERIOD = 2.0, 2.0, 0.5
_LONG_SECONDS = 2


@dataclass(frozen=True)
class Drive:
    """Where each frame was taken, when that is known before the frames are read."""

    positions: Positions
    source: str
    """Where the chainage comes from, in words for the report."""
    notes: list[str]
    gaps: list[tuple[float, float]]
    """The chainage at both ends of each gap in the track."""
    halting: Ints
    """Frames from just after the vehicle seems to stop and just before it seems to start, when it may be moving."""

    def by_distance(self, step: float) -> Ints:
        """Return the numbers of frames that are about `step` metres apart. Frames without a position are left out."""
        known = np.flatnonzero(~np.isnan(chainage := self.positions.chainage))
        travelled = np.maximum.accumulate(np.abs(chainage[known] - chainage[known[0]]))
        return np.union1d(known[np.unique(travelled // step, return_index=True)[1]], self.halting)

    def only(self, numbers: Ints) -> "Drive":
        """Return the drive with only these frames."""
        own = self.positions
        fixes = None if own.fixes is None else own.fixes[numbers]
        positions = replace(own, chainage=own.chainage[numbers], places=own.places[numbers], fixes=fixes)
        return replace(self, positions=positions, halting=np.flatnonzero(np.isin(numbers, self.halting)))


def drive_on_track(path: Path, clock: Clock, settings: Settings) -> Drive:
    """Read a GPX or NMEA file and place the frames on it. Raise `BlemishError` if they were taken at another time."""
    fixes = read_track(path)
    times = _start(clock, fixes, settings) + settings.time_offset + clock.seconds
    first, last = float(np.nanmin(times)), float(np.nanmax(times))
    if not fixes.is_dated:
        fixes = fixes._replace(times=fixes.times + DAY * round((first - fixes.times[0]) / DAY))
    if first >= fixes.times[-1] or last < fixes.times[0]:
        raise BlemishError(_no_overlap(path, fixes, first, last, settings.time_offset))
    low, high = fixes.times.searchsorted((first - _MARGIN_SECONDS, last + _MARGIN_SECONDS))
    fixes = Fixes(*(values[max(0, low - 1) : high + 1] for values in fixes))
    at, places, chainage = _path(fixes)
    is_gap = _gaps(at, chainage)
    interval = np.clip(at.searchsorted(times, "right") - 1, 0, len(at) - 2)
    # The last fix of a track that ends with the footage is up to one interval early.
    slack = min(1.0, float(np.median(np.diff(at))))
    is_inside = (times >= at[0] - slack) & (times <= at[-1] + slack)
    is_placed = is_inside & ~is_gap[interval]
    if not is_placed.any():
        raise BlemishError(
            f"The footage, from {format_time(first)} to {format_time(last)} UTC, lies in a gap of {path}. Check "
            f"--time-offset. A track needs a fix at least every {_GAP_SECONDS[1]} seconds."
        )
    values, share = np.column_stack((chainage, places)), (times - at[interval]) / np.diff(at)[interval]
    located = values[interval] + share[:, None] * np.diff(values, axis=0)[interval]
    origin = located[is_inside, 0].min() - settings.start
    located[~is_placed] = math.nan
    crossed = np.unique(interval[is_inside & ~is_placed])
    gaps = [(float(chainage[n] - origin), float(chainage[n + 1] - origin)) for n in crossed]
    source = "--start-time" if settings.start_time else clock.source
    return Drive(
        Positions(located[:, 0] - origin, located[:, 1:], _STEP_ERROR),
        f"the GPS track {path.name}, from {format_time(first)} UTC by {source}",
        _notes(clock, settings, times, is_inside, gaps),
        gaps,
        _halting(times, is_placed, at, chainage),
    )


def _start(clock: Clock, fixes: Fixes, settings: Settings) -> float:
    """Return the first frame's time, before the offset."""
    if np.isnan(clock.seconds).all():
        raise BlemishError(
            "The photos have no times in their EXIF data or names, so they cannot be placed on a track. Give the "
            "camera's own files, or a CSV file with each frame's position."
        )
    if settings.start_time == "track":
        return float(fixes.times[0])
    if settings.start_time is not None:
        try:
            return parse_time(str(settings.start_time))
        except (ValueError, OverflowError):
            raise BlemishError(
                f"--start-time must be like 2024-05-01T09:30:00+02:00, or the word track, not {settings.start_time!r}."
            ) from None
    if clock.start is None:
        raise BlemishError(
            "The video does not say when it was recorded. Give its first frame's time, as in --start-time "
            f"{format_time(fixes.times[0]).replace(' ', 'T')}Z, or --start-time track if it begins with the track."
        )
    return clock.start


def _no_overlap(path: Path, fixes: Fixes, first: float, last: float, offset: float) -> str:
    begin, end = fixes.times[[0, -1]].tolist()
    advice = "Check that they are of one drive, and correct the camera's clock with --time-offset or --start-time."
    to_middle = offset + (begin + end - first - last) / 2
    for unit in (1800, 3600):  # a whole hour is likelier, so it has the last word
        zone = unit * round(to_middle / unit)
        if 0 < abs(zone) <= 14 * 3600 and first + zone - offset < end and last + zone - offset > begin:
            advice = f"If the camera's clock is on local time, UTC{-zone / 3600:+g}, pass --time-offset {zone}."
    return (
        f"The footage and the track do not overlap in time. The footage runs from {format_time(first)} to "
        f"{format_time(last)} UTC, and {path} from {format_time(begin)} to {format_time(end)} UTC. {advice}"
    )


def _path(fixes: Fixes) -> tuple[Floats, Floats, Floats]:
    """Return the times, places and chainage of the fixes, smoothed."""
    places = np.unwrap(fixes.places, period=360, axis=0)
    origin = np.median(places, 0)
    times, points, jitter = smoothed(fixes.times, to_local_metres(places, origin))
    places = from_local_metres(points, origin)
    return times, places, chainage_along_track(places, _STRIDE + 3 * jitter).chainage


def _gaps(times: Floats, chainage: Floats) -> Flags:
    """Flag each interval between fixes in which the receiver lost the vehicle. Many loggers pause while it stands."""
    seconds = np.diff(times)
    longest = np.clip(4 * np.median(seconds), *_GAP_SECONDS)
    return np.asarray((seconds > longest) & (np.diff(chainage) > _GAP_METRES))


def _halting(times: Floats, is_placed: Flags, at: Floats, chainage: Floats) -> Ints:
    """Return two frames a second around each halt, where a small error of clock or position would lose road."""

    def speed(seconds: Floats) -> Floats:
        return np.asarray(np.interp(seconds + 0.5, at, chainage) - np.interp(seconds - 0.5, at, chainage))

    nearby = np.maximum(speed(times - _HALTING_SECONDS), speed(times + _HALTING_SECONDS))
    numbers = np.flatnonzero(is_placed & (speed(times) < _SLOW) & (nearby > _SLOW))
    return numbers[np.unique(times[numbers] // _HALTING_PERIOD, return_index=True)[1]]


def _notes(
    clock: Clock, settings: Settings, times: Floats, is_inside: Flags, gaps: list[tuple[float, float]]
) -> list[str]:
    notes = []
    if not (clock.has_zone or settings.start_time or settings.time_offset):
        notes.append(
            f"No time zone comes with {clock.source}, so UTC is assumed. Check the route in the report, and give "
            "--time-offset if the camera is on local time."
        )
    outside = float(np.nanmax(times) - np.nanmin(times) - np.ptp(times[is_inside]))
    if outside >= _LONG_SECONDS:
        notes.append(
            f"{outside:.0f} seconds of the footage lie before or after the track, and are not surveyed. If both were "
            "recorded together, correct the camera's clock with --time-offset."
        )
    if gaps:
        metres = sum(end - start for start, end in gaps)
        notes.append(f"The track has {len(gaps)} gap{'s' * (len(gaps) > 1)}, so {metres:.0f} m are not surveyed.")
    return notes
