"""The base weights' training batches: road, generated and steel pictures, with their boxes and the teacher's maps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from blemish.core.arrays import Ints
from blemish.networks.base import cell_centres
from blemish.pretraining.teacher import CELL, COMPONENTS
from blemish.training.augment import Labelled, Piece, compose, lay_out, transposed
from blemish.training.feed import Batch, padded_boxes
from blemish.training.recipe import Augmentation

SIZE = (256, 256)

_AUGMENTATION = Augmentation(zoom=0.45, aspect=0.2, brightness=0.35, contrast=0.3, hue=0.02, saturation=0.6, mosaic=0.4)
_CENTRES = cell_centres(SIZE, (CELL,))[:, :2].numpy()


@dataclass(frozen=True)
class Source:
    images: Sequence[Labelled]
    maps: Tensor
    """(N, COMPONENTS, cells, cells)"""
    share: int
    """Pictures in each batch."""


class Lessons:
    """A batch's targets are (B, cells + most boxes, COMPONENTS): the teacher's cells, then a box in each row."""

    steps_per_epoch = 500

    def __init__(self, sources: Sequence[Source], turned_classes: Ints, seed: int) -> None:
        self._sources, self._turned, self._seed = sources, turned_classes, seed
        self.batch_size = sum(source.share for source in sources)

    def preload(self) -> None:
        """All is in memory from the start."""

    def batch(self, step: int) -> Batch:
        rng = np.random.default_rng((self._seed, step))
        pictures, maps = zip(*(self._picture(s, rng) for s in self._sources for _ in range(s.share)), strict=True)
        boxes = functional.pad(padded_boxes([boxes for _, boxes in pictures]), (0, COMPONENTS - 5))
        pixels = torch.from_numpy(np.stack([pixels for pixels, _ in pictures]))
        return Batch(pixels, torch.cat((torch.stack(maps), boxes), 1))

    def _picture(self, source: Source, rng: np.random.Generator) -> tuple[Labelled, Tensor]:
        maps: list[Tensor] = []

        def drawn() -> Iterator[Labelled]:
            while True:
                index, is_turned = int(rng.integers(len(source.images))), rng.random() < 0.5
                maps.append(source.maps[index].mT if is_turned else source.maps[index])
                yield transposed(source.images[index], self._turned) if is_turned else source.images[index]

        pieces = lay_out(drawn(), SIZE, _AUGMENTATION, rng)
        return compose(pieces, SIZE, _AUGMENTATION, rng), moved_maps(pieces, maps)


def moved_maps(pieces: Sequence[Piece], maps: Sequence[Tensor]) -> Tensor:
    """(cells, COMPONENTS): each piece's map, moved as its pixels were."""
    cells = torch.zeros(len(_CENTRES), COMPONENTS)
    for ((pixels, _), window, linear, offset), taught in zip(pieces, maps, strict=True):
        inside = ((window[:2] <= _CENTRES) & (window[2:] > _CENTRES)).all(1)
        origins = (_CENTRES[inside] - window[:2] - offset) @ np.linalg.inv(linear).T
        grid = torch.from_numpy(2 * origins / pixels.shape[1::-1] - 1).float()[None, None]
        cells[torch.tensor(inside)] = functional.grid_sample(taught[None].float(), grid, align_corners=False)[0, :, 0].T
    return cells
