"""A loaded model: images in, results out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from blemish.core.card import Card
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.files import common_folder
from blemish.core.images import BIT_DEPTHS, ImageSource, Picture, as_source
from blemish.core.nms import LOWEST_SCORE
from blemish.core.results import Result, Verdict, worst
from blemish.core.threads import map_in_runs
from blemish.data.dataset import Sample
from blemish.inference import model_file
from blemish.inference.engine import Engine, NotAModelError, OpenVinoEngine
from blemish.inference.predictor import Predictor
from blemish.inference.sources import are_at_hand, as_sequence, each_source, name_of
from blemish.inference.tiling import Tiler
from blemish.inference.verdicts import Finding, judge, unreadable
from blemish.tasks import task_for

_MAX_MODEL_BYTES = 2**31  # the most that one ONNX file can hold


class Part(NamedTuple):
    """The verdict on one physical part, from several images of it."""

    verdict: Verdict
    """The worst verdict among the shots."""
    shots: list[Result]
    """Each image's result, in the order given."""


class Model:
    """A trained network with its thresholds and rules, as `blemish.load` returns it. Threads may share one.

    Attributes:
        card: What the model file says about itself, such as its task, classes, input size, thresholds and rules.
        path: The model file.
    """

    def __init__(
        self,
        card: Card,
        engine: Engine,
        path: Path,
        content: bytes = b"",
        bit_depth: int | None = None,
        tile: int | None = None,
    ) -> None:
        """Wrap an engine. `content` is the model file's bytes; `bit_depth` and `tile` are as for `load`."""
        self.card, self.engine, self.path, self.content, self.tile = card, engine, path, content, tile
        if bit_depth not in (None, *BIT_DEPTHS):
            raise BlemishError(f"The bit depth must be one of {', '.join(map(str, BIT_DEPTHS))}, not {bit_depth}.")
        self.task = task_for(card)
        self.mm_per_pixel: float | None = None
        """The scale that was given in place of the model file's own, if any."""
        self.predictor = Predictor(self.task, engine, Tiler(card, tile), bit_depth or card.bit_depth)

    def changed(self, card: Card | None = None, bit_depth: int | None = None, tile: int | None = None) -> "Model":
        """Return the same network under another card, bit depth or tile."""
        tile = self.tile if tile is None else tile
        model = Model(card or self.card, self.engine, self.path, self.content, bit_depth or self.bit_depth, tile)
        model.known_images = self.known_images  # a model in PyTorch has no file to read them from again
        model.mm_per_pixel = self.mm_per_pixel
        return model

    def at_scale(self, mm_per_pixel: float | None) -> "Model":
        """Return the model for images with this many millimetres in a pixel. None keeps its own scale."""
        if mm_per_pixel is None:
            return self
        rules = self.card.rules.changed({"mm_per_pixel": mm_per_pixel})
        self.task.check_rules(rules)
        model = self.changed(self.card.changed(rules=rules))
        model.mm_per_pixel = mm_per_pixel
        return model

    @property
    def bit_depth(self) -> int | None:
        """The number of bits that 16-bit images are taken to use, or None if it is not known."""
        return self.predictor.bit_depth

    @bit_depth.setter
    def bit_depth(self, bits: int | None) -> None:
        self.predictor.bit_depth = bits

    @classmethod
    def load(cls, model: str | os.PathLike[str], bit_depth: int | None = None, tile: int | None = None) -> "Model":
        """Load a model file to run on the CPU.

        Args:
            model: A run folder, an `.onnx` file, or the name of a bundled model.
            bit_depth: How many bits your 16-bit images use. None uses the model's own.
            tile: Cut images into tiles whose long side has this many pixels. 0 never tiles; None lets the model decide.

        Returns:
            The model.

        Raises:
            BlemishError: The file is missing, damaged, not from Blemish or from a newer one, or an option is wrong.
        """
        path = model_file.model_path(model)
        if path.stat().st_size > _MAX_MODEL_BYTES:
            raise BlemishError(f"{path} is too large to be an ONNX model. Give a model from `blemish train`.")
        return cls.parse(path.read_bytes(), path, bit_depth, tile)

    @classmethod
    def parse(cls, content: bytes, path: Path, bit_depth: int | None = None, tile: int | None = None) -> "Model":
        """Load a model from its file's bytes. `path` only names it; nothing is read from there."""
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
        """The file's CRC-32 as eight hex digits, which names the model in logs. New thresholds or rules change it."""
        return model_file.checksum(self.content)

    @property
    def name(self) -> str:
        """The name of the run folder for a `model.onnx`, and otherwise the file's name without its suffix."""
        return self.path.resolve().parent.name if self.path.name == model_file.MODEL_FILE else self.path.stem

    @cached_property
    def known_images(self) -> dict[str, Literal["train", "val", "test"]]:
        """The split of each image in the model's run, by the digest of the image's file."""
        text = self.engine.metadata(model_file.IMAGES_KEY) if isinstance(self.engine, OpenVinoEngine) else None
        return msgspec.json.decode(text or "{}", type=dict[str, Literal["train", "val", "test"]])

    def predict(self, image: ImageSource, *, min_score: float | None = None, bgr: bool = False) -> Result:
        """Inspect one image, on all cores.

        Args:
            image: A path, a file's bytes, a PIL image, or an array of (height, width) or (height, width, 3).
            min_score: List boxes from this score up, 0.001 at the least. It never changes the verdict.
            bgr: An array's colours are in OpenCV's order, blue first. Other kinds of image ignore it.

        Returns:
            The verdict and what was found. An image that cannot be read gets `review`, and its `error` says why.

        Raises:
            BlemishError: `image` is None or of another type, or `min_score` is out of range.
        """
        source = as_source(image, bgr)
        return self.inspect(source, name_of(source), checked_score(min_score), False, self._root([source]))

    def predict_many(
        self, images: Iterable[ImageSource] | ImageSource, *, min_score: float | None = None, bgr: bool = False
    ) -> Iterator[Result]:
        """Inspect many images, one on each core, and yield their results in order as they are ready.

        Args:
            images: A folder, or any iterable of folders and of what `predict` takes. It may be endless.
            min_score: As for `predict`.
            bgr: As for `predict`.

        Returns:
            An iterator with one result for each image.

        Raises:
            BlemishError: `images` is None, or `min_score` is out of range. A bad item only gets a result with `error`.
        """
        checked_score(min_score)
        given = as_sequence(images)
        at_hand = are_at_hand(given)  # a camera's frames must not wait for later ones
        if isinstance(given, Sequence) or self.card.rules.part_pattern is None:
            root = self._root(given)
        else:
            rest = iter(given)
            first = list(islice(rest, 1))
            root, given = self._root(first), chain(first, rest)
        named = ((name_of(source), source) for source in each_source(given, bgr, at_hand))
        return map_in_runs(lambda run: self.inspect_run(run, min_score, root), named, at_hand)

    def predict_part(self, shots: Iterable[ImageSource], *, bgr: bool = False) -> Part:
        """Inspect several images of one part, and give the part the worst of their verdicts.

        Args:
            shots: The images, as for `predict_many`.
            bgr: As for `predict`.

        Returns:
            The part's verdict, and each image's result.

        Raises:
            BlemishError: There are no images.
        """
        if not (results := list(self.predict_many(shots, bgr=bgr))):
            raise BlemishError("A part needs at least one image.")
        return Part(worst(*(result.verdict for result in results)), results)

    def inspect_run(
        self, run: Sequence[tuple[str | None, ImageSource]], min_score: float | None, root: str = ""
    ) -> list[Result]:
        """Inspect each (name, image) pair in order, using one CPU core. Parts are named relative to `root`."""
        decoded = self.predictor.read_in_stages(image for _, image in run)
        return [self.inspect(each, name, min_score, True, root) for (name, _), each in zip(run, decoded, strict=True)]

    def inspect(
        self,
        image: ImageSource | Picture,
        name: str | None,
        min_score: float | None = None,
        one_core: bool = True,
        root: str = "",
    ) -> Result:
        """Inspect one image under the given name. The part that it shows is named relative to the folder `root`."""
        least = min(min_score or 1, self.card.score_threshold, self.card.thresholds.pass_below)
        try:
            return judge(self.task, self.find(image, least, one_core), name, min_score, root, self.bit_depth)
        except UnreadableImageError as error:
            return unreadable(self.card, name, error, root)

    def find(self, image: ImageSource | Picture, min_score: float = LOWEST_SCORE, one_core: bool = True) -> Finding:
        """Return calibrated probabilities, or the boxes that the rules count, before any verdict."""
        return self.predictor.find(image, min_score, one_core)

    def find_all(self, samples: Sequence[Sample]) -> list[Finding]:
        """Return the finding of each labelled image, in order, using all cores. Every image must be readable."""

        def find_run(run: list[Sample]) -> list[Finding]:
            return list(map(self.find, self.predictor.read_in_stages(sample.content() for sample in run)))

        return list(map_in_runs(find_run, samples))

    def _root(self, images: Iterable[object]) -> str:
        """Return the folder that parts are named relative to, or "" if the model has no part pattern."""
        return common_folder(filter(None, map(name_of, images))) if self.card.rules.part_pattern else ""


def checked_score(min_score: float | None) -> float | None:
    """Return a minimum score unchanged, or raise a `BlemishError` if it is out of range."""
    if min_score is not None and not LOWEST_SCORE <= min_score <= 1:
        raise BlemishError(f"The minimum score must lie between {LOWEST_SCORE} and 1, not {min_score}.")
    return min_score
