"""Balanced, augmented batches. Each depends only on the seed and its step, so a resumed run sees the same ones."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from blemish.core.arrays import Floats, Ints
from blemish.core.errors import BlemishError
from blemish.data.dataset import Dataset
from blemish.training.augment import Labelled, transposed
from blemish.training.dataset import ImageDataset
from blemish.training.distributed import ProcessGroup
from blemish.training.plan import Plan
from blemish.training.tasks.base import TrainingTask

_MOST_REPEATS = 4.0
_MOST_EMPTY = 0.4
"""Images without shapes are drawn at most this often for each one with shapes, which mostly shows sound surface too."""


class Batch(NamedTuple):
    """The images and targets of one training step."""

    pixels: Tensor
    """The images, (B, H, W, 3) uint8."""
    targets: Tensor
    """What the task's `targets` gives, with one row for each image."""


class BatchSource(Protocol):
    """Anything that makes the training batch for a step."""

    batch_size: int
    steps_per_epoch: int

    def batch(self, step: int) -> Batch:
        """Return the batch for a step, counted from the start of the run."""

    def preload(self) -> None:
        """Decode images ahead of time, so that forked workers inherit them."""


def balancing_weights(dataset: Dataset, balance: bool) -> Floats:
    """Return how often each image is drawn in an epoch on average, (N,).

    Odds grow with the square root of a class's rarity; evening classes out fully would overfit a rare one's few images.
    """
    present = [set(sample.labels) for sample in dataset.samples]
    counts = Counter(label for labels in present for label in labels)
    largest = max(counts.values(), default=1)
    odds = np.array([max((largest / counts[label] for label in labels), default=1) for labels in present])
    odds = np.sqrt(odds).clip(max=_MOST_REPEATS) if balance else np.ones(len(odds))
    is_empty = np.array([not labels for labels in present])
    if balance and is_empty.any() and not is_empty.all():
        odds[is_empty] *= min(1, _MOST_EMPTY * odds[~is_empty].sum() / odds[is_empty].sum())
    weights: Floats = odds / odds.mean()
    return weights


def turned_classes(classes: Sequence[str], pairs: Mapping[str, str]) -> Ints:
    """Return the index that each class takes after a quarter turn. `pairs` are the classes that swap."""
    if unknown := {*pairs, *pairs.values()} - {*classes}:
        raise BlemishError(f"quarter_turns names {min(unknown)!r}. Choose from the classes: {', '.join(classes)}.")
    exchange = {**pairs, **{second: first for first, second in pairs.items()}}
    return np.array([classes.index(exchange.get(name, name)) for name in classes])


def collate(images: ImageDataset, task: TrainingTask, indices: Sequence[int], pictures: Sequence[Labelled]) -> Batch:
    """Stack the pictures that were made from the images at `indices` into a batch."""
    samples = [images.dataset.samples[index] for index in indices]
    pixels = torch.from_numpy(np.stack([image for image, _ in pictures]))
    return Batch(pixels, task.targets(images.dataset.classes, samples, pictures))


def plain_batches(images: ImageDataset, task: TrainingTask, batch_size: int) -> Iterator[Batch]:
    """Yield every image once, in order and without augmentation."""
    for start in range(0, len(images), batch_size):
        indices = range(start, min(len(images), start + batch_size))
        yield collate(images, task, indices, [images.labelled(index) for index in indices])


class AugmentedBatches:
    """The training batches. With several processes, each gets its share of the batch that one would have had."""

    def __init__(
        self, images: ImageDataset, task: TrainingTask, plan: Plan, processes: ProcessGroup | None = None
    ) -> None:
        self.images, self.task, self.plan, self._processes = images, task, plan, processes or ProcessGroup()
        self.batch_size = plan.batch
        self.steps_per_epoch = -(-len(images) // self.batch_size)
        self._odds = balancing_weights(images.dataset, plan.balance).cumsum()
        self._order = lru_cache(maxsize=2)(self._draw_order)
        pairs = plan.augmentation.quarter_turns
        self._turned = None if pairs is None else turned_classes(images.dataset.classes, pairs)

    def preload(self) -> None:
        self.images.preload()

    def batch(self, step: int) -> Batch:
        epoch, place = divmod(step, self.steps_per_epoch)
        slots = range(self._processes.rank, self.batch_size, self._processes.size)
        indices = [int(self._order(epoch)[place * self.batch_size + slot]) for slot in slots]
        rngs = (np.random.default_rng((self.plan.seed, 1, step, slot)) for slot in slots)
        return collate(self.images, self.task, indices, list(map(self.augmented, indices, rngs)))

    def augmented(self, index: int, rng: np.random.Generator) -> Labelled:
        """Return one training picture, made from the image at `index`."""
        if self.plan.copies is not None:  # the copies are the augmentation
            return self.images.labelled(index)
        return self.task.augment(self.images.dataset.samples[index], self._sources(index, rng), self.plan, rng)

    def _draw_order(self, epoch: int) -> Ints:
        rng = np.random.default_rng((self.plan.seed, 0, epoch))
        count = self.steps_per_epoch * self.batch_size
        # Evenly spaced draws give each image its due to within one, where independent ones would skip a third of them.
        draws = (np.arange(count) + rng.random()) * self._odds[-1] / count
        return rng.permutation(np.searchsorted(self._odds, draws).clip(max=len(self.images) - 1))

    def _sources(self, index: int, rng: np.random.Generator) -> Iterator[Labelled]:
        """Yield the image at `index`, and then as many random others as a mosaic asks for."""
        while True:
            labelled = self.images.labelled(index)
            yield labelled if self._turned is None or rng.random() < 0.5 else transposed(labelled, self._turned)
            index = int(np.searchsorted(self._odds, rng.random() * self._odds[-1]))
