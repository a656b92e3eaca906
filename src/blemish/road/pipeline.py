"""One survey from start to end."""

import math
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np

from blemish.core.errors import BlemishError
from blemish.core.files import check_outside, remove_partial_files, write_file
from blemish.data.classes import parse_classes
from blemish.data.dataset import LEARNS_FROM_BOXES
from blemish.inference.model import Model
from blemish.report.model_report import REPORT_FILE
from blemish.road.alignment import locate
from blemish.road.assessment import Survey, assess
from blemish.road.birds_eye import METRES_PER_PIXEL, BirdsEye
from blemish.road.drive import Drive, drive_on_track
from blemish.road.files import TABLE_FILES, write_tables
from blemish.road.footage import Footage, open_footage
from blemish.road.gps import is_track
from blemish.road.ground import Ground, read_ground
from blemish.road.lane import Lane
from blemish.road.layout import Direction
from blemish.road.method import Method
from blemish.road.page import write_report
from blemish.road.positions import PositionTable, filled, heading
from blemish.road.record import RECORD_FILE, write_record
from blemish.road.scanning import FRAMES_FILE, scan
from blemish.road.settings import Settings
from blemish.road.standard import STANDARD_FILE, read_standard
from blemish.road.viewpoint import Sample, fitted_to, guessed_view, lane_view, read_sample

_SAMPLE_STEP, _BLIND_STEP = 0.7, 0.25
"""Metres between the frames that show how the camera looks, and between those from above without a scale."""
_VIEWS_OF_EACH_PLACE, _FRAMES_OF_EACH_PLACE = 3.0, 2.5


def run_survey(model: Model, frames: Path, out: Path, settings: Settings) -> Survey:
    """Scan the frames, assess the road, and write the tables and the report to `out`.

    Nothing is written until the settings and their files are checked.
    """
    method = _method(model, settings)
    ground = read_ground(Path(settings.ground)) if settings.ground else None
    footage = open_footage(frames, settings.every)
    _check_out(out, frames, settings)
    if method.table and (names := footage.names):
        heading(filled(method.table.positions(names).chainage), names)  # a wrong file is refused now, not in hours
    footage, method = _prepared(model, footage, method, ground, settings)
    count = scan(model, footage, method.view, out / FRAMES_FILE, settings.every, settings.scheduler)
    survey = assess(out / FRAMES_FILE, count, model.card, method, settings.every)
    write_tables(survey, out)
    write_record(out / RECORD_FILE, survey, model.checksum, method.standard)
    if not (out / STANDARD_FILE.name).exists():
        write_file(out / STANDARD_FILE.name, Path(settings.standard or STANDARD_FILE).read_bytes())
    write_report(survey, out, frames.resolve().name, footage, model, method)
    remove_partial_files(out)
    return survey


def _prepared(
    model: Model, footage: Footage, method: Method, ground: Ground | None, settings: Settings
) -> tuple[Footage, Method]:
    """Find out how the camera looks at the road, and keep only the frames that are needed to see all of it."""
    drive = None
    if settings.positions and not method.table:
        drive = drive_on_track(Path(settings.positions), footage.clock(), settings)
    sample = read_sample(footage.only(drive.by_distance(_SAMPLE_STEP)) if drive else footage, model.bit_depth)
    method = replace(method, is_video=not footage.names)
    if view := _view(model, sample, ground, settings):
        lane = Lane(Path(settings.mask), view) if settings.mask else None
        method = replace(method, view=view, lane=lane, metres_per_pixel=METRES_PER_PIXEL if ground else None)
    if (view or settings.step) and method.is_video and not drive and (method.table or method.spacing):
        names, notes = footage.all_names(), list[str]()
        positions, source = locate(names, np.full((len(names), 2), math.nan), method, settings.every, notes)
        heading(positions.chainage, names)
        drive = Drive(positions, source, notes, [], np.zeros(0, int))
    if drive is None:
        if settings.step:
            raise BlemishError("--step needs a GPS track, or a video with --positions or --spacing. Use --every.")
        return footage, method
    numbers = drive.by_distance(settings.step or _step(method, sample))
    if footage.names:  # photos without a position are listed as skipped
        numbers = np.union1d(numbers, np.flatnonzero(np.isnan(drive.positions.chainage)))
    footage, drive = footage.only(numbers), drive.only(numbers)
    heading(drive.positions.chainage, footage.all_names())
    return footage, replace(method, drive=drive)


