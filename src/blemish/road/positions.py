"""Find each frame's chainage and coordinates, from a positions file or a GPS track."""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from blemish.core.arrays import Floats
from blemish.core.errors import BlemishError
from blemish.core.files import is_image_name
from blemish.data.dataset import class_key
from blemish.data.documents import BrokenFileError, decimal_mark, number, read_table
from blemish.data.formats.table import IMAGE_HEADINGS
from blemish.road.footage import is_on_earth

_COLUMNS = {
    "frame": ("frame", "framename", "framenumber", "frameno", "frameid", "帧", *IMAGE_HEADINGS),
    "chainage": ("chainage", "chainagem", "station", "stationm", "distance", "distancem", "桩号"),
    "kilometres": ("chainagekm", "stationkm", "distancekm"),
    "longitude": ("longitude", "lon", "lng", "long", "经度"),
    "latitude": ("latitude", "lat", "纬度"),
}
_CHAINAGE = re.compile(r"[a-z]*\s*(\d+)\s*\+\s*(\d+(?:[.,]\d*)?)", re.IGNORECASE)
_METRES_PER_DEGREE = 111_195.0
_GPS_ERROR, _GPS_STRIDE = 3.0, 15.0
_MAX_CHAINAGE = 1e7
_MAX_REVERSING = 10.0


@dataclass(frozen=True)
class Positions:
    """Where each frame was taken. Unknown values are NaN."""

    chainage: Floats
    """(frames,): the distance along the road, in metres."""
    places: Floats
    """(frames, 2): longitude and latitude."""
    uncertainty: float = 0.0
    """The possible error of the step from one frame to the next, in metres."""
    fixes: Floats | None = None
    """(frames, 2): `places` before interpolation. It is set only if the chainage was computed from them."""
    from_exif: bool = False
    """Whether `fixes` were read from the frames' own files."""


class PositionTable:
    """A `--positions` file, with each frame's chainage, coordinates or both. A bad one raises `BlemishError`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._values: dict[str, tuple[float, ...]] = {}
        try:
            needs = (("frame", "chainage"), ("frame", "kilometres"), ("frame", "longitude", "latitude"))
            rows = next(filter(None, (read_table(path, _COLUMNS, required) for required in needs)), None)
            if rows is None:
                raise BrokenFileError(
                    "it has no rows under a header with frame, and chainage or latitude and longitude"
                )
            rows = [row for row in rows if row["frame"]]
            marks = _decimal_marks(rows)
            for row in rows:
                key, values = _key(row["frame"]), _values(row, marks)
                if not np.array_equal(self._values.setdefault(key, values), values, equal_nan=True):
                    raise BrokenFileError(f"frame {row['frame']} has two different rows")
        except BrokenFileError as error:
            raise BlemishError(f"{path}: {error}. Correct the file.") from error
        tails = Counter(posixpath.basename(key) for key in self._values)
        self._by_tail = {tail: v for key, v in self._values.items() if tails[tail := posixpath.basename(key)] == 1}

    def positions(self, names: Sequence[str]) -> Positions:
        """Look up frames by path, or else by unique file name. Raise `BlemishError` if none is listed."""
        keys = [_key(name) for name in names]
        tails = Counter(map(posixpath.basename, keys))
        unknown = (math.nan,) * 3
        values = np.array(
            [
                self._values.get(key)
                or (tails[tail := posixpath.basename(key)] == 1 and self._by_tail.get(tail))
                or unknown
                for key in keys
            ]
        )
        if np.isnan(values).all():
            raise BlemishError(
                f"{self._path} names no frame, such as {names[0]}. Its `frame` column needs each file's name, "
                "or a video frame's number."
            )
        known = values[~np.isnan(values[:, 0]), 0]
        return Positions(values[:, 0], values[:, 1:], 1.0 if (known == known.round()).all() else 0.1)


def _key(name: str) -> str:
    """Normalise a frame's name: drop its letter case, its suffix and the leading zeros that spreadsheets lose."""
    name = class_key(name).replace("\\", "/")
    name = name.rpartition(".")[0] if is_image_name(name) else name
    return re.sub(r"(^|/)0*(\d+)([.,]0+)?$", r"\1\2", name)


def _without_unit(cell: str) -> str:
    return re.sub(r"\s*[m°]$", "", cell)


