"""From an image to a finding: decode it, run the network on each view, and check that every view could be judged."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from blemish.core.arrays import Floats, Pixels, Size, Window
from blemish.core.boxes import enclosing, intersection, pairwise_overlap
from blemish.core.errors import UnreadableImageError
from blemish.core.images import ImageSource, Picture, cut_out, read_pages, resize
from blemish.inference.engine import BATCH, Engine, run_each
from blemish.inference.ood import Measures, OodDetector
from blemish.inference.tiling import Tiler
from blemish.inference.verdicts import Finding, worst_page
from blemish.tasks.base import Task

_STAGE_BYTES = 8 * 2**20
_NOVELTY_PER_E_FOLD = 0.25
"""One tile in thirty of a sound surface is past the limit, so a lone tile's limit grows with the number of tiles."""
_JUST_UNFAMILIAR = 1.001


class _Outputs(NamedTuple):
    """The network's answer for one view."""

    heads: list[Floats]
    measures: Measures | None


@dataclass(frozen=True, slots=True)
class Decoded(Picture):
    """An image's first page, scaled for the network."""

    more_pages: Sequence[Picture] = ()
    outputs: _Outputs | None = None
    """The network's outputs for the first page, if it is untiled and has been run already."""


class _View(NamedTuple):
    """What the network made of one tile, or of a whole image."""

    prediction: Any
    """The prediction before calibration."""
    window: Window
    """Where the view lies in the scaled image. `unseen` uses the same coordinates."""
    novelty: float = 0.0
    ood_reason: str | None = None
    unseen: Window | None = None
    is_certain: bool = False
    """Whether `ood_reason` holds however many tiles there are."""
    blank: Window | None = None
    """The area that shows no surface, if there is one. It is what the reason names."""
    may_be_a_defect: bool = False
    """Whether a defect could be the only cause of `ood_reason`, so that the view's risk can still be trusted."""