def _view(model: Model, sample: Sample | None, ground: Ground | None, settings: Settings) -> BirdsEye | None:
    """Return the part of the lane to inspect, or None if frames are inspected whole, as from above."""
    has_scale = bool(settings.mm_per_pixel)
    is_overruled = settings.direction not in (None, "up") or (has_scale and settings.accept_unfamiliar)
    if sample is None or is_overruled or model.card.rules.region:
        return None
    view = lane_view(sample, ground) if ground else guessed_view(sample, has_scale)
    return view and fitted_to(model, view, sample, ground.show if ground else None)


def _step(method: Method, sample: Sample | None) -> float:
    """Return the metres between frames at which each piece of road is seen several times."""
    if view := method.view:
        return (view.far - view.near) / _VIEWS_OF_EACH_PLACE
    if sample and method.metres_per_pixel:
        return method.metres_per_pixel * min(sample.size) / _FRAMES_OF_EACH_PLACE
    return _BLIND_STEP


def _method(model: Model, settings: Settings) -> Method:
    """Check the settings, read the files that they name, and return how the road is to be assessed."""
    if not LEARNS_FROM_BOXES[model.card.task]:
        raise BlemishError(
            "A survey needs boxes or outlines, and this model classifies whole images. Give a detector, such as "
            "pavement, or a segmenter."
        )
    amounts = {"mm-per-pixel": settings.mm_per_pixel, "section": settings.section, "every": settings.every}
    for name, amount in {
        **amounts,
        "step": settings.step,
        "spacing": settings.spacing and abs(settings.spacing),
    }.items():
        if amount is not None and not 0 < amount < 1e6:
            raise BlemishError(f"--{name} must be above 0 and below a million, not {amount:g}.")
    if not math.isfinite(settings.start):
        raise BlemishError("--start must be a number of metres.")
    if settings.direction not in (None, *get_args(Direction)):
        raise BlemishError(f"--direction must be one of {', '.join(get_args(Direction))}, not {settings.direction!r}.")
    if settings.ground and (settings.mm_per_pixel or settings.direction):
        raise BlemishError("--ground gives the scale and the direction. Leave out --mm-per-pixel and --direction.")
    if settings.ground and model.card.rules.region:
        raise BlemishError("A model with a region of interest cannot be used with --ground. Give --mask in its place.")
    has_track = bool(settings.positions and is_track(Path(settings.positions)))
    if not abs(settings.time_offset) < 1e10:
        raise BlemishError("--time-offset must be a number of seconds.")
    if (settings.time_offset or settings.start_time) and not has_track:
        raise BlemishError("--time-offset and --start-time need a GPX or NMEA track as --positions.")
    if has_track and settings.spacing:
        raise BlemishError("The GPS track gives the distances. Leave out --spacing.")
    scale = settings.mm_per_pixel or model.card.rules.mm_per_pixel
    standard = read_standard(Path(settings.standard) if settings.standard else None)
    return Method(
        standard=standard,
        kinds=standard.kinds_of(model.card.classes, parse_classes(settings.classes) if settings.classes else {}),
        metres_per_pixel=scale and scale / 1000,
        table=PositionTable(Path(settings.positions)) if settings.positions and not has_track else None,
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
    elif taken := [name for name in (*TABLE_FILES, RECORD_FILE, REPORT_FILE) if (out / name).exists()]:
        raise BlemishError(f"{out} already holds {taken[0]}, which a survey would replace. Choose another --out.")