def _decimal_marks(rows: Sequence[dict[str, str]]) -> dict[str, str]:
    """Return the decimal mark of each numeric column."""

    def cells(role: str) -> list[str]:
        return [_without_unit(cell) for row in rows if (cell := row.get(role)) and not _CHAINAGE.fullmatch(cell)]

    marks = {role: decimal_mark(cells(role), ",") for role in ("longitude", "latitude", "kilometres")}
    metres, default = cells("chainage"), None
    # A chainage of `1,250` is in thousands beside one of `950`. Otherwise it follows the other columns' commas.
    if any(re.fullmatch(r"\d{3}(\.\d+)?", cell) for cell in metres):
        default = "."
    elif "," in marks.values():
        default = ","
    return marks | {"chainage": decimal_mark(metres, default)}


def _values(row: dict[str, str], marks: dict[str, str]) -> tuple[float, ...]:
    """Return a row's chainage in metres, longitude and latitude, with NaN for each that it lacks."""

    def value(role: str, unit: float = 1.0) -> float:
        if not (text := row.get(role, "")):
            return math.nan
        what = f"the {role} of frame {row['frame']}"
        if role in ("chainage", "kilometres") and (match := _CHAINAGE.fullmatch(text)):
            return 1000 * number(match[1], what) + number(match[2], what)
        return unit * number(_without_unit(text), what, marks[role])

    chainage = value("chainage") if "chainage" in row else value("kilometres", 1000)
    longitude, latitude = value("longitude"), value("latitude")
    if abs(chainage) > _MAX_CHAINAGE:
        raise BrokenFileError(f"the chainage of frame {row['frame']} is past the limit of 10,000 km")
    if math.isnan(longitude + latitude) or not (longitude or latitude):  # receivers write zeros until they have a fix
        return chainage, math.nan, math.nan
    if not is_on_earth(longitude, latitude):
        raise BrokenFileError(
            f"frame {row['frame']} has latitude {latitude:g} and longitude {longitude:g}, which is not on Earth"
        )
    return chainage, longitude, latitude


def filled(values: Floats) -> Floats:
    """Interpolate the NaNs in an (N,) array linearly. Those before the first value and after the last stay NaN."""
    known = np.flatnonzero(~np.isnan(values))
    if not len(known):
        return values
    return np.interp(np.arange(len(values)), known, values[known], math.nan, math.nan)


def interpolate_places(places: Floats) -> Floats:
    """Interpolate the missing rows in (frames, 2) longitudes and latitudes.

    A receiver repeats its last fix until it has a new one, so repeats count as missing.
    """
    places = places.copy()
    known = np.flatnonzero(~np.isnan(places[:, 0]))
    places[known, 0] = np.unwrap(places[known, 0], period=360)
    places[known[1:-1][(places[known[1:-1]] == places[known[:-2]]).all(1)]] = math.nan
    return np.column_stack([filled(column) for column in places.T])


def to_local_metres(places: Floats, origin: Floats) -> Floats:
    """Convert (..., 2) longitudes and latitudes to metres east and north of a nearby `origin`."""
    return cast(Floats, (places - origin) * _METRES_PER_DEGREE * np.array((math.cos(math.radians(origin[1])), 1)))


def from_local_metres(points: Floats, origin: Floats) -> Floats:
    """Convert (..., 2) metres east and north of `origin` to longitudes and latitudes."""
    return cast(Floats, origin + points / to_local_metres(origin + 1, origin))


def chainage_along_track(places: Floats, least_stride: float = _GPS_STRIDE) -> Positions:
    """Return positions whose chainage is the distance along (frames, 2) longitudes and latitudes, from 0.

    The distance is measured in long strides, so that a receiver's jitter does not add to it.
    """
    chainage, known = np.full(len(places), math.nan), np.flatnonzero(~np.isnan(places[:, 0])).tolist()
    start, travelled = known[0], 0.0
    chainage[start] = 0.0
    for index in known[1:]:
        stride = to_local_metres(places[index], places[start])
        if (length := float(np.hypot(*stride))) >= least_stride or index == known[-1]:
            along = to_local_metres(places[start : index + 1], places[start]) @ stride / max(length, 1e-9)
            chainage[start : index + 1] = travelled + np.maximum.accumulate(along.clip(0, length))
            start, travelled = index, travelled + length
    return Positions(chainage, places, _GPS_ERROR)


def heading(chainage: Floats, names: Sequence[str]) -> int:
    """Return 1 if chainage rises as the vehicle goes, or -1 if it falls. Raise `BlemishError` if it turns back."""
    known = np.flatnonzero(~np.isnan(chainage))
    if not len(known):
        return 1
    sign = -1 if chainage[known[-1]] < chainage[known[0]] else 1
    onward = sign * chainage[known]
    if (backing := np.maximum.accumulate(onward) - onward > _MAX_REVERSING).any():
        raise BlemishError(
            f"The chainage turns back at frame {names[known[backing.argmax()]]}. Correct its position, or survey each "
            "pass from a folder of its own."
        )
    return sign
