"""Making a page's pictures, within a limit on their total size."""

import io
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from blemish.core.arrays import Size
from blemish.core.drawing import with_heat_of
from blemish.core.errors import UnreadableImageError
from blemish.core.images import fit_within, read_image, resize
from blemish.core.results import Detection, Result
from blemish.core.threads import map_ahead
from blemish.data.dataset import Sample
from blemish.report.pages import Thumbnail, data_uri, jpeg_uri

PAGE_BYTES = 6_000_000
"""About the most that the pictures of one page take."""

_LEAST_BYTES = 6_000
_SIDE, _HEAT_SIDE, _CLOSE_UP_SIDE = 900, 112, 160
_HARD_TO_SEE = 24
"""A defect that shrinking leaves shorter than this many pixels gets a close-up."""


class Subject(NamedTuple):
    """What to make a picture of."""

    sample: Sample
    caption: str = ""
    result: Result | None = None
    """A model's result, whose detections and heat map are shown."""
    found: Sequence[Detection] = ()
    """The detections to show where there is no result."""


def thumbnails(subjects: Sequence[Subject], bit_depth: int | None) -> list[Thumbnail]:
    """Return a thumbnail for each subject. The more there are, the smaller each is. The last may have no picture."""
    room = max(_LEAST_BYTES, PAGE_BYTES // max(1, len(subjects)))

    def make(index: int) -> Thumbnail:
        sample, caption, result, found = subjects[index]
        bare = Thumbnail("", sample.size, caption, sample.name, sample.shapes, result.detections if result else found)
        try:
            return _with_picture(bare, subjects[index], bit_depth, room) if index < PAGE_BYTES // room else bare
        except UnreadableImageError:  # the file has gone since it was inspected
            return bare

    return list(map_ahead(make, range(len(subjects))))


def _with_picture(bare: Thumbnail, subject: Subject, bit_depth: int | None, room: int) -> Thumbnail:
    """Add the picture, its heat map and any close-up, in about `room` bytes together."""
    content, result = subject.sample.content(), subject.result
    page, heat = result.page if result else 1, _heat_uri(result, bare.size) if result else ""
    pixels = read_image(content, _with_area(bare.size, _SIDE**2), bit_depth, page=page).pixels

    def shrunk(room: float) -> tuple[str, Size]:
        size, uri = (pixels.shape[1], pixels.shape[0]), jpeg_uri(pixels)
        while len(uri) > max(room, _LEAST_BYTES / 2):
            size = _with_area(size, math.prod(size) * max(0.2, 0.85 * room / len(uri)))
            uri = jpeg_uri(resize(pixels, size))
        return uri, size

    uri, size = shrunk(room - len(heat))
    boxes = np.array([*(shape.corners for shape in bare.truth), *(found.box for found in bare.found)]).reshape(-1, 4)
    scale, lengths = size[0] / bare.size[0], (boxes[:, 2:] - boxes[:, :2]).max(1, initial=0)
    if scale > 0.75 or not (small := boxes[scale * lengths < _HARD_TO_SEE]).size or room < 3 * _LEAST_BYTES:
        return replace(bare, uri=uri, heat=heat)
    half = max(_CLOSE_UP_SIDE / 2, *(small[0, 2:] - small[0, :2]))
    window = np.tile((small[0, :2] + small[0, 2:]) / 2, 2) + half * np.array((-1, -1, 1, 1))
    x0, y0, x1, y1 = window.clip(0, bare.size * 2).astype(int).tolist()
    detail = read_image(
        content, fit_within((x1 - x0, y1 - y0), _CLOSE_UP_SIDE), bit_depth, False, (x0, y0, x1, y1), page
    )
    close_up = jpeg_uri(detail.pixels)
    return replace(bare, uri=shrunk(room - len(heat) - len(close_up))[0], heat=heat, close_up=close_up)


def _with_area(size: Size, area: float) -> Size:
    """Shrink a size to an area. A limit on the long side would leave nothing of a narrow strip."""
    return fit_within(size, max(1, round(max(size) * math.sqrt(area / math.prod(size)))))


def _heat_uri(result: Result, size: Size) -> str:
    """Return the result's heat map as a transparent picture, recovered from how it looks on black and on white."""
    if result.extras.heat is None:
        return ""
    shape = (*_with_area(size, _HEAT_SIDE**2)[::-1], 3)
    on_black, on_white = (with_heat_of(np.full(shape, shade, np.uint8), result).astype(float) for shade in (0, 255))
    opacity = 255 - (on_white - on_black).mean(2, keepdims=True)
    layer = np.dstack((255 * on_black / opacity.clip(1), opacity)).clip(0, 255).astype(np.uint8)
    Image.fromarray(layer).save(out := io.BytesIO(), "WEBP", quality=70, alpha_quality=60)
    return data_uri("image/webp", out.getvalue())
