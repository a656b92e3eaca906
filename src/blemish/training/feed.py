"""Balanced, augmented batches. Each depends only on the seed and its step, so a resumed run sees the same ones."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from blemish.core.arrays import Floats, Ints, Pixels, Size
from blemish.core.images import read_image
from blemish.data.dataset import Dataset
from blemish.training.augment import Labelled, augment_boxes, augment_image
from blemish.training.recipe import Recipe

_CACHE_BYTES = 2 * 2**30
_MOST_REPEATS = 4.0


class Batch(NamedTuple):
    pixels: Tensor
    """(B, H, W, 3) uint8"""
    targets: Tensor
    """(B,) class indices, or (B, most boxes, 5) corners and class, padded with -1."""


class Images:
    """A data set at the input size. As many images as fit the cache are decoded once, and the rest at each use."""

    def __init__(self, dataset: Dataset, size: Size) -> None:
        self.dataset, self.size = dataset, size
        self._cache: dict[int, Pixels] = {}

    def __len__(self) -> int:
        return len(self.dataset.samples)

    def pixels(self, index: int) -> Pixels:
        if (pixels := self._cache.get(index)) is None:
            pixels = read_image(self.dataset.samples[index].content(), self.size, self.dataset.bit_depth).pixels
            if len(self._cache) * pixels.nbytes < _CACHE_BYTES:
                self._cache[index] = pixels
        return pixels

    def labelled(self, index: int) -> Labelled:
        sample = self.dataset.samples[index]
        boxes = sample.boxes(self.dataset.classes)
        scale = np.tile(np.divide(self.size, sample.size), 2)
        return self.pixels(index), np.column_stack((boxes.corners * scale, boxes.classes))

    def plain_batch(self, indices: Sequence[int]) -> Batch:
        return self.collate(indices, [self.labelled(index) for index in indices])

    def collate(self, indices: Sequence[int], items: Sequence[Labelled]) -> Batch:
        pixels = torch.from_numpy(np.stack([image for image, _ in items]))
        if self.dataset.task == "classify":
            labels = [self.dataset.classes.index(self.dataset.samples[index].labels[0]) for index in indices]
            return Batch(pixels, torch.tensor(labels))
        targets = np.full((len(items), max(1, *(len(boxes) for _, boxes in items)), 5), -1, np.float32)
        for row, (_, boxes) in zip(targets, items, strict=True):
            row[: len(boxes)] = boxes
        return Batch(pixels, torch.from_numpy(targets))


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


class Feed:
    def __init__(self, images: Images, recipe: Recipe) -> None:
        self.images, self.recipe = images, recipe
        self.batch_size = recipe.batch or 16
        self.steps_per_epoch = -(-len(images) // self.batch_size)
        self._odds = balancing_weights(images.dataset, recipe.balance).cumsum()
        self._order = lru_cache(maxsize=2)(self._draw_order)

    def _draw_order(self, epoch: int) -> Ints:
        rng = np.random.default_rng((self.recipe.seed, 0, epoch))
        count = self.steps_per_epoch * self.batch_size
        # Evenly spaced draws give each image its due to within one, where independent ones would skip a third of them.
        marks = (np.arange(count) + rng.random()) * self._odds[-1] / count
        return rng.permutation(np.searchsorted(self._odds, marks).clip(max=len(self.images) - 1))

    def batch(self, step: int) -> Batch:
        epoch, place = divmod(step, self.steps_per_epoch)
        indices = self._order(epoch)[place * self.batch_size : (place + 1) * self.batch_size].tolist()
        rng = np.random.default_rng((self.recipe.seed, 1, step))
        return self.images.collate(indices, [self.augmented(index, rng) for index in indices])

    def augmented(self, index: int, rng: np.random.Generator) -> Labelled:
        pixels, boxes = self.images.labelled(index)
        if self.recipe.copies is not None:  # the copies are the augmentation
            return pixels, boxes
        if self.images.dataset.task == "classify":
            return augment_image(pixels, self.recipe.augmentation, rng), boxes

        def another() -> Labelled:
            return self.images.labelled(int(np.searchsorted(self._odds, rng.random() * self._odds[-1])))

        return augment_boxes((pixels, boxes), another, self.recipe.augmentation, rng)
