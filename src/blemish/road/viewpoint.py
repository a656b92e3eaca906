"""Decide from a few frames whether the camera looks ahead, which part of the road to survey, and how to show it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, cast

import cv2
import numpy as np
from msgspec.structs import replace

from blemish.core.arrays import Pixels, Size
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.images import Picture, fit_within, read_image, resize
from blemish.inference.model import Model
from blemish.road.birds_eye import BirdsEye, birds_eye
from blemish.road.footage import Footage
from blemish.road.ground import Ground, usual_ground
from blemish.road.horizon import where_lines_meet, where_motion_begins
from blemish.road.perspective import looks_ahead

_SAMPLE_SIDE, _SMALL_SIDE = 1280, 480
_SAME_SHAPE = 1.15
_LEAST_FRAMES, _LEAST_PAIRS = 8, 4
_ROW, _COLUMNS = 0.04, 96
_EDGE_CONTRAST, _EDGE_COLUMNS = 12, 12
_BONNET_MARGIN = 0.2


class Sample(NamedTuple):
    """A few frames of one size from all over the footage, shrunk."""

    frames: list[Picture]
    pairs: list[tuple[int, int]]
    """The indices of frames that were taken just after one another."""

    @property
    def size(self) -> Size:
        return self.frames[0].size


def read_sample(footage: Footage, bit_depth: int | None) -> Sample | None:
    """Read the footage's sample, or return None if none of it can be read."""
    numbers, read = footage.sample(), {}
    for number, (_, source) in footage.frames_at(sorted(set(numbers))):
        with suppress(UnreadableImageError):
            read[number] = read_image(source, lambda size: fit_within(size, _SAMPLE_SIDE), bit_depth)
    if not (sizes := [picture.size for picture in read.values()]):
        return None
    usual = max(sizes, key=sizes.count)
    kept = [number for number, picture in read.items() if picture.size == usual]
    pairs = [(a, b) for a, b in zip(numbers[::2], numbers[1::2], strict=True) if a != b and a in kept and b in kept]
    return Sample([read[number] for number in kept], [(kept.index(a), kept.index(b)) for a, b in pairs])


def lane_view(sample: Sample, ground: Ground) -> BirdsEye:
    """Return the view of the lane, beyond the vehicle's bonnet. Raise `BlemishError` if the frames show no lane."""
    reach = birds_eye(ground, sample.size, longest=np.inf)
    with suppress(BlemishError):  # what leaves no lane at all was road in front of a standing vehicle
        return birds_eye(ground, sample.size, _end_of_bonnet(sample, reach))
    return birds_eye(ground, sample.size)


def guessed_view(sample: Sample, has_scale: bool) -> BirdsEye | None:
    """Return a view of the lane that is not to scale, or None unless the frames show where the road vanishes."""
    small = [resize(_grey(frame.pixels), fit_within(frame.size, _SMALL_SIDE)) for frame in sample.frames]
    converges = looks_ahead(small)
    point = where_lines_meet(small) if converges else None
    if point is None and len(sample.pairs) >= _LEAST_PAIRS and (converges or not has_scale):
        point = where_motion_begins([(small[a], small[b]) for a, b in sample.pairs])
    if point is None:
        return None
    x, y = np.multiply(point, sample.size).tolist()
    with suppress(BlemishError):
        return replace(lane_view(sample, usual_ground((x, y), sample.size)), is_to_scale=False)
    return None


def fitted_to(model: Model, view: BirdsEye, sample: Sample, show: str | None) -> BirdsEye:
    """Decide whether the model is shown the view from above, or whole frames, unless `show` says so.

    The view leaves out sky and verges, and shows cracks at the scale of top-down training images. Whole frames are for
    a model that was trained on such: its images had their shape, and it finds them more familiar than the view.
    """
    if show:
        return replace(view, shows_frame=show == "frame")
    card, (width, height) = model.card, sample.size
    usual = card.image_size or card.input_size
    if not 1 / _SAME_SHAPE < usual[0] / usual[1] * height / width < _SAME_SHAPE or not card.familiar:
        return view

    def novelty(pictures: Sequence[Pixels]) -> float:
        return float(np.median([model.find(Picture(pixels, usual)).novelty or 0 for pixels in pictures]))

    frames = [frame.pixels for frame in sample.frames[::2]]
    whole = novelty([resize(pixels, card.input_size) for pixels in frames])
    return replace(view, shows_frame=whole < novelty([view.render(pixels, card.input_size) for pixels in frames]))


def _end_of_bonnet(sample: Sample, view: BirdsEye) -> float | None:
    """Return how far ahead the last edge across the view lies that never moves: a bonnet's, or a burnt-in clock's."""
    if len(sample.frames) < _LEAST_FRAMES:
        return None
    size = _COLUMNS, round((view.far - view.near) / _ROW)
    views = [cv2.blur(view.render(_grey(frame.pixels), size), (5, 3)) for frame in sample.frames]
    down, across = (np.array([cv2.Sobel(own, cv2.CV_32F, dx, dy) for own in views]) for dx, dy in ((0, 1), (1, 0)))
    low, high = np.quantile(down, (0.15, 0.85), axis=0)
    contrast = np.maximum(low, -high)
    is_fixed = (contrast > _EDGE_CONTRAST) & (contrast > np.abs(np.median(across, 0)))
    _, _, stats, _ = cv2.connectedComponentsWithStats(is_fixed.astype(np.uint8))
    tops = stats[1:, cv2.CC_STAT_TOP][stats[1:, cv2.CC_STAT_WIDTH] >= _EDGE_COLUMNS]
    return view.far - _ROW * int(tops.min()) + _BONNET_MARGIN if len(tops) else None


def _grey(pixels: Pixels) -> Pixels:
    return cast(Pixels, cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