class Predictor:
    """The steps from an image to a finding, short of a verdict. Threads may share one."""

    def __init__(self, task: Task[Any], engine: Engine, tiler: Tiler, bit_depth: int | None) -> None:
        self.task, self.card, self.engine, self.tiler, self.bit_depth = task, task.card, engine, tiler, bit_depth
        self._crop = task.crop
        self._region = None if task.crop else task.card.rules.region
        self._reading_size = lru_cache(maxsize=16)(self._size_to_read)  # a camera's frames all have one size
        self._ood = OodDetector(task.card.familiar) if task.card.familiar else None

    def read(self, image: ImageSource) -> Decoded:
        """Decode an image at the input size, or so large that each of its tiles has that size."""
        first, *others = read_pages(image, self._reading_size, self.bit_depth, self._crop)
        return Decoded(first.pixels, first.size, others)

    def read_in_stages(self, images: Iterable[ImageSource]) -> Iterator[Decoded | UnreadableImageError]:
        """Decode several images and then run them all, which keeps the network's weights in the CPU's cache."""
        stage: list[Decoded | UnreadableImageError] = []
        held = 0
        for image in images:
            try:
                stage.append(decoded := self.read(image))
                held += decoded.pixels.nbytes * (1 + len(decoded.more_pages))
            except UnreadableImageError as error:
                stage.append(error)
            if held >= _STAGE_BYTES:
                yield from self._with_outputs(stage)
                stage, held = [], 0
        yield from self._with_outputs(stage)

    def find(self, image: ImageSource | Picture, min_score: float, one_core: bool) -> Finding:
        """Return the finding of the image's worst page. Boxes that score under `min_score` may be left out."""
        picture = image if isinstance(image, Picture) else self.read(image)
        decoded = picture if isinstance(picture, Decoded) else Decoded(picture.pixels, picture.size)
        first = self._find_on_page(decoded, min_score, one_core, decoded.outputs)
        if not decoded.more_pages:
            return first
        others = (self._find_on_page(page, min_score, one_core) for page in decoded.more_pages)
        return worst_page(self.task, [first, *others])

    def _size_to_read(self, size: Size) -> Size:
        if (region := self._region) and not intersection(region, (0, 0, *size)):
            raise UnreadableImageError(f"at {size[0]}x{size[1]} it does not hold the region {list(region)}")
        size = self._inspected_size(size)
        return self.tiler.scaled(size, self.tiler.tile_for(size))

    def _inspected_size(self, size: Size) -> Size:
        return size if self._crop is None else (self._crop[2] - self._crop[0], self._crop[3] - self._crop[1])

    def _is_whole(self, picture: Picture) -> bool:
        return picture.pixels.shape[1::-1] == self.card.input_size

    def _with_outputs(self, stage: list[Decoded | UnreadableImageError]) -> list[Decoded | UnreadableImageError]:
        whole = {n: item for n, item in enumerate(stage) if isinstance(item, Decoded) and self._is_whole(item)}
        outputs = self._run([item.pixels for item in whole.values()], one_core=True)
        for (number, item), each in zip(whole.items(), outputs, strict=True):
            stage[number] = Decoded(item.pixels, item.size, item.more_pages, each)
        return stage

    def _run(self, views: Sequence[Pixels], one_core: bool) -> list[_Outputs]:
        """Run the network on each view, and measure them all for the out-of-distribution check."""
        raw = run_each(self.engine, views, one_core)
        if self._ood is None or not views:
            return [_Outputs(each[:-1], None) for each in raw]
        measures = self._ood.measure(views, [each[-1] for each in raw])
        return [_Outputs(each[:-1], measured) for each, measured in zip(raw, measures, strict=True)]

    def _find_on_page(
        self, page: Picture, min_score: float, one_core: bool, outputs: _Outputs | None = None
    ) -> Finding:
        views = self._views(page, min_score, one_core, outputs)
        # A large image that nobody asked to tile may be the usual scene in finer pixels.
        if self.tiler.long_side is None and len(views) > 1 and _mostly_ood(views):
            size = self._inspected_size(page.size)
            coarse = Picture(resize(page.pixels, self.tiler.scaled(size, self.tiler.unsqueezed(size))), page.size)
            if coarse.pixels.size < page.pixels.size:
                again = self._views(coarse, min_score, one_core)
                if not _unseen_views(again):
                    page, views = coarse, again
        return self._finding(page, views)

    def _views(self, page: Picture, min_score: float, one_core: bool, outputs: _Outputs | None = None) -> list[_View]:
        """Run the network on the whole page, or on each of its tiles."""
        pixels, scaled = page.pixels, (page.pixels.shape[1], page.pixels.shape[0])
        region = self._region and _stretched(self._region, page.size, scaled)
        if self._is_whole(page):
            outputs = outputs or self._run([pixels], one_core)[0]
            return [self._view(pixels, (0, 0, *scaled), region, outputs, page.size, min_score)]

        def tiles(windows: Sequence[Window], min_score: float) -> Iterator[_View]:
            for some in (windows[start : start + BATCH] for start in range(0, len(windows), BATCH)):
                cut = [np.ascontiguousarray(cut_out(pixels, window)) for window in some]
                for window, outputs in zip(some, self._run(cut, one_core), strict=True):
                    yield self._view(pixels, window, region, outputs, self.card.input_size, min_score)

        views = []
        for view in tiles(self.tiler.windows(scaled), min_score):
            if view.ood_reason and region and (moved := _moved_into(view.window, region, scaled)) != view.window:
                # What put the tile out of distribution may lie outside the region, so look again from further inside.
                view = next(tiles([moved], 1))._replace(prediction=view.prediction, window=view.window)
            views.append(view)
        return views

    def _view(
        self, scaled: Pixels, window: Window, region: Window | None, outputs: _Outputs, size: Size, min_score: float
    ) -> _View:
        """Decode one view's outputs, with boxes in pixels of `size`, and check the area that lies in the region."""
        heads, measures = outputs
        prediction = self.task.decode(heads, size, min_score, is_tile=scaled.shape[1::-1] != self.card.input_size)
        inside = intersection(window, region) if region else window
        if self._ood is None or measures is None or inside is None:
            return _View(prediction, window)
        novelty, pixels = measures.novelty, cut_out(scaled, window)
        ood_reason = self._ood.ood_reason(measures, pixels)
        if inside == window:
            blank = self._ood.blank_area(pixels, measures.blank_shares)
        else:
            blank = self._ood.blank_area(cut_out(scaled, inside))
        if blank is None:
            if ood_reason is None:
                return _View(prediction, window, novelty)
            may_be_a_defect = self.task.explains_novelty(prediction, novelty) and self._ood.is_clear(measures, pixels)
            return _View(prediction, window, novelty, ood_reason, inside, novelty <= 1, None, may_be_a_defect)
        (x, y), (x0, y0, x1, y1) = inside[:2], blank.window
        area = (x + x0, y + y0, x + x1, y + y1)
        # A view that is blank all over keeps the reason of the check on the whole, such as that it is too dark.
        reason = ood_reason if ood_reason and area == inside else blank.cause
        return _View(prediction, window, novelty, reason, inside if ood_reason else area, True, area)

    def _finding(self, page: Picture, views: Sequence[_View]) -> Finding:
        """Merge a page's views into one finding, and record the areas that cannot be judged."""
        unseen = _unseen_views(views)
        tiles, novelty = len(views) if len(views) > 1 else 0, _novelty(views, bool(unseen))
        finding = Finding(self._merged(page, views), page.size, None, tiles, novelty=novelty)
        if not unseen:
            return finding
        scaled, size = (page.pixels.shape[1], page.pixels.shape[0]), self._inspected_size(page.size)
        origin = self._crop[:2] if self._crop else (0, 0)
        areas = tuple(_stretched(view.unseen or view.window, scaled, size, origin) for view in unseen)
        ood_reason = str(Counter(view.ood_reason for view in unseen).most_common(1)[0][0])
        if (area := enclosing([view.blank or view.unseen or view.window for view in unseen])) != (0, 0, *scaled):
            ood_reason += f" in the area {list(_stretched(area, scaled, size, origin))}"
        # An edge of the unseen area can look like a defect, so only views that hold none of it can fail the part.
        spoilt = np.reshape([view.unseen or view.window for view in unseen if not view.may_be_a_defect], (-1, 4))
        seen = [view for view in views if not pairwise_overlap(np.array([view.window]), spoilt).any()]
        is_another_scene = len(views) > 1 and _mostly_ood(views)
        seen_risk = self.task.risk(self._merged(page, seen)) if seen and not is_another_scene else None
        return replace(finding, ood_reason=ood_reason, unseen=areas, seen_risk=seen_risk)

    def _merged(self, page: Picture, views: Sequence[_View]) -> Any:
        """Return the views' predictions as one calibrated prediction for the image, under the factory's rules."""
        if self._is_whole(page):
            return self.task.calibrate(views[0].prediction)
        scale = np.divide(page.size, page.pixels.shape[1::-1])
        tiles = [(view.prediction, view.window) for view in views]
        return self.task.calibrate(self.task.merge_tiles(tiles, page.size, scale))


