"""A survey's slow pass: running the model on each frame, and appending the results to a file that can be resumed."""

import os
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import compress, tee
from pathlib import Path

import msgspec
import numpy as np

from blemish.core.arrays import Pixels, Size, Window
from blemish.core.boxes import Boxes
from blemish.core.card import FORMAT_VERSION
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.images import fit_within, read_pages
from blemish.core.logs import progress
from blemish.core.polygons import bounds
from blemish.inference.executors import Source, fetched, spread
from blemish.inference.model import Model
from blemish.inference.model_file import parse_metadata
from blemish.inference.predictor import Decoded
from blemish.road.birds_eye import BirdsEye
from blemish.road.footage import Footage, Place, place_in_exif
from blemish.road.perspective import Convergence, convergence
from blemish.road.registration import Texture, shift_between, texture, thumbnail
from blemish.road.repeats import texture_hash
from blemish.tasks.base import Outline

FRAMES_FILE = "frames.jsonl"

_PIECE_SHARE = 0.6
"""Boxes are kept down to this share of the model's threshold, since a weak one can carry a crack across a frame."""
_REVISION = 2
_BLACK, _WHITE = 12, 250
_LARGEST_SIDE, _VIEW_THUMBNAIL = 2560, 128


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


class Frame(msgspec.Struct, omit_defaults=True):
    """One row of the file: what was found in a frame, and how the frame relates to the one before."""

    name: str
    size: Size
    boxes: list[tuple[int, float, float, float, float, float]] = []
    """Each box's class index, score and corners."""
    outlines: list[tuple[bytes, float, float]] = []
    """From a segmenter, for each box: the polygon's points as float32, its width, and the error of that, in pixels."""
    tiles: int = 0
    shift: tuple[float, float] | None = None
    """The offset of its corner from that of the frame before, if that could be measured."""
    place: Place | None = None
    objection: str | None = None
    """Why the frame is out of distribution, if it is."""
    unseen: list[Window] = []
    """The areas that are out of distribution."""
    error: str | None = None
    checksum: int | None = None
    """The CRC-32 of its file. None for a frame of a video."""
    blank: bool = False
    texture_hash: bytes = b""
    convergence: Convergence | None = None

    def found(self) -> Boxes:
        """Return the boxes as arrays."""
        rows = np.array(self.boxes, float).reshape(-1, 6)
        return Boxes(rows[:, 2:], rows[:, 0].astype(int), rows[:, 1])

    def outlined(self) -> list[Outline]:
        """Return each box's outline, or none if the model is a detector."""
        return [Outline(np.frombuffer(points, np.float32).reshape(-1, 2), *widths) for points, *widths in self.outlines]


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
    job = partial(_scan_views, view) if view else _scan_batch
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
        if footage.names and frame.checksum != _checksum(fetched(next(sources)[1])):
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


def _checksum(source: Source) -> int | None:
    return zlib.crc32(source) if isinstance(source, bytes) else None


def _scan_batch(model: Model, run: list[tuple[str, Source]]) -> list[tuple[Frame, Pixels | None]]:
    sources, again = tee(fetched(source) for _, source in run)
    pictures = model.predictor.read_in_stages(again)
    return [_frame(model, name, source, p) for (name, _), source, p in zip(run, sources, pictures, strict=True)]


def _scan_views(view: BirdsEye, model: Model, run: list[tuple[str, Source]]) -> list[tuple[Frame, Pixels | None]]:
    return [_view_frame(view, model, name, fetched(source)) for name, source in run]


