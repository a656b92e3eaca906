"""`survey.json`: what a later survey of the same road is compared with."""

from pathlib import Path

import msgspec

from blemish.core.card import FORMAT_VERSION
from blemish.core.errors import BlemishError
from blemish.core.files import write_file
from blemish.inference.model_file import parse_metadata
from blemish.road.assessment import Survey
from blemish.road.scanning import FRAMES_FILE
from blemish.road.sections import Section
from blemish.road.standard import Standard

RECORD_FILE = "survey.json"


class Damage(msgspec.Struct, frozen=True, array_like=True):
    """A distress, as far as the index depends on it."""

    label: str
    chainage_m: float
    reach_m: float
    weighted_m2: float


class Record(msgspec.Struct, frozen=True):
    """The contents of the file. Its fields are as in `Survey`."""

    model: str
    """The model's checksum."""
    standard: Standard
    sections: list[Section]
    stretches: list[tuple[float, float]]
    route: list[tuple[float, float, float]]
    damage: list[Damage]
    sign: int
    format_version: int = FORMAT_VERSION


def write_record(path: Path, survey: Survey, model: str, standard: Standard) -> None:
    damage = [
        Damage(found.label, found.chainage_m, round(found.reach_m, 2), round(found.weight * (found.area_m2 or 0), 5))
        for found in survey.distresses
        if found.chainage_m is not None
    ]
    route = [(round(at, 2), round(x, 7), round(y, 7)) for at, x, y in survey.route.tolist()]
    write_file(
        path,
        msgspec.json.encode(Record(model, standard, survey.sections, survey.stretches, route, damage, survey.sign)),
    )


def read_record(folder: Path) -> Record:
    """Read the record in a survey's folder. Raise `BlemishError` if there is none."""
    if (path := folder / RECORD_FILE).is_file():
        return parse_metadata(path.read_text("utf-8", "replace"), path, Record)
    if (folder / FRAMES_FILE).is_file():
        raise BlemishError(f"{folder} has no {RECORD_FILE} yet. Repeat its `blemish survey` command with --resume.")
    raise BlemishError(f"{folder} holds no survey. Give the --out folder of `blemish survey`.")
