"""A loaded model: images in, results out."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress as suppress_errors
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from PIL import Image

from blemish.core.arrays import Size
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.files import find_images
from blemish.core.images import BIT_DEPTHS, ImageSource, read_image
from blemish.core.results import Result
from blemish.core.threads import map_ahead, usable_cores
from blemish.runtime.engine import Engine, NotAModelError
from blemish.runtime.model_file import CARD_KEY, IMAGES_KEY, Card, check_intact, model_path, parse_metadata
from blemish.runtime.suppression import LOWEST_SCORE, suppress
from blemish.runtime.verdicts import Finding, judge, unreadable

_MAX_MODEL_BYTES = 2**31  # the most that one ONNX file can hold


class Model:
    """Safe to share between threads."""

    def __init__(self, content: bytes, path: Path, bit_depth: int | None = None) -> None:
        self.path = path
        try:
            self._engine = Engine(content)
        except NotAModelError as error:
            remedy = "Give a model from `blemish train`, or copy it again."
            raise BlemishError(f"{path} is not an ONNX model, or is damaged. {remedy}") from error
        self.card = parse_metadata(self._engine.metadata(CARD_KEY), path, Card)
        check_intact(content, self.card, path)
        if bit_depth not in (None, *BIT_DEPTHS):
            raise BlemishError(f"The bit depth must be one of {', '.join(map(str, BIT_DEPTHS))}, not {bit_depth}.")
        self.bit_depth = bit_depth or self.card.bit_depth

    @classmethod
    def load(cls, model: str | os.PathLike[str], bit_depth: int | None = None) -> "Model":
        path = model_path(model)
        if path.stat().st_size > _MAX_MODEL_BYTES:
            raise BlemishError(f"{path} is too large to be an ONNX model. Give a model from `blemish train`.")
        return cls(path.read_bytes(), path, bit_depth)

    @cached_property
    def known_images(self) -> dict[str, Literal["train", "val", "test"]]:
        """The split of each image that training saw, by digest."""
        return msgspec.json.decode(
            self._engine.metadata(IMAGES_KEY) or "{}", type=dict[str, Literal["train", "val", "test"]]
        )

    def predict(self, image: ImageSource, *, min_score: float | None = None) -> Result:
        """Takes a path, a file's bytes, a PIL image or an RGB array. An unreadable one gives a result with `error`."""
        return self._predict(image, self._listing_score(min_score), one_core=False)

    def predict_many(
        self, images: Iterable[ImageSource] | ImageSource, *, min_score: float | None = None
    ) -> Iterator[Result]:
        """Streams results in order, on all cores. A folder stands for the images under it."""
        listed = self._listing_score(min_score)
        is_one = isinstance(images, str | os.PathLike | bytes | Image.Image) or (
            isinstance(images, np.ndarray) and images.ndim < 4
        )
        sources = _each_image([images] if is_one else images)  # type: ignore[arg-type, list-item]
        # One worker more than there are cores fills the gaps while another waits for the interpreter.
        return map_ahead(lambda image: self._predict(image, listed, one_core=True), sources, usable_cores() + 1)

    def find(self, image: ImageSource, min_score: float = LOWEST_SCORE, one_core: bool = True) -> tuple[Finding, Size]:
        """Probabilities or boxes before any verdict, and the image's size."""
        picture = read_image(image, self.card.input_size, self.bit_depth)
        outputs = self._engine.run(picture.pixels, one_core)
        if self.card.task == "classify":
            return outputs[0], picture.size
        return suppress(outputs[0], outputs[1], picture.size, min_score, self.card.nms_iou), picture.size

    def _predict(self, image: ImageSource, listed: float, one_core: bool) -> Result:
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else None
        try:
            finding, size = self.find(image, min(listed, self.card.score_threshold), one_core)
        except UnreadableImageError as error:
            return unreadable(name, error)
        return judge(self.card, finding, name, size, listed)

    def _listing_score(self, min_score: float | None) -> float:
        if min_score is not None and not LOWEST_SCORE <= min_score <= 1:
            raise BlemishError(f"The minimum score must lie between {LOWEST_SCORE} and 1, not {min_score}.")
        return self.card.score_threshold if min_score is None else min_score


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