def _view_frame(view: BirdsEye, model: Model, name: str, source: Source) -> tuple[Frame, Pixels | None]:
    """Inspect a forward-facing camera's frame as `_frame` does, with the row in the coordinates of the view."""
    tiler = model.predictor.tiler
    try:
        whole, *others = read_pages(source, lambda size: fit_within(size, _LARGEST_SIDE), model.bit_depth)
        if whole.size != view.frame_size:
            raise UnreadableImageError(f"at {whole.size[0]}x{whole.size[1]} it is not the size of the other frames")
        above = view.render(whole.pixels, tiler.scaled(view.size, tiler.tile_for(view.size) if model.tile else None))
        shown = model.predictor.read(source) if view.shows_frame else Decoded(above, view.size, others)
    except UnreadableImageError as error:
        return _frame(model, name, source, error)
    small = thumbnail(above, view.size, _VIEW_THUMBNAIL)
    frame, _ = _frame(model, name, source, shown, small)
    if frame.error:
        return frame, None
    if view.shows_frame:
        _carry_over(frame, view)
    frame.outlines = [(points, 0, 0) for points, _, _ in frame.outlines]  # no view is fine enough for a width
    # Markings and wheel tracks look the same wherever the vehicle is, and would hide how far it moved.
    return frame, (small - np.median(small, 0) + 128).clip(0, 255).astype(np.uint8)


def _carry_over(frame: Frame, view: BirdsEye) -> None:
    """Move a row from the coordinates of its frame to those of the view, leaving out what lies outside that."""
    corners = view.boxes_in_view(frame.found().corners).round(1)
    polygons = [view.in_view(outline.polygon).clip(0, view.size).astype(np.float32) for outline in frame.outlined()]
    if polygons:
        corners = np.array([bounds(polygon) for polygon in polygons], float)
    is_inside = (corners[:, 2:] > corners[:, :2]).all(1)
    rows = zip(frame.boxes, corners.tolist(), strict=True)
    frame.boxes = [(box[0], box[1], x0, y0, x1, y1) for box, (x0, y0, x1, y1) in compress(rows, is_inside)]
    frame.outlines = [(polygon.tobytes(), 0, 0) for polygon in compress(polygons, is_inside)]
    unseen = view.boxes_in_view(np.reshape(frame.unseen, (-1, 4)), around=True).round().astype(int)
    frame.unseen, frame.size = list(map(tuple, unseen.tolist())), view.size


def _frame(
    model: Model, name: str, source: Source, picture: Decoded | UnreadableImageError, small: Pixels | None = None
) -> tuple[Frame, Pixels | None]:
    """Inspect one frame, and return its row with a thumbnail for registration, or with None if it is unreadable.

    `small` is the thumbnail, if it is not to be made from `picture`.
    """
    if isinstance(picture, Decoded) and picture.more_pages:
        picture = UnreadableImageError("the file holds several pages; save each frame as a file of its own")
    if isinstance(picture, UnreadableImageError):
        return Frame(name, (0, 0), error=str(picture), checksum=_checksum(source)), None
    least = _PIECE_SHARE * model.card.score_threshold
    finding = model.find(picture, least)
    boxes, outlines = model.task.located(finding.prediction)
    boxes = boxes[is_kept := boxes.scores >= least]
    rows = zip(boxes.classes.tolist(), boxes.scores.round(4).tolist(), boxes.corners.round(1).tolist(), strict=True)
    frame = Frame(name, picture.size, [(c, s, x0, y0, x1, y1) for c, s, (x0, y0, x1, y1) in rows], tiles=finding.tiles)
    frame.outlines = [
        (points.astype(np.float32).tobytes(), round(width, 2), round(error, 2))
        for points, width, error in compress(outlines, is_kept)
    ]
    frame.place, frame.objection = place_in_exif(source) if isinstance(source, bytes) else None, finding.ood_reason
    frame.unseen = list(finding.unseen)
    small = thumbnail(picture.pixels, picture.size) if small is None else small
    frame.checksum, frame.texture_hash, frame.convergence = _checksum(source), texture_hash(small), convergence(small)
    frame.blank = bool(max(np.mean(small < _BLACK), np.mean(small > _WHITE)) > 0.95)  # a clock may still show
    return frame, small
