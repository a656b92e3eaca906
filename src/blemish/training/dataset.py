"""Balanced, augmented batches. Each depends only on the seed and its step, so a resumed run sees the same ones."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from blemish.core.arrays import Floats, Ints, Pixels, Size
from blemish.core.errors import BlemishError
from blemish.core.images import cut_out, read_image, resize
from blemish.core.threads import map_ahead
from blemish.data.dataset import Dataset
from blemish.data.synthetic_defects import with_defects
from blemish.training.augment import Labelled, augment_boxes, augment_image, transposed
from blemish.training.config import Config
from blemish.training.distributed import ProcessGroup

ANY_DEFECT = -1
"""The class of a good image with a generated defect on it."""

_CACHE_BYTES = 2 * 2**30
_MOST_REPEATS = 4.0


class Batch(NamedTuple):
    pixels: Tensor
    """(B, H, W, 3) uint8"""
    targets: Tensor
    """(B,) class indices, or (B, most boxes, 5) corners and class, padded with -1."""


class BatchSource(Protocol):
    batch_size: int
    steps_per_epoch: int

    def batch(self, step: int) -> Batch: ...

    def preload(self) -> None: ...


class ImageDataset:
    """A data set at the input size. As many images as fit the cache are decoded once; the rest stream from disk."""

    def __init__(self, dataset: Dataset, size: Size) -> None:
        self.dataset, self.size = dataset, size
        self._cache: dict[int, Pixels] = {}
        self._room = _CACHE_BYTES // (3 * size[0] * size[1])
        self._windows_of: dict[str, list[int]] = defaultdict(list)
        for index, sample in enumerate(dataset.samples):
            if sample.window:
                self._windows_of[sample.name].append(index)

    def __len__(self) -> int:
        return len(self.dataset.samples)

    def pixels(self, index: int) -> Pixels:
        if index in self._cache:
            return self._cache[index]
        samples, has_room = self.dataset.samples, len(self._cache) < self._room
        sample = samples[index]
        whole = read_image(sample.content(), None if sample.window else self.size, self.dataset.bit_depth).pixels
        # A large frame takes long to decode, so all its tiles are cut while it is at hand.
        wanted = self._windows_of[sample.name] if sample.window and has_room else [index]
        cut = {i: resize(cut_out(whole, w), self.size).copy() if (w := samples[i].window) else whole for i in wanted}
        if has_room:
            self._cache |= cut
        return cut[index]

    def preload(self) -> None:
        """Fills the cache on all cores."""
        tiles = [indices[0] for indices in self._windows_of.values()]
        wanted = tiles + [index for index, sample in enumerate(self.dataset.samples) if not sample.window]
        deque(map_ahead(self.pixels, takewhile(lambda _: len(self._cache) < self._room, wanted)), maxlen=0)

    def labelled(self, index: int) -> Labelled:
        sample = self.dataset.samples[index]
        boxes = sample.boxes(self.dataset.classes)
        scale = np.tile(np.divide(self.size, sample.size), 2)
        return self.pixels(index), np.column_stack((boxes.corners * scale, boxes.classes))

    def plain_batch(self, indices: Sequence[int]) -> Batch:
        return self.collate(indices, [self.labelled(index) for index in indices])

    def collate(self, indices: Sequence[int], items: Sequence[Labelled]) -> Batch:
        pixels = torch.from_numpy(np.stack([image for image, _ in items]))
        if self.dataset.task == "detect":
            return Batch(pixels, padded_boxes([boxes for _, boxes in items]))
        labels = [
            ANY_DEFECT if len(marks) else self.dataset.classes.index(self.dataset.samples[index].labels[0])
            for index, (_, marks) in zip(indices, items, strict=True)
        ]
        return Batch(pixels, torch.tensor(labels))


def padded_boxes(by_image: Sequence[Floats]) -> Tensor:
    targets = np.full((len(by_image), max(1, *map(len, by_image)), 5), -1, np.float32)
    for row, boxes in zip(targets, by_image, strict=True):
        row[: len(boxes)] = boxes
    return torch.from_numpy(targets)


def balancing_weights(dataset: Dataset, balance: bool) -> Floats:
    """How often each image is drawn in an epoch, on average.

    Odds grow with the square root of a class's rarity; evening classes out fully would overfit a rare one's few images.
    """
    present = [set(sample.labels) for sample in dataset.samples]
    counts = Counter(label for labels in present for label in labels)
    largest = max(counts.values(), default=1)
    odds = np.array([max((largest / counts[label] for label in labels), default=1) for labels in present])
    odds = np.sqrt(odds).clip(max=_MOST_REPEATS) if balance else np.ones(len(odds))
    weights: Floats = odds / odds.mean()
    return weights


def turned_classes(classes: Sequence[str], pairs: Mapping[str, str]) -> Ints:
    if unknown := {*pairs, *pairs.values()} - {*classes}:
        raise BlemishError(f"quarter_turns names {min(unknown)!r}. Choose from the classes: {', '.join(classes)}.")
    exchange = {**pairs, **{second: first for first, second in pairs.items()}}
    return np.array([classes.index(exchange.get(name, name)) for name in classes])


class AugmentedBatches:
    """In a team, each member gets its share of the batch that one process would have had."""

    def __init__(self, images: ImageDataset, recipe: Config, processes: ProcessGroup | None = None) -> None:
        self.images, self.recipe, self._team = images, recipe, processes or ProcessGroup()
        self.batch_size = recipe.batch or 16
        self.steps_per_epoch = -(-len(images) // self.batch_size)
        self._odds = balancing_weights(images.dataset, recipe.balance).cumsum()
        self._order = lru_cache(maxsize=2)(self._draw_order)
        pairs = recipe.augmentation.quarter_turns
        self._turned = None if pairs is None else turned_classes(images.dataset.classes, pairs)

    def preload(self) -> None:
        self.images.preload()

    def _draw_order(self, epoch: int) -> Ints:
        rng = np.random.default_rng((self.recipe.seed, 0, epoch))
        count = self.steps_per_epoch * self.batch_size
        # Evenly spaced draws give each image its due to within one, where independent ones would skip a third of them.
        marks = (np.arange(count) + rng.random()) * self._odds[-1] / count
        return rng.permutation(np.searchsorted(self._odds, marks).clip(max=len(self.images) - 1))

    def batch(self, step: int) -> Batch:
        epoch, place = divmod(step, self.steps_per_epoch)
        slots = range(self._team.rank, self.batch_size, self._team.size)
        indices = [int(self._order(epoch)[place * self.batch_size + slot]) for slot in slots]
        rngs = (np.random.default_rng((self.recipe.seed, 1, step, slot)) for slot in slots)
        return self.images.collate(indices, list(map(self.augmented, indices, rngs)))

    def augmented(self, index: int, rng: np.random.Generator) -> Labelled:
        """A classifier's image has boxes only around generated defects."""
        size, settings = self.images.size, self.recipe.augmentation
        if self.recipe.copies is not None:  # the copies are the augmentation
            return self.images.labelled(index)
        if self.images.dataset.task == "detect":
            return augment_boxes(self._sources(index, rng), size, settings, rng)
        pixels, marks = augment_image(self.images.pixels(index), settings, rng), []
        if self.images.dataset.samples[index].label == self.recipe.good and rng.random() < (settings.marks or 0):
            pixels, shapes = with_defects(pixels, 1, rng)
            marks = [(*shape.corners, ANY_DEFECT) for shape in shapes]
        return pixels, np.array(marks).reshape(-1, 5)

    def _sources(self, index: int, rng: np.random.Generator) -> Iterator[Labelled]:
        """The image at `index`, then as many others as a mosaic asks for."""
        while True:
            labelled = self.images.labelled(index)
            yield labelled if self._turned is None or rng.random() < 0.5 else transposed(labelled, self._turned)
            index = int(np.searchsorted(self._odds, rng.random() * self._odds[-1]))
