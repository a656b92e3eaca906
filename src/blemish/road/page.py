"""Write a survey's `report.html`, and the repair list that it offers."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from blemish.core.arrays import Size
from blemish.core.errors import UnreadableImageError
from blemish.core.images import fit_within, read_image
from blemish.core.results import Detection
from blemish.evaluation.answer import Answer
from blemish.inference.executors import Source
from blemish.inference.model import Model
from blemish.report.charts import Strip, chart_uri, route_chart, strip_chart
from blemish.report.model_report import REPORT_FILE
from blemish.report.pages import Thumbnail, data_uri, jpeg_uri, write_page
from blemish.road.assessment import Survey
from blemish.road.birds_eye import BirdsEye
from blemish.road.files import REPAIRS_FILE, section_line, write_repairs
from blemish.road.footage import Footage
from blemish.road.method import Method
from blemish.road.positions import to_local_metres
from blemish.road.repairs import Repair, quantities_of, repair_list
from blemish.road.sections import NOT_SURVEYED, Distress, Section

_WORST_SECTIONS, _PICTURES_EACH, LISTED_SECTIONS = 5, 3, 1000
STRIP_INCHES = (10.5, 4.4)
"""The width of the chart along the road, for a desktop and for a phone."""
_BEST_TO_WORST = ("#2c7bb6", "#abd9e9", "#fee090", "#f46d43", "#a50026")
_GREY, _UNGRADED = "#c8c8c8", "#59636e"


def format_chainage(metres: float | None) -> str:
    """Format metres as in `K232+340`. None gives an empty string."""
    if metres is None:
        return ""
    kilometres, rest = divmod(round(abs(metres)), 1000)
    return f"{'−' if metres < -0.5 else ''}K{kilometres}+{rest:03}"


def write_report(survey: Survey, out: Path, title: str, footage: Footage, model: Model, method: Method) -> None:
    """Write the report into the folder `out`, reading the worst sections' pictures again from `footage`."""
    standard = method.standard
    graded = [section for section in survey.sections if section.pci is not None]
    repairs = repair_list(survey)
    write_repairs(repairs, out / REPAIRS_FILE)
    grades = standard.best_to_worst()
    colours = {g: _BEST_TO_WORST[round(4 * n / max(1, len(grades) - 1))] for n, g in enumerate(grades)} | {
        NOT_SURVEYED: _GREY
    }
    worst = repairs[:_WORST_SECTIONS]
    numbers = [repair.number for repair in worst]
    pictures = _pictures(survey, [repair.section for repair in worst], footage, model, method.view)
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
        answer=_answer(survey, repairs),
        totals=quantities_of(survey.distresses),
        strips=_strips(survey, bool(graded), colours, numbers),
        route=_route(survey, colours, numbers),
        repairs=repairs,
        most_listed=LISTED_SECTIONS,
        download=(REPAIRS_FILE, data_uri("text/csv", (out / REPAIRS_FILE).read_bytes())),
        worst=list(zip(worst, pictures, strict=True)),
        span=_span,
    )


def format_span(start: float | None, end: float | None) -> str:
    return "All frames" if start is None else f"{format_chainage(start)} to {format_chainage(end)}"


def _span(section: Section) -> str:
    return format_span(section.start_m, section.end_m)


def _answer(survey: Survey, repairs: Sequence[Repair]) -> Answer:
    """Say where to repair first. Road that was not seen is never called sound."""
    skipped = survey.frames - survey.surveyed_frames
    unseen = [f"{skipped:,} of {survey.frames:,} frames could not be surveyed."] * bool(skipped)
    if not survey.surveyed_frames:
        return Answer("unknown", "Nothing could be surveyed", unseen, "Read `skipped.csv`, which gives the reasons.")
    if not repairs:
        step = "Check a few frames by eye, since the model misses some distress."
        return Answer("none found", "No distress was found in the surveyed frames", unseen, step)
    _, section, quantities = repairs[0]
    kinds = ", ".join(f"{quantity.count} × {quantity.title}" for quantity in quantities)
    if section.start_m is None:
        step = "Give --positions, so that stretches can be ranked."
        return Answer("found", f"Distresses found: {section.distresses:,}", [f"They are {kinds}.", *unseen], step)
    rank = "the most distresses" if section.pci is None else f"the lowest PCI, {section.pci:.1f} ({section.grade})"
    reasons = [
        f"It has {rank}{': ' * bool(kinds)}{kinds}.",
        f"{len(repairs):,} of {len(survey.sections):,} sections show distress.",
        *unseen,
    ]
    step = "Look at the pictures of the worst stretches, and confirm them on site."
    return Answer("found", f"The worst stretch is {_span(section)}", reasons, step)


