"""Turn scanned frames into distresses and graded sections. This pass is quick, as it runs no model."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from blemish.core.arrays import Flags, Floats
from blemish.core.card import Card
from blemish.core.polygons import simplified
from blemish.road.lane import Lane
from blemish.road.layout import Direction, Layout, lay_out
from blemish.road.measurement import Measurement, measure_tracks
from blemish.road.outlines import measure_outlines
from blemish.road.positions import Positions, PositionTable, chainage_along_track, filled, heading, interpolate_places
from blemish.road.scanning import read_frames
from blemish.road.screening import MAJORITY, ScreenedFrames
from blemish.road.sections import NOT_SURVEYED, Coverage, Distress, Section, SectionGrid
from blemish.road.standard import DistressType, Standard
from blemish.road.tracking import track_distresses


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


@dataclass
class Survey:
    """The result of `blemish.survey`: the distresses, the graded sections, and what could not be surveyed.

    Chainage is the distance along the road, in metres.
    """

    frames: int
    """The number of frames, including skipped ones. With `every`, only the frames in use count."""
    surveyed_frames: int
    """The number of frames that count as surveyed."""
    distresses: list[Distress]
    """Each distress once, however many frames show it, in driving order."""
    sections: list[Section]
    """The sections, by rising chainage. Without chainage, the whole road is one section."""
    skipped: Mapping[str, str]
    """The reason why each skipped frame was not surveyed, by the frame's name."""
    unreadable: int
    """The number of frames that could not be read. They are listed in `skipped` too."""
    notes: list[str]
    """Sentences on what limits the result, such as a missing scale or a frozen camera."""
    route: Floats
    """An (N, 3) array of chainage, longitude and latitude, by rising chainage. It is empty without coordinates."""
    facts: dict[str, str]
    """How the survey was made, as text under the keys "Positions", "Scale", "Direction" and "Lane"."""
    gaps: list[tuple[float, float]]
    """The (start, end) chainage of each stretch that was not surveyed, if at least a twentieth of a section long.

    Without a scale, the list is empty.
    """


@dataclass(frozen=True)
class _Alignment:
    """Where the frames lie on the road."""

    chainage: Floats
    """(frames,): in metres, and NaN where unknown."""
    sign: int
    """1 if chainage rises as the vehicle goes, and -1 if it falls."""
    layout: Layout
    route: Floats
    source: str
    """Where the chainage comes from, in words for the report."""

    @property
    def has_chainage(self) -> bool:
        return not np.isnan(self.chainage).all()


def assess(path: Path, count: int, card: Card, method: Method, every: int) -> Survey:
    """Screen, place, track and grade the `count` scanned frames in the `frames.jsonl` file at `path`."""
    frames = ScreenedFrames(path, count, method.lane, card.rules.region, method.accept_unfamiliar)
    notes = frames.notes
    alignment = _align(frames, method, every, notes)
    unplaced = np.flatnonzero(np.isnan(alignment.chainage)).tolist() if alignment.has_chainage else []
    reasons = dict.fromkeys(unplaced, "it has no position") | frames.skipped
    surveyed: Flags = np.ones(count, bool)
    surveyed[list(reasons)] = False
    every_track = track_distresses(read_frames(path), alignment.layout, surveyed, method.lane)
    strong = [track for track in every_track if track.score >= card.score_threshold]
    measured = (measure_outlines if any(track.outlines for track in strong) else measure_tracks)(strong, method.kinds)
    distresses = [_distress(found, frames.names, card, method, alignment) for found in measured]
    if unclear := sum(found.width_mm is not None and found.severity is None for found in distresses):
        notes.append(f"{unclear} distresses have no severity, as their width does not settle it. They count as heavy.")
    standard = _standard_if_usable(card, method, notes)
    sections, gaps = _sections(alignment, surveyed, frames.seen_shares, distresses, method, standard)
    return Survey(
        frames=count,
        surveyed_frames=int(surveyed.sum()),
        distresses=distresses,
        sections=sections,
        skipped={frames.names[number]: reason for number, reason in sorted(reasons.items())},
        unreadable=frames.unreadable,
        notes=notes + (_coverage_notes(sections) if alignment.has_chainage else []),
        route=alignment.route,
        facts=_facts(alignment, method),
        gaps=gaps,
    )


def _align(frames: ScreenedFrames, method: Method, every: int, notes: list[str]) -> _Alignment:
    """Place the frames along the road, and append to `notes` whatever had to be assumed."""
    positions, source = _positions(frames, method, every, notes)
    sign, scale = heading(positions.chainage, frames.names), method.metres_per_pixel
    chainage = frames.resolve_repeats(positions, scale)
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
    route = np.column_stack((chainage, positions.places))
    route = route[~np.isnan(route).any(1)]
    return _Alignment(chainage, sign, layout, route[np.argsort(route[:, 0], kind="stable")], source)