def _mostly_ood(views: Sequence[_View]) -> bool:
    """Return whether more than half of the checked views are out of distribution."""
    checked = [view for view in views if view.novelty or view.ood_reason]
    return 2 * sum(view.ood_reason is not None for view in checked) > len(checked)


def _unseen_views(views: Sequence[_View]) -> list[_View]:
    """Return the views that cannot be judged. One that is only just past the limit counts if most others are too."""
    flagged = [view for view in views if view.ood_reason]
    limit = _novelty_limit(views) if flagged else 1
    return [view for view in flagged if view.is_certain or not view.novelty <= limit]


def _novelty_limit(views: Sequence[_View]) -> float:
    """Return the novelty above which one of these views cannot be judged."""
    return 1 if _mostly_ood(views) else 1 + _NOVELTY_PER_E_FOLD * math.log(len(views))


def _novelty(views: Sequence[_View], is_unfamiliar: bool) -> float:
    """Return the highest novelty as a share of its limit. An image that fails any check gets a figure above 1."""
    novelty = max(view.novelty for view in views) / _novelty_limit(views)
    return max(_JUST_UNFAMILIAR, novelty) if is_unfamiliar else novelty


def _stretched(window: Window, size: Size, new_size: Size, origin: tuple[int, int] = (0, 0)) -> Window:
    """Scale a window from an image of `size` to one of `new_size`, and shift it by `origin`."""
    corners = np.array(window) * np.tile(np.divide(new_size, size), 2) + np.tile(origin, 2)
    x0, y0, x1, y1 = corners.round().astype(int).tolist()
    return x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)


def _moved_into(window: Window, region: Window, size: Size) -> Window:
    """Shift a window as little as puts it inside the region, or over it where the region is the smaller."""
    sides = np.subtract(window[2:], window[:2])
    first, last = np.array(region[:2]), region[2:] - sides
    x, y = np.clip(window[:2], np.minimum(first, last), np.maximum(first, last)).clip(0, size - sides).tolist()
    return x, y, x + int(sides[0]), y + int(sides[1])
