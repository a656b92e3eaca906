"""Read the fixes of a GPS track from a GPX or NMEA file."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import errors

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from blemish.core.arrays import Floats
from blemish.core.errors import BlemishError
from blemish.data.documents import BrokenFileError, opening, read_text
from blemish.road.clock import parse_time
from blemish.road.footage import is_on_earth

DAY = 86_400

_SUFFIXES = (".gpx", ".nmea", ".nma")
_SENTENCE = re.compile(r"\$[A-Z]{2}((?:RMC|GGA|ZDA),[\w,.+-]*)\*[0-9A-Fa-f]{2}", re.ASCII)
"""Dashcams and logging apps put their own text before and after a sentence."""
_CUT_SHORT = {
    errors.codes[error]
    for error in (errors.XML_ERROR_NO_ELEMENTS, errors.XML_ERROR_UNCLOSED_TOKEN, errors.XML_ERROR_PARTIAL_CHAR)
}

_Fix = tuple[float, float, float]


class Fixes(NamedTuple):
    """Where a receiver was, in order of time."""

    times: Floats
    """(N,): seconds since 1970."""
    places: Floats
    """(N, 2): longitude and latitude."""

    @property
    def is_dated(self) -> bool:
        """False for an NMEA log that gives only times of day, which then count from 1970."""
        return bool(self.times[0] >= 2 * DAY)


def is_track(path: Path) -> bool:
    """Return whether a file is GPX or NMEA, by its suffix or by how it begins."""
    return path.suffix.lower() in _SUFFIXES or bool(re.search(r"<(\w+:)?gpx\b|\$G[A-Z]{4},", opening(path)))


def read_track(path: Path) -> Fixes:
    """Read a track, leaving out points without a time or a fix. Raise `BlemishError` if fewer than two remain."""
    try:
        text = read_text(path).lstrip()
        rows = np.array(list(_gpx_fixes(text) if text.startswith("<") else _nmea_fixes(text))).reshape(-1, 3)
    except BrokenFileError as error:
        raise BlemishError(f"{path}: {error}. Export the track again, as GPX or NMEA.") from error
    # Receivers write zeros until they have a fix.
    rows = rows[[is_on_earth(x, y) and bool(x or y) for x, y in rows[:, 1:].tolist()]]
    times, firsts = np.unique(rows[:, 0], return_index=True)
    if len(times) < 2:
        raise BlemishError(
            f"{path} has fewer than two points with a time and a position. Give the track that was recorded while "
            "driving, as GPX or as NMEA with RMC or GGA sentences. A planned route has no times."
        )
    return Fixes(times, rows[firsts, 1:])


def _gpx_fixes(text: str) -> Iterator[_Fix]:
    """Yield the points of all tracks and segments. A logger that lost power leaves its file unfinished."""
    try:
        for _, point in iterparse(io.StringIO(text)):
            if point.tag.rpartition("}")[2] == "trkpt":
                with suppress(ValueError, OverflowError):
                    if point.findtext("{*}fix") != "none":
                        longitude, latitude = (float(point.get(name, "")) for name in ("lon", "lat"))
                        yield parse_time(point.findtext("{*}time", "")), longitude, latitude
                point.clear()
    except DefusedXmlException as error:
        raise BrokenFileError("XML entities are not allowed") from error
    except ParseError as error:
        if error.code not in _CUT_SHORT:
            raise BrokenFileError(f"not valid XML: {error}") from error


def _nmea_fixes(text: str) -> list[_Fix]:
    """Return the valid fixes. A GGA sentence has no date, and takes the one that is nearest to the last known time."""
    dated, undated, latest, is_dated = list[_Fix](), list[_Fix](), None, False
    for message in _messages(text):
        with suppress(AttributeError, TypeError, ValueError):  # fields are empty until there is a fix
            if message.msgID == "GGA":
                moment = datetime.combine(date(1970, 1, 1), message.time, UTC).timestamp()
                latest = moment if latest is None else moment + DAY * round((latest - moment) / DAY)
                is_valid = 0 < message.quality < 6  # from 6 on, the position is a guess
            elif message.msgID == "ZDA" or message.status == "A":
                day = message.date if message.msgID == "RMC" else date(message.year, message.month, message.day)
                latest, is_dated = datetime.combine(day, message.time, UTC).timestamp(), True
                is_valid = message.msgID == "RMC"
            else:
                continue
            if is_valid:
                (dated if is_dated else undated).append((latest, float(message.lon), float(message.lat)))
    return dated or undated


def _messages(text: str) -> Iterator[Any]:
    """Yield the sentences that are whole, by their checksums."""
    from pynmeagps import NMEAParseError, NMEAReader, NMEATypeError, calc_checksum

    for match in _SENTENCE.finditer(text):
        if calc_checksum(match[0][1:-3]) == match[0][-2:].upper():
            with suppress(NMEAParseError, NMEATypeError, ValueError):
                # The library does not know every satellite system's letters.
                yield NMEAReader.parse(f"$GN{match[1]}*00".encode(), validate=0)
