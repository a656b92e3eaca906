"""A survey's slow pass: running the model on each frame, and appending the results to a file that can be resumed."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec

from blemish.core.card import FORMAT_VERSION
from blemish.core.errors import BlemishError
from blemish.core.logs import progress
from blemish.inference.executors import fetched, spread
from blemish.inference.model import Model
from blemish.inference.model_file import parse_metadata
from blemish.road.birds_eye import BirdsEye
from blemish.road.footage import Footage
from blemish.road.frame import Frame
from blemish.road.inspection import checksum_of, inspect_frames, inspect_views
from blemish.road.registration import Texture, shift_between, texture

FRAMES_FILE = "frames.jsonl"

_REVISION = 2


class Scan(msgspec.Struct, frozen=True):
    """The file's first line: the settings that its rows depend on."""

    model: str
    tile: int | None
    bit_depth: int | None
    every: int
    format_version: int = FORMAT_VERSION
    revision: int = 1
    """Rises when rows gain something that a survey needs. Older rows are then scanned again."""
    video: str | None = None
    """The video file's SHA-256 digest."""
    selection: int | None = None
    """A checksum of the frames that were chosen by distance, if they were."""
    view: BirdsEye | None = None
    """For a forward-facing camera, the view whose coordinates the rows have."""


def read_frames(path: Path) -> Iterator[Frame]:
    """Yield the frames that the file holds, in order."""
    return (frame for frame, _ in _rows(path))


def _rows(path: Path) -> Iterator[tuple[Frame, int]]:
    """Yield each frame with the length of its line, and skip an incomplete last line."""
    decoder = msgspec.json.Decoder(Frame)
    with path.open("rb") as file:
        file.readline()
        try:
            yield from ((decoder.decode(line), len(line)) for line in file if line.endswith(b"\n"))
        except msgspec.DecodeError as error:
            raise BlemishError(f"{path} is damaged: {error}. Survey again into a new folder.") from error


def scan(model: Model, footage: Footage, view: BirdsEye | None, path: Path, every: int, scheduler: str | None) -> int:
    """Inspect the frames that the file at `path` lacks, append them, and return how many frames it then holds."""
    settings = Scan(
        model.checksum,
        model.tile,
        model.bit_depth,
        every,
        FORMAT_VERSION,
        _REVISION,
        footage.digest,
        footage.selection,
        view,
    )
    done, whole_bytes = _progress(path, settings, footage)
    # The last frame that is done is looked at again, since the next one is measured from it.
    job = partial(inspect_views, view) if view else inspect_frames
    seen, before = spread(model, job, footage.frames(max(0, done - 1)), scheduler, bool(footage.names)), None
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file, progress("Surveying") as advance:
        os.truncate(path, whole_bytes)
        if not whole_bytes:
            file.write(msgspec.json.encode(settings) + b"\n")
        for number, (frame, small) in enumerate(seen, max(0, done - 1)):
            current: Texture | None = None if small is None else texture(small, frame.size)
            if number >= done:
                frame.shift = before and current and shift_between(before, current)
                file.write(msgspec.json.encode(frame) + b"\n")
                file.flush()
                done += 1
            before = current
            advance((number + 1) / footage.total, f"{number + 1} frames")
    return done


def _progress(path: Path, settings: Scan, footage: Footage) -> tuple[int, int]:
    """Return how many stored frames still hold, and the length of the file up to the last of them."""
    if not path.is_file():
        return 0, 0
    with path.open("rb") as file:
        if not (header := file.readline()).endswith(b"\n"):
            if not msgspec.json.encode(settings).startswith(header):
                raise BlemishError(f"{path} is not from this survey. Choose another --out.")
            return 0, 0
    stored = parse_metadata(header.decode(errors="replace"), path, Scan)
    if any(getattr(stored, name) != getattr(settings, name) for name in ("model", "tile", "bit_depth", "every")):
        raise BlemishError(
            f"{path.parent} holds a survey with another model, --tile, --bit-depth or --every. Repeat those, or "
            "change --out."
        )
    if footage.names:
        _check_names(path, footage, stored.selection == settings.selection)
    if stored.revision != settings.revision:
        return 0, 0
    if stored.video != settings.video:
        raise BlemishError(
            f"{path.parent} holds a survey of other frames, or the video has changed since. Choose another --out."
        )
    if stored != settings:  # other frames were chosen, or another part of them
        return 0, 0
    done, whole_bytes = 0, len(header)
    sources = footage.frames(0)
    for frame, length in _rows(path):
        if footage.names and frame.checksum != checksum_of(fetched(next(sources)[1])):
            break
        done, whole_bytes = done + 1, whole_bytes + length
    return done, whole_bytes


def _check_names(path: Path, footage: Footage, in_order: bool) -> None:
    """Refuse a folder that lacks a stored frame or, with `in_order`, does not begin with them. More may follow."""
    names, known = footage.names, set(footage.folder_names)
    for number, frame in enumerate(read_frames(path)):
        if frame.name not in (names[number : number + 1] if in_order else known):
            raise BlemishError(
                f"{path.parent} holds a survey of other frames: {frame.name} is gone, or frames were added before it. "
                "Choose another --out."
            )