def _strips(survey: Survey, is_graded: bool, colours: Mapping[str, str], worst: Sequence[int]) -> list[str]:
    """Return the chart of index or distress count along the road at each width, or nothing without chainage."""
    sections = survey.sections
    if sections[0].start_m is None:
        return []
    top = 100 if is_graded else max(1, *(section.distresses for section in sections))
    heights = [
        top if s.grade == NOT_SURVEYED else max(1.0, s.pci or 0) if is_graded else s.distresses for s in sections
    ]
    edges = [*(section.start_m or 0 for section in sections), sections[-1].end_m or 0]
    coverage = None
    if sections[0].surveyed_m is not None:
        coverage = (np.array([section.surveyed_m for section in sections]) / np.diff(edges).clip(0.01)).tolist()
    strip = Strip(edges, heights, [section.grade or "" for section in sections], coverage, worst)
    name = "estimated PCI" if is_graded else "distresses"
    return [
        chart_uri(strip_chart(strip, {**colours, "": _UNGRADED}, name, format_chainage, inches))
        for inches in STRIP_INCHES
    ]


def _route(survey: Survey, colours: Mapping[str, str], worst: Sequence[int]) -> str | None:
    """Return the map of sections coloured by grade as a data URI, or None without coordinates."""
    lines = {number: line for number, section in enumerate(survey.sections) if (line := section_line(section, survey))}
    if not lines:
        return None
    sections, origin = [survey.sections[number] for number in lines], np.array(lines[min(lines)][0])
    paths = [to_local_metres(origin + (np.array(line) - origin + 180) % 360 - 180, origin) for line in lines.values()]
    ends = (format_chainage(sections[0].start_m), format_chainage(sections[-1].end_m))
    ranked = [list(lines).index(number) if number in lines else -1 for number in worst]
    return chart_uri(route_chart(paths, [colours.get(s.grade or "", _UNGRADED) for s in sections], ends, ranked))


def _pictures(
    survey: Survey, sections: Sequence[Section], footage: Footage, model: Model, view: BirdsEye | None
) -> list[list[Thumbnail]]:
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
            pictures[number] = _thumbnail(name, source, shown[number], model, view)
    return [[pictures[number] for number in own if number in pictures] for own in numbers]


def _thumbnail(name: str, source: Source, shown: Sequence[Distress], model: Model, view: BirdsEye | None) -> Thumbnail:
    """Return a frame with its distresses. Of a forward view, only the near road is kept, where they can be made out."""
    x0, y0, crop = 0, 0, None
    if view:
        (left, top, right, bottom), margin = view.box_in_frame((0, 0, *view.size)), view.frame_size[1] / 20
        x0, y0, x1, y1 = (
            np.clip((left, top - margin, right, bottom + margin), 0, view.frame_size * 2).astype(int).tolist()
        )
        crop = x0, y0, x1, y1

    def size_of(whole: Size) -> Size:
        return (crop[2] - x0, crop[3] - y0) if crop else whole

    picture = read_image(
        source, lambda size: fit_within(size_of(size), 960 if view else 640), model.bit_depth, window=crop
    )
    boxes = [
        Detection(
            found.label,
            found.score,
            (found.box[0] - x0, found.box[1] - y0, found.box[2] - x0, found.box[3] - y0),
            found.outline and tuple((x - x0, y - y0) for x, y in found.outline),
        )
        for found in shown
    ]
    caption = format_chainage(shown[0].chainage_m)
    return Thumbnail(jpeg_uri(picture.pixels), size_of(picture.size), caption, name, found=boxes)
