"""A loaded model: images in, results out."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress as suppress_errors
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from PIL import Image

from blemish.core.arrays import Floats, Size, Window
from blemish.core.boxes import Boxes
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.files import find_images
from blemish.core.images import BIT_DEPTHS, MAX_PIXELS, ImageSource, Picture, cut_out, read_image, resize
from blemish.core.results import Result, Verdict, worst
from blemish.core.threads import map_in_runs
from blemish.runtime import model_file, tiling
from blemish.runtime.engine import Engine, NotAModelError, OpenVinoEngine
from blemish.runtime.familiarity import Familiarity
from blemish.runtime.joining import JOINED_FROM, View, joined
from blemish.runtime.model_file import Card
from blemish.runtime.scores import box_chances, class_chances, least_box_score
from blemish.runtime.suppression import LOWEST_SCORE, suppress
from blemish.runtime.verdicts import Finding, counted, judge, risk, unreadable

_MAX_MODEL_BYTES = 2**31  # the most that one ONNX file can hold
_STAGE_BYTES = 8 * 2**20


class Part(NamedTuple):
    verdict: Verdict
    """The worst of its shots'."""
    shots: list[Result]


@dataclass(frozen=True, slots=True)
class _Seen(Picture):
    outputs: list[Floats]


class Model:
    """Safe to share between threads."""

    def __init__(
        self,
        card: Card,
        engine: Engine,
        path: Path,
        content: bytes = b"",
        bit_depth: int | None = None,
        tile: int | None = None,
    ) -> None:
        """`tile` is a tile's long side in pixels; 0 never tiles, and None leaves it to the model."""
        self.card, self.engine, self.path, self.content, self.tile = card, engine, path, content, tile
        if bit_depth not in (None, *BIT_DEPTHS):
            raise BlemishError(f"The bit depth must be one of {', '.join(map(str, BIT_DEPTHS))}, not {bit_depth}.")
        tiling.check_tile(tile)
        self.bit_depth = bit_depth or card.bit_depth
        self._familiarity = Familiarity(card.familiar) if card.familiar else None
        self.crop = card.rules.region if card.task == "classify" else None

    @classmethod
    def load(cls, model: str | os.PathLike[str], bit_depth: int | None = None, tile: int | None = None) -> "Model":
        path = model_file.model_path(model)
        if path.stat().st_size > _MAX_MODEL_BYTES:
            raise BlemishError(f"{path} is too large to be an ONNX model. Give a model from `blemish train`.")
        return cls.parse(path.read_bytes(), path, bit_depth, tile)

    @classmethod
    def parse(cls, content: bytes, path: Path, bit_depth: int | None = None, tile: int | None = None) -> "Model":
        try:
            engine = OpenVinoEngine(content)
        except NotAModelError as error:
            remedy = "Give a model from `blemish train`, or copy it again."
            raise BlemishError(f"{path} is not an ONNX model, or is damaged. {remedy}") from error
        card = model_file.parse_metadata(engine.metadata(model_file.CARD_KEY), path, Card)
        model_file.check_intact(content, path)
        return cls(card, engine, path, content, bit_depth, tile)

    @property
    def checksum(self) -> str:
        return model_file.checksum(self.content)

    @property
    def name(self) -> str:
        return self.path.resolve().parent.name if self.path.name == model_file.MODEL_FILE else self.path.stem

    @cached_property
    def known_images(self) -> dict[str, Literal["train", "val", "test"]]:
        """The split of each image that training saw, by digest."""
        text = self.engine.metadata(model_file.IMAGES_KEY) if isinstance(self.engine, OpenVinoEngine) else None
        return msgspec.json.decode(text or "{}", type=dict[str, Literal["train", "val", "test"]])

    def predict(self, image: ImageSource, *, min_score: float | None = None) -> Result:
        """Takes a path, a file's bytes, a PIL image or an RGB array. An unreadable one gives a result with `error`."""
        return self.inspect(image, _name_of(image), checked_score(min_score), one_core=False)

    def predict_many(
        self, images: Iterable[ImageSource] | ImageSource, *, min_score: float | None = None
    ) -> Iterator[Result]:
        """Streams results in order, on all cores. A folder stands for the images under it."""
        checked_score(min_score)
        is_one = isinstance(images, str | os.PathLike | bytes | Image.Image) or (
            isinstance(images, np.ndarray) and images.ndim < 4
        )
        sources = _each_image([images] if is_one else images)  # type: ignore[arg-type, list-item]
        # A camera's frames must not wait for later ones, and large arrays must not pile up.
        are_files = isinstance(images, str | os.PathLike) or (
            isinstance(images, Sequence) and all(map(_name_of, images))
        )
        named = ((_name_of(image), image) for image in sources)
        return map_in_runs(lambda run: self.inspect_run(run, min_score), named, are_files)

    def predict_part(self, shots: Iterable[ImageSource]) -> Part:
        """One verdict for several images of one part."""
        if not (results := list(self.predict_many(shots))):
            raise BlemishError("A part needs at least one image.")
        return Part(worst(*(result.verdict for result in results)), results)

    def inspect_run(self, run: Sequence[tuple[str | None, ImageSource]], min_score: float | None) -> list[Result]:
        """Named images, on one core."""
        pictures = self.read_in_stages(image for _, image in run)
        return [self.inspect(picture, name, min_score) for (name, _), picture in zip(run, pictures, strict=True)]

    def inspect(
        self, image: ImageSource | Picture, name: str | None, min_score: float | None = None, one_core: bool = True
    ) -> Result:
        least = min(min_score or 1, self.card.score_threshold, self.card.thresholds.pass_below)
        try:
            return judge(self.card, self.find(image, least, one_core), name, min_score)
        except UnreadableImageError as error:
            return unreadable(self.card, name, error)

    def find(self, image: ImageSource | Picture, min_score: float = LOWEST_SCORE, one_core: bool = True) -> Finding:
        """Calibrated probabilities, or the boxes that the rules count, before any verdict."""
        picture = image if isinstance(image, Picture) else self.read(image)
        card, least = self.card, least_box_score(min_score, self.card.calibration)
        if self._is_whole(picture):
            finding = self._whole(picture, least, one_core)
        else:
            finding = self._tiled(picture, least, one_core)
            # A large image that nobody asked to tile may be the usual scene in finer pixels.
            if finding.objection and self.tile is None and card.tile_from:
                whole = self._whole(Picture(resize(picture.pixels, card.input_size), picture.size), least, one_core)
                finding = finding if whole.objection else whole
        found = finding.found
        if isinstance(found, Boxes):
            if len(found):
                found = Boxes(found.corners, found.classes, box_chances(found.scores, card.calibration))
                found = found[counted(card, found)] if card.rules.region or card.rules.min_size else found
        else:
            found = class_chances(found, card.calibration)
        return Finding(found, finding.size, finding.objection, finding.tiles)

    def read(self, image: ImageSource) -> Picture:
        """At the input size, or so large that each tile has that size."""
        return read_image(image, self._reading_size, self.bit_depth, window=self.crop)

    def read_in_stages(self, images: Iterable[ImageSource]) -> Iterator[Picture | UnreadableImageError]:
        """For `find`. Several are decoded, and then all go through the network, whose weights so stay in the cache."""
        stage: list[Picture | UnreadableImageError] = []
        held = 0
        for image in images:
            try:
                stage.append(picture := self.read(image))
                held += picture.pixels.nbytes
            except UnreadableImageError as error:
                stage.append(error)
            if held >= _STAGE_BYTES:
                yield from self._seen(stage)
                stage, held = [], 0
        yield from self._seen(stage)

    def _seen(self, stage: list[Picture | UnreadableImageError]) -> list[Picture | UnreadableImageError]:
        return [
            _Seen(p.pixels, p.size, self.engine.run(p.pixels, True))
            if isinstance(p, Picture) and self._is_whole(p)
            else p
            for p in stage
        ]

    def _is_whole(self, picture: Picture) -> bool:
        return picture.pixels.shape[1::-1] == self.card.input_size

    def tile_for(self, size: Size) -> Size | None:
        card = self.card
        if self.tile:
            return tiling.tile_shaped_like(card.input_size, self.tile)
        is_large = self.tile is None and card.tile_from is not None and size[0] * size[1] >= card.tile_from
        return card.image_size if is_large else None

    def _reading_size(self, size: Size) -> Size:
        if self.crop is not None:
            size = (self.crop[2] - self.crop[0], self.crop[3] - self.crop[1])
        if (tile := self.tile_for(size)) is None:
            return self.card.input_size
        scaled = tiling.scaled_for_tiles(size, tile, self.card.input_size)
        if scaled[0] * scaled[1] > MAX_PIXELS:
            raise UnreadableImageError(f"its tiles would pass the limit of {MAX_PIXELS:,} pixels; give a larger --tile")
        return scaled

    def _whole(self, picture: Picture, least: float, one_core: bool) -> Finding:
        pixels, size = picture.pixels, picture.size
        *outputs, features = picture.outputs if isinstance(picture, _Seen) else self.engine.run(pixels, one_core)
        objection = self._familiarity.objection(features, pixels) if self._familiarity else None
        if self.card.task == "classify":
            return Finding(outputs[0], size, objection)
        return Finding(suppress(outputs[0], outputs[1], size, least, self.card.nms_iou), size, objection)

    def _tiled(self, picture: Picture, least: float, one_core: bool) -> Finding:
        scaled, size = (picture.pixels.shape[1], picture.pixels.shape[0]), self.card.input_size
        windows = tiling.windows(scaled, size)
        views = (Picture(cut_out(picture.pixels, window), size) for window in windows)
        tiles = [self._whole(view, min(least, JOINED_FROM), one_core) for view in views]
        # Some tiles of any large frame show something else, such as a verge or a fixture.
        objections = Counter(tile.objection for tile in tiles if tile.objection)
        objection = objections.most_common(1)[0][0] if 2 * objections.total() > len(tiles) else None
        found = self._combined([tile.found for tile in tiles], windows, np.divide(picture.size, scaled))
        return Finding(found, picture.size, objection, len(tiles))

    def _combined(self, found: Sequence[Floats | Boxes], windows: Sequence[Window], scale: Floats) -> Floats | Boxes:
        views = [
            View(boxes.moved(*window[:2]), np.array(window, float))
            for boxes, window in zip(found, windows, strict=True)
            if isinstance(boxes, Boxes)
        ]
        if not views:
            return max(found, key=lambda chances: risk(self.card, chances))
        boxes = joined(views)
        return Boxes(boxes.corners * np.tile(scale, 2), boxes.classes, boxes.scores)


def checked_score(min_score: float | None) -> float | None:
    if min_score is not None and not LOWEST_SCORE <= min_score <= 1:
        raise BlemishError(f"The minimum score must lie between {LOWEST_SCORE} and 1, not {min_score}.")
    return min_score


def _name_of(image: object) -> str | None:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else None


def _each_image(images: Iterable[ImageSource]) -> Iterator[ImageSource]:
    for image in images:
        if isinstance(image, str | os.PathLike):
            yield from find_images([image])
        elif isinstance(image, np.ndarray | Image.Image):
            # A camera loop refills one buffer while its last frame still waits in the queue.
            with suppress_errors(OSError):  # a truncated image fails again in its turn, and gets its row
                image = image.copy()
            yield image
        else:
            yield image
