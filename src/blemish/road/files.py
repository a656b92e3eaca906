"""Write a survey's CSV tables and GeoJSON map layers."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from blemish.core.files import replacing
from blemish.report.tables import write_table
from blemish.road.assessment import Survey, place_at
from blemish.road.repairs import Quantity, Repair
from blemish.road.sections import Distress, Section

REPAIRS_FILE = "repairs.csv"
TABLE_FILES = ("distress.csv", "sections.csv", "skipped.csv", "distress.geojson", "sections.geojson", REPAIRS_FILE)

_DISTRESS = (
    "frame",
    "label",
    "score",
    "x0",
    "y0",
    "x1",
    "y1",
    "chainage_m",
    "length_m",
    "area_m2",
    "width_mm",
    "severity",
)
_SECTION = ("start_m", "end_m", "frames", "damage_ratio", "pci", "grade", "surveyed_m2", "distresses")
_REPAIR = ("rank", "start_m", "end_m", "pci", "grade", "label", "kind", "count", "length_m", "area_m2")
_POINTS_PER_SECTION = 50


def write_tables(survey: Survey, out: Path) -> None:
    """Write each of `TABLE_FILES` but the repair list into the folder `out`, replacing it atomically."""
    distress, sections, skipped, distress_layer, section_layer = (out / name for name in TABLE_FILES[:-1])
    write_table(distress, _DISTRESS, map(_distress_row, survey.distresses))
    write_table(sections, _SECTION, map(_section_row, survey.sections))
    write_table(skipped, ("frame", "reason"), survey.skipped.items())
    _write_layer(
        distress_layer,
        (_feature("Point", d.place, zip(_DISTRESS, _distress_row(d), strict=True)) for d in survey.distresses),
    )
    _write_layer(
        section_layer,
        (
            _feature("LineString", section_line(s, survey), zip(_SECTION, _section_row(s), strict=True))
            for s in survey.sections
        ),
    )


def write_repairs(repairs: Sequence[Repair], path: Path) -> None:
    """Write the repair list, with a row for each kind of distress in each section."""
    rows = [
        (rank, section.start_m, section.end_m, section.pci, section.grade, *quantity)
        for rank, (_, section, quantities) in enumerate(repairs, 1)
        for quantity in quantities or [Quantity("", "", 0, None, None)]
    ]
    write_table(path, _REPAIR, rows)


def section_line(section: Section, survey: Survey) -> list[tuple[float, float]] | None:
    """Return the (longitude, latitude) points along a section, or None if the route does not cover it."""
    route, start, end = survey.route, section.start_m, section.end_m
    if start is None or end is None or not len(route) or end <= route[0, 0] or start >= route[-1, 0]:
        return None
    inner = route[slice(*route[:, 0].searchsorted((start, end))), 0]
    return [place_at(route, at) for at in (start, *inner[1 :: 1 + len(inner) // _POINTS_PER_SECTION], end)]


def _distress_row(d: Distress) -> tuple[object, ...]:
    return d.frame, d.label, d.score, *d.box, d.chainage_m, d.length_m, d.area_m2, d.width_mm, d.severity


def _section_row(section: Section) -> tuple[object, ...]:
    return tuple(getattr(section, column) for column in _SECTION)


def _feature(kind: str, coordinates: object, properties: Iterable[tuple[str, object]]) -> bytes:
    geometry = {"type": kind, "coordinates": coordinates} if coordinates else None
    return msgspec.json.encode({"type": "Feature", "geometry": geometry, "properties": dict(properties)})


def _write_layer(path: Path, features: Iterator[bytes]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(b'{"type":"FeatureCollection","features":[\n' + next(features, b""))
        file.writelines(b",\n" + feature for feature in features)
        file.write(b"\n]}\n")