def _sections(
    alignment: _Alignment,
    surveyed: Flags,
    seen_shares: Floats,
    distresses: list[Distress],
    method: Method,
    standard: Standard | None,
) -> tuple[list[Section], list[tuple[float, float]]]:
    """Return the graded sections and the unsurveyed gaps. Without chainage, the whole road is one section."""
    if not alignment.has_chainage:
        grade = None if surveyed.any() else NOT_SURVEYED
        return [Section(None, None, int(surveyed.sum()), len(distresses), grade=grade)], []
    lengths = widths = None
    if scale := method.metres_per_pixel:
        widths, lengths = (alignment.layout.sides * scale * (method.lane.share if method.lane else 1, 1)).T
    stretches = SectionGrid(
        Coverage(alignment.chainage, surveyed, alignment.sign, lengths, widths, seen_shares), method.section
    )
    return stretches.graded(distresses, standard), stretches.gaps()


def _facts(alignment: _Alignment, method: Method) -> dict[str, str]:
    scale, layout = method.metres_per_pixel, alignment.layout
    return {
        "Positions": alignment.source,
        "Scale": f"{1000 * scale:g} mm a pixel" if scale else "not given",
        "Direction": f"{layout.direction}; {layout.measured.sum()} steps were measured from the frames' overlap",
        "Lane": f"{method.lane.share:.0%} of the frame" if method.lane else "the whole frame",
    }


def _positions(frames: ScreenedFrames, method: Method, every: int, notes: list[str]) -> tuple[Positions, str]:
    """Return the frames' positions, and their source in words: the file, else the spacing, else GPS."""
    count = len(frames.names)
    listed = (
        method.table.positions(frames.names) if method.table else Positions(np.full(count, math.nan), frames.places)
    )
    fixes = frames.places if np.isnan(listed.places).all() else listed.places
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
    positions = Positions(method.start + track.chainage, places, track.uncertainty, fixes, fixes is frames.places)
    return positions, "distance along the GPS track"


def _standard_if_usable(card: Card, method: Method, notes: list[str]) -> Standard | None:
    """Return the standard, or None with a note if a missing scale or weight rules out an index."""
    if method.metres_per_pixel is None:
        notes.append("Without the scale there are counts, but no lengths, areas or index. Give --mm-per-pixel.")
        return None
    if unknown := [name for name, kind in zip(card.classes, method.kinds, strict=True) if kind is None]:
        notes.append(
            f"There is no index, since these classes have no weight: {', '.join(unknown)}. Map each to one of "
            f"{', '.join(method.standard.kinds)}, as in --classes {unknown[0]}=crack."
        )
        return None
    return method.standard


def _coverage_notes(sections: Sequence[Section]) -> list[str]:
    grades = Counter(section.grade for section in sections)
    notes = [f"{grades[NOT_SURVEYED]} of {len(sections)} sections were not surveyed."] * bool(grades[NOT_SURVEYED])
    if thin := sum(
        s.pci is not None and (s.surveyed_m or 0) < MAJORITY * ((s.end_m or 0) - (s.start_m or 0)) for s in sections
    ):
        notes.append(
            f"In {thin} sections the frames cover under half the length; the index stands for the covered length only."
        )
    return notes


def _distress(found: Measurement, names: Sequence[str], card: Card, method: Method, alignment: _Alignment) -> Distress:
    """Convert a measured track from pixels to metres, and place it on the road and the map."""
    track, scale, kind = found.track, method.metres_per_pixel or 0.0, method.kinds[found.track.index]
    reach = (track.extent[3] - track.extent[1]) / 2
    rear, route = alignment.chainage[track.frame], alignment.route
    middle = float(rear + alignment.sign * scale * (track.extent[1] + reach - alignment.layout.origins[track.frame, 1]))
    area = scale * found.length * method.standard.crack_width if found.area is None else scale**2 * found.area
    place = None
    if len(route) and route[0, 0] <= rear <= route[-1, 0]:
        place = place_at(route, middle)
    x0, y0, x1, y1 = (round(corner, 1) for corner in track.box)
    width, error = (1000 * scale * pixels for pixels in track.width or (0, 0))
    severity = kind.severity(width, error) if kind and width else None
    return Distress(
        frame=names[track.frame],
        label=card.classes[track.index],
        score=track.score,
        box=(x0, y0, x1, y1),
        chainage_m=None if math.isnan(middle) else round(middle, 2),
        length_m=round(scale * found.length, 3) if scale else None,
        area_m2=round(area, 4) if scale else None,
        place=place,
        reach_m=scale * reach,
        weight=kind.weight_at(severity) if kind else 0.0,
        frame_number=track.frame,
        width_mm=round(width, 2) or None,
        severity=severity,
        kind=next((name for name, known in method.standard.kinds.items() if known is kind), ""),
        outline=None if track.polygon is None else simplified(track.polygon),
    )


def place_at(route: Floats, chainage: float) -> tuple[float, float]:
    """Return the longitude and latitude at a chainage, interpolated in an (N, 3) `Survey.route`."""
    near = route[max(0, (after := int(route[:, 0].searchsorted(chainage))) - 1) : after + 1]
    longitude, latitude = (float(np.interp(chainage, near[:, 0], near[:, axis])) for axis in (1, 2))
    return round((longitude + 180) % 360 - 180, 7), round(latitude, 7)
