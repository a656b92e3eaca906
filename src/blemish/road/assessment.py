"""Turn scanned frames into distresses and graded sections. This pass is quick, as it runs no model."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from blemish.core.arrays import Flags, Floats
from blemish.core.card import Card
from blemish.core.polygons import simplified
from blemish.road.alignment import Alignment, align
from blemish.road.approach import track_approaches
from blemish.road.measurement import Measurement, measure_tracks
from blemish.road.method import Method
from blemish.road.outlines import measure_outlines
from blemish.road.scanning import read_frames
from blemish.road.screening import MAJORITY, ScreenedFrames
from blemish.road.sections import NOT_SURVEYED, Coverage, Distress, Section, SectionGrid
from blemish.road.standard import Standard
from blemish.road.tracking import track_distresses


@dataclass
class Survey:
    """The result of `blemish.survey`: the distresses, the graded sections, and what could not be surveyed.

    Chainage is the distance along the road, in metres.
    """

    frames: int
    """The number of frames, including skipped ones. Frames that `every` or the distance left out do not count."""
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
    stretches: list[tuple[float, float]] = field(default_factory=list)
    """The (start, end) chainage of each unbroken run of surveyed frames. It is empty without chainage."""
    sign: int = 1
    """1 if chainage rises as the vehicle goes, and -1 if it falls."""


def assess(path: Path, count: int, card: Card, method: Method, every: int) -> Survey:
    """Screen, place, track and grade the `count` scanned frames in the `frames.jsonl` file at `path`."""
    frames = ScreenedFrames(path, count, method.lane, card.rules.region, method.accept_unfamiliar, bool(method.view))
    notes = frames.notes
    if frames.in_perspective and not method.accept_unfamiliar:
        method = replace(method, metres_per_pixel=None)
    alignment = align(frames, method, every, notes)
    unplaced = np.flatnonzero(np.isnan(alignment.chainage)).tolist() if alignment.has_chainage else []
    reasons = dict.fromkeys(unplaced, "it has no position") | frames.skipped
    surveyed: Flags = np.ones(count, bool)
    surveyed[list(reasons)] = False
    if alignment.odometry:
        every_track = track_approaches(read_frames(path), alignment.odometry, surveyed, method.lane)
    else:
        every_track = track_distresses(read_frames(path), alignment.layout, surveyed, method.lane)
    strong = [track for track in every_track if track.score >= card.score_threshold]
    measured = (measure_outlines if any(track.outlines for track in strong) else measure_tracks)(strong, method.kinds)
    distresses = [_distress(found, frames.names, card, method, alignment) for found in measured]
    if unclear := sum(found.width_mm is not None and found.severity is None for found in distresses):
        notes.append(f"{unclear} distresses have no severity, as their width does not settle it. They count as heavy.")
    standard = _standard_if_usable(card, method, bool(method.view) or frames.in_perspective, notes)
    sections, gaps, stretches = _sections(alignment, surveyed, frames.seen_shares, distresses, method, standard)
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
        stretches=stretches,
        sign=alignment.sign,
    )


def _sections(
    alignment: Alignment,
    surveyed: Flags,
    seen_shares: Floats,
    distresses: list[Distress],
    method: Method,
    standard: Standard | None,
) -> tuple[list[Section], list[tuple[float, float]], list[tuple[float, float]]]:
    """Return the graded sections, the gaps and the surveyed stretches. Without chainage, the road is one section."""
    if not alignment.has_chainage:
        grade = None if surveyed.any() else NOT_SURVEYED
        return [Section(None, None, int(surveyed.sum()), len(distresses), grade=grade)], [], []
    lengths = widths = None
    if scale := method.metres_per_pixel:
        widths, lengths = (alignment.layout.sides * scale * (method.lane.share if method.lane else 1, 1)).T
    lost = method.drive.gaps if method.drive else ()
    coverage = Coverage(alignment.chainage, surveyed, alignment.sign, lengths, widths, seen_shares, lost)
    grid = SectionGrid(coverage, method.section)
    return grid.graded(distresses, standard), grid.gaps(), grid.stretches()


def _facts(alignment: Alignment, method: Method) -> dict[str, str]:
    scale, layout = method.metres_per_pixel, alignment.layout
    facts = {
        "Positions": alignment.source,
        "Scale": f"{1000 * scale:g} mm a pixel" if scale else "not given",
        "Direction": f"{layout.direction}; {layout.measured.sum()} steps were measured from the frames' overlap",
        "Lane": f"{method.lane.share:.0%} of the frame" if method.lane else "the whole frame",
    }
    if view := method.view:
        shown = "whole frames" if view.shows_frame else "it as from above"
        lane = f"{view.right - view.left:.1f} m wide, from {view.near:.1f} to {view.far:.1f} m ahead"
        facts["Scale"] = "from the ground file" if scale else "not given"
        facts["Direction"] = facts["Direction"].replace("up", "ahead", 1)
        facts["Lane"] = f"{'' if scale else 'very roughly '}{lane}; the model was shown {shown}"
    return facts


def _standard_if_usable(card: Card, method: Method, looks_ahead: bool, notes: list[str]) -> Standard | None:
    """Return the standard, or None with a note if a missing scale or weight rules out an index."""
    if method.metres_per_pixel is None:
        lack, remedy = (
            ("a ground file, a forward-facing camera", "--ground")
            if looks_ahead
            else ("the scale, a survey", "--mm-per-pixel")
        )
        notes.append(f"Without {lack} gives counts, but no lengths, areas or index. Give {remedy}.")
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


def _distress(found: Measurement, names: Sequence[str], card: Card, method: Method, alignment: Alignment) -> Distress:
    """Convert a measured track from pixels to metres, and place it on the road and the map."""
    track, scale, kind = found.track, method.metres_per_pixel or 0.0, method.kinds[found.track.index]
    reach = (track.extent[3] - track.extent[1]) / 2
    rear, route = alignment.chainage[track.frame], alignment.route
    ahead = track.extent[1] + reach - alignment.layout.origins[track.frame, 1]
    middle = float(rear + alignment.sign * (method.rough_scale or 0) * ahead)
    area = scale * found.length * method.standard.crack_width if found.area is None else scale**2 * found.area
    place = None
    if len(route) and route[0, 0] <= rear <= route[-1, 0]:
        place = place_at(route, middle)
    box, polygon = track.box, track.polygon
    if view := method.view:
        box, polygon = view.box_in_frame(box), None if polygon is None else view.in_frame(polygon)
    x0, y0, x1, y1 = (round(corner, 1) for corner in box)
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
        outline=None if polygon is None else simplified(polygon),
    )


def place_at(route: Floats, chainage: float) -> tuple[float, float]:
    """Return the longitude and latitude at a chainage, interpolated in an (N, 3) `Survey.route`."""
    near = route[max(0, (after := int(route[:, 0].searchsorted(chainage))) - 1) : after + 1]
    longitude, latitude = (float(np.interp(chainage, near[:, 0], near[:, axis])) for axis in (1, 2))
    return round((longitude + 180) % 360 - 180, 7), round(latitude, 7)
