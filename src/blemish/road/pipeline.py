"""One survey from start to end."""

import math
from pathlib import Path
from typing import get_args

from blemish.core.errors import BlemishError
from blemish.core.files import check_outside, remove_partial_files, write_file
from blemish.data.classes import parse_classes
from blemish.data.dataset import LEARNS_FROM_BOXES
from blemish.inference.model import Model
from blemish.report.model_report import REPORT_FILE
from blemish.road.assessment import Method, Survey, assess
from blemish.road.files import TABLE_FILES, write_tables
from blemish.road.footage import open_footage
from blemish.road.lane import Lane
from blemish.road.layout import Direction
from blemish.road.page import write_report
from blemish.road.positions import PositionTable, filled, heading
from blemish.road.scanning import FRAMES_FILE, scan
from blemish.road.settings import Settings
from blemish.road.standard import STANDARD_FILE, read_standard


def run_survey(model: Model, frames: Path, out: Path, settings: Settings) -> Survey:
    """Scan the frames, assess the road, and write the tables and the report to `out`.

    Nothing is written until the settings and their files are checked.
    """
    method = _method(model, settings)
    footage = open_footage(frames, settings.every)
    _check_out(out, frames, settings)
    if method.table and (names := footage.names):
        heading(filled(method.table.positions(names).chainage), names)  # a wrong file is refused now, not in hours
    count = scan(model, footage, out / FRAMES_FILE, settings.every, settings.scheduler)
    survey = assess(out / FRAMES_FILE, count, model.card, method, settings.every)
    write_tables(survey, out)
    if not (out / STANDARD_FILE.name).exists():
        write_file(out / STANDARD_FILE.name, Path(settings.standard or STANDARD_FILE).read_bytes())
    write_report(survey, out, frames.resolve().name, footage, model, method.standard)
    remove_partial_files(out)
    return survey


def _method(model: Model, settings: Settings) -> Method:
    """Check the settings, read the files that they name, and return how the road is to be assessed."""
    if not LEARNS_FROM_BOXES[model.card.task]:
        raise BlemishError(
            "A survey needs boxes or outlines, and this model classifies whole images. Give a detector, such as "
            "pavement, or a segmenter."
        )
    amounts = {"mm-per-pixel": settings.mm_per_pixel, "section": settings.section, "every": settings.every}
    for name, amount in {**amounts, "spacing": settings.spacing and abs(settings.spacing)}.items():
        if amount is not None and not 0 < amount < 1e6:
            raise BlemishError(f"--{name} must be above 0 and below a million, not {amount:g}.")
    if not math.isfinite(settings.start):
        raise BlemishError("--start must be a number of metres.")
    if settings.direction not in (None, *get_args(Direction)):
        raise BlemishError(f"--direction must be one of {', '.join(get_args(Direction))}, not {settings.direction!r}.")
    scale = settings.mm_per_pixel or model.card.rules.mm_per_pixel
    standard = read_standard(Path(settings.standard) if settings.standard else None)
    return Method(
        standard=standard,
        kinds=standard.kinds_of(model.card.classes, parse_classes(settings.classes) if settings.classes else {}),
        metres_per_pixel=scale and scale / 1000,
        table=PositionTable(Path(settings.positions)) if settings.positions else None,
        spacing=settings.spacing,
        start=settings.start,
        section=settings.section,
        direction=settings.direction,
        lane=Lane(Path(settings.mask)) if settings.mask else None,
        accept_unfamiliar=settings.accept_unfamiliar,
    )


def _check_out(out: Path, frames: Path, settings: Settings) -> None:
    if out.is_file():
        raise BlemishError(f"{out} is a file. Give a folder for the survey.")
    if frames.is_dir():
        check_outside(out, frames, "the folder of frames")
    if (out / FRAMES_FILE).exists():
        if not settings.resume:
            raise BlemishError(
                f"{out} already holds a survey. Pass --resume to go on with it, or choose another --out."
            )
    elif taken := [name for name in (*TABLE_FILES, REPORT_FILE) if (out / name).exists()]:
        raise BlemishError(f"{out} already holds {taken[0]}, which a survey would replace. Choose another --out.")
