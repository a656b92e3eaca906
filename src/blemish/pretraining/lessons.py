"""The base weights' training batches: road, generated and steel pictures, with their boxes."""

from collections.abc import Iterator

import numpy as np
import torch

from blemish.core.threads import map_ahead
from blemish.data.dataset import Dataset
from blemish.pretraining.surfaces import generated_surface
from blemish.training.augment import Labelled, augment_boxes, transposed
from blemish.training.feed import Batch, Images, padded_boxes, turned_classes
from blemish.training.recipe import Augmentation

SIZE = (256, 256)

_AUGMENTATION = Augmentation(zoom=0.6, aspect=0.2, brightness=0.35, contrast=0.3, hue=0.02, saturation=0.6, mosaic=0.4)
_TWELFTHS = (5, 6, 1)
"""Of a batch: roads, generated surfaces and steel."""
_GENERATED_SIDE = 320
_STEEL_SIDE = 128


class Lessons:
    steps_per_epoch = 500

    def __init__(self, roads: Images, steel: Dataset, generated: int, batch: int) -> None:
        """The roads' classes go on with those of the generated marks."""
        self._classes = roads.dataset.classes
        self._turned = turned_classes(self._classes, {"longitudinal": "transverse"})
        self._sources = [
            list(map_ahead(roads.labelled, range(len(roads)))),
            list(map_ahead(self._generated, range(generated))),
            _in_fours(Images(steel, (_STEEL_SIDE, _STEEL_SIDE))),
        ]
        self.shares = [twelfths * max(1, batch // 12) for twelfths in _TWELFTHS]
        self.batch_size = sum(self.shares)
        self.boxed = sum(self.shares[:2])

    def preload(self) -> None:
        """All is in memory from the start."""

    def batch(self, step: int) -> Batch:
        rng = np.random.default_rng((1, step))
        pictures = [
            augment_boxes(self._drawn(source, rng), SIZE, _AUGMENTATION, rng)
            for source, share in zip(self._sources, self.shares, strict=True)
            for _ in range(share)
        ]
        pixels, boxes = zip(*pictures, strict=True)
        return Batch(torch.from_numpy(np.stack(pixels)), padded_boxes(boxes))

    def _drawn(self, source: list[Labelled], rng: np.random.Generator) -> Iterator[Labelled]:
        while True:
            labelled = source[rng.integers(len(source))]
            yield transposed(labelled, self._turned) if rng.random() < 0.5 else labelled

    def _generated(self, number: int) -> Labelled:
        pixels, shapes = generated_surface(_GENERATED_SIDE, np.random.default_rng((0, number)))
        return pixels, np.array([(*s.corners, self._classes.index(s.label)) for s in shapes]).reshape(-1, 5)


def _in_fours(images: Images) -> list[Labelled]:
    fours = np.random.default_rng(0).permutation(len(images))[: len(images) // 4 * 4].reshape(-1, 2, 2)
    squares = (np.vstack([np.hstack([images.pixels(index) for index in row]) for row in four]) for four in fours)
    return [(square, np.empty((0, 5))) for square in squares]
