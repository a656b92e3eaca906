"""Write a survey's `report.html`."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from blemish.core.errors import UnreadableImageError
from blemish.core.images import fit_within, read_image
from blemish.core.results import Detection
from blemish.inference.model import Model
from blemish.report.charts import chart_uri, route_chart, strip_chart
from blemish.report.model_report import REPORT_FILE
from blemish.report.pages import Thumbnail, jpeg_uri, write_page
from blemish.road.assessment import Survey
from blemish.road.files import section_line
from blemish.road.footage import Footage
from blemish.road.positions import to_local_metres
from blemish.road.sections import NOT_SURVEYED, Distress, Section
from blemish.road.standard import Standard

_WORST_SECTIONS, _PICTURES_EACH, _LISTED_SECTIONS = 5, 3, 30
_BEST_TO_WORST = ("#2c7bb6", "#abd9e9", "#fee090", "#f46d43", "#a50026")
_GREY, _UNGRADED = "#c8c8c8", "#59636e"


def format_chainage(metres: float | None) -> str:
    """Format metres as in `K232+340`. None gives an empty string."""
    if metres is None:
        return ""
    kilometres, rest = divmod(round(abs(metres)), 1000)
    return f"{'−' if metres < -0.5 else ''}K{kilometres}+{rest:03}"


def write_report(survey: Survey, out: Path, title: str, footage: Footage, model: Model, standard: Standard) -> None:
    """Write the report into the folder `out`, reading the worst sections' pictures again from `footage`."""
    graded = [section for section in survey.sections if section.pci is not None]
    ranked = sorted(
        (s for s in survey.sections if s.distresses or s.damage_ratio),
        key=lambda s: (s.pci is None, s.pci or 0, -s.distresses),
    )
    grades = standard.best_to_worst()
    colours = {g: _BEST_TO_WORST[round(4 * n / max(1, len(grades) - 1))] for n, g in enumerate(grades)} | {
        NOT_SURVEYED: _GREY
    }
    totals: dict[str, list[float]] = defaultdict(lambda: [0, 0.0, 0.0])
    for found in survey.distresses:
        for column, amount in enumerate((1, found.length_m or 0, found.area_m2 or 0)):
            totals[found.label][column] += amount
    worst = ranked[:_WORST_SECTIONS]
    write_page(
        out / REPORT_FILE,
        "survey.html",
        title=title,
        survey=survey,
        model=model,
        standard=standard,
        has_scale=any(section.surveyed_m is not None for section in survey.sections),
        surveyed_m=sum(section.surveyed_m or 0 for section in survey.sections),
        mean_index=np.average([s.pci or 0 for s in graded], weights=[max(s.surveyed_m or 0, 1e-9) for s in graded])
        if graded
        else None,
        grades=Counter(section.grade for section in survey.sections),
        colours=colours,
        totals=totals,
        strip=_strip(survey, bool(graded), colours),
        route=_route(survey, colours),
        listed=ranked[:_LISTED_SECTIONS],
        worst=list(zip(worst, _pictures(survey, worst, footage, model), strict=True)),
        stake=format_chainage,
    )


def _strip(survey: Survey, is_graded: bool, colours: Mapping[str, str]) -> str | None:
    """Return the chart of index or distress count along the road as a data URI, or None without chainage."""
    sections = survey.sections
    if sections[0].start_m is None:
        return None
    top = 100 if is_graded else max(1, *(section.distresses for section in sections))
    heights = [
        top if s.grade == NOT_SURVEYED else max(1.0, s.pci or 0) if is_graded else s.distresses for s in sections
    ]
    edges = [*(section.start_m or 0 for section in sections), sections[-1].end_m or 0]
    kinds = [section.grade or "" for section in sections]
    name = "estimated PCI" if is_graded else "distresses"
    blanks = [(start, end - start) for start, end in survey.gaps]
    return chart_uri(
        strip_chart(edges, heights, kinds, {**colours, "": _UNGRADED}, blanks, NOT_SURVEYED, name, format_chainage)
    )


def _route(survey: Survey, colours: Mapping[str, str]) -> str | None:
    """Return the map of sections coloured by grade as a data URI, or None without coordinates."""
    lines = [(section, line) for section in survey.sections if (line := section_line(section, survey))]
    if not lines:
        return None
    origin = np.array(lines[0][1][0])
    paths = [to_local_metres(origin + (np.array(line) - origin + 180) % 360 - 180, origin) for _, line in lines]
    ends = (format_chainage(lines[0][0].start_m), format_chainage(lines[-1][0].end_m))
    return chart_uri(route_chart(paths, [colours.get(section.grade or "", _UNGRADED) for section, _ in lines], ends))


def _pictures(survey: Survey, sections: Sequence[Section], footage: Footage, model: Model) -> list[list[Thumbnail]]:
    """Return, for each section, thumbnails of the frames that show its most damaging distresses."""

    def heaviest(section: Section) -> list[int]:
        inside = (
            d
            for d in survey.distresses
            if d.chainage_m is None
            or (section.start_m or 0) - d.reach_m <= d.chainage_m <= (section.end_m or 0) + d.reach_m
        )
        top = heapq.nlargest(5 * _PICTURES_EACH, inside, key=lambda d: (d.weight * (d.area_m2 or 0), d.score))
        return list(dict.fromkeys(found.frame_number for found in top))[:_PICTURES_EACH]

    numbers = [heaviest(section) for section in sections]
    shown: dict[int, list[Distress]] = {number: [] for own in numbers for number in own}
    for found in survey.distresses:
        shown.get(found.frame_number, []).append(found)
    pictures = {}
    for number, (name, source) in footage.frames_at(sorted(shown)):
        with suppress(UnreadableImageError):  # a frame that has gone since it was scanned
            picture = read_image(source, lambda size: fit_within(size, 640), model.bit_depth)
            boxes = [Detection(found.label, found.score, found.box) for found in shown[number]]
            pictures[number] = Thumbnail(
                jpeg_uri(picture.pixels), picture.size, format_chainage(shown[number][0].chainage_m), name, found=boxes
            )
    return [[pictures[number] for number in own if number in pictures] for own in numbers]
