"""Run the model on frames, and make their rows. Workers of a cluster do this too."""

import zlib
from itertools import compress, tee

import numpy as np

from blemish.core.arrays import Pixels
from blemish.core.boxes import areas
from blemish.core.errors import UnreadableImageError
from blemish.core.images import fit_within, read_pages
from blemish.core.polygons import bounds
from blemish.inference.executors import Source, fetched
from blemish.inference.model import Model
from blemish.inference.predictor import Decoded
from blemish.road.birds_eye import BirdsEye
from blemish.road.footage import place_in_exif
from blemish.road.frame import Frame
from blemish.road.perspective import convergence
from blemish.road.registration import thumbnail
from blemish.road.repeats import texture_hash

_PIECE_SHARE = 0.6
"""Boxes are kept down to this share of the model's threshold, since a weak one can carry a crack across a frame."""
_BLACK, _WHITE = 12, 250
_LARGEST_SIDE, _VIEW_THUMBNAIL = 2560, 128


def checksum_of(source: Source) -> int | None:
    return zlib.crc32(source) if isinstance(source, bytes) else None


def inspect_frames(model: Model, run: list[tuple[str, Source]]) -> list[tuple[Frame, Pixels | None]]:
    """Return the row and the thumbnail of each (name, source), inspected whole."""
    sources, again = tee(fetched(source) for _, source in run)
    pictures = model.predictor.read_in_stages(again)
    return [_frame(model, name, source, p) for (name, _), source, p in zip(run, sources, pictures, strict=True)]


def inspect_views(view: BirdsEye, model: Model, run: list[tuple[str, Source]]) -> list[tuple[Frame, Pixels | None]]:
    """Return the row and the thumbnail of each (name, source) from a forward-facing camera."""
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
    is_inside = areas(corners) > 0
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
        return Frame(name, (0, 0), error=str(picture), checksum=checksum_of(source)), None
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
    frame.checksum, frame.texture_hash, frame.convergence = checksum_of(source), texture_hash(small), convergence(small)
    frame.blank = bool(max(np.mean(small < _BLACK), np.mean(small > _WHITE)) > 0.95)  # a clock may still show
    return frame, small
