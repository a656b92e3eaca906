"""The pictures that the base weights learn from, each with and without synthetic defects."""

from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np
import torch
from torch import Tensor

from blemish.core.arrays import Floats, Pixels
from blemish.core.images import read_image, resize
from blemish.core.threads import usable_cores
from blemish.data.structural_defects import with_any_defects
from blemish.data.synthetic_defects import Defect, between, paint
from blemish.pretraining.diffuse_defects import ALL_PAINTERS
from blemish.pretraining.machined_parts import generated_part
from blemish.pretraining.surfaces import generated_surface

SIDE = 320
CHANGE_STRIDE = 4

_MOST_BOXES = 10
_BOXED_SHARE = 0.65
_LEAST_CONTRAST = 0.9


class Pool(NamedTuple):
    """N pictures of one size."""

    clean: Tensor
    """The pictures, (N, SIDE, SIDE, 3) uint8."""
    marked: Tensor
    """The same pictures with synthetic defects."""
    change: Tensor
    """How many levels the defects changed each spot by, (N, SIDE / CHANGE_STRIDE, SIDE / CHANGE_STRIDE, 1) uint8."""
    boxes: Tensor
    """The defects' corners and classes, (N, most boxes, 5), padded with -1."""
    is_boxed: Tensor
    """Whether every defect has a box, (N,). Real ones have none, and nor have those that only a comparison shows."""
    is_texture: Tensor
    """Whether a picture looks alike all over, (N,)."""


class _Source(NamedTuple):
    draw: Callable[[np.random.Generator], Pixels]
    most_boxes: int
    is_texture: bool = False


def _photo(path: Path, rng: np.random.Generator) -> Pixels:
    """Return a random square of a photograph, at least half as wide as its short side, turned by quarters."""
    pixels = read_image(path.read_bytes()).pixels
    side = round(min(pixels.shape[:2]) * min(1, between(0.5, 1.5, rng)))
    y, x = (rng.integers(extent - side + 1) for extent in pixels.shape[:2])
    return np.rot90(resize(pixels[y : y + side, x : x + side], (SIDE, SIDE)), int(rng.integers(4))).copy()


def _mosaic(paths: Sequence[Path], _rng: np.random.Generator) -> Pixels:
    """Join four small images, 2 x 2."""
    images = [read_image(path.read_bytes(), (SIDE // 2, SIDE // 2)).pixels for path in paths]
    return np.vstack((np.hstack(images[:2]), np.hstack(images[2:])))


def _made(source: _Source, seed: int) -> tuple[Pixels, Pixels, Pixels, Floats, Floats, Floats]:
    """Return one row of each of a pool's tensors."""
    rng, boxes = np.random.default_rng(seed), np.full((_MOST_BOXES, 5), -1, np.float32)
    clean = source.draw(rng)
    if is_boxed := source.most_boxes > 0 and rng.random() < _BOXED_SHARE:
        kinds = rng.choice(list(ALL_PAINTERS), rng.integers(source.most_boxes // 4, source.most_boxes + 1)).tolist()
        defects = [Defect(kind, *ALL_PAINTERS[kind][1:]) for kind in kinds]
        defects.sort(key=lambda defect: -defect.least_side)  # a large one would find no room later
        marked, shapes = paint(clean, defects, rng, ALL_PAINTERS, _LEAST_CONTRAST)
        strength = min(1, rng.uniform(0.55, 1.4))
        marked = cast(Pixels, cv2.addWeighted(marked, strength, clean, 1 - strength, 0))
        for row, shape in zip(boxes, shapes, strict=False):
            row[:] = (*shape.corners, list(ALL_PAINTERS).index(shape.label))
    else:
        marked, _ = with_any_defects(clean, clean, int(rng.integers(5, 14)), rng)
    change = resize(np.abs(marked.astype(np.int16) - clean).astype(np.uint8), (SIDE // CHANGE_STRIDE,) * 2)
    return clean, marked, change.max(2, keepdims=True), boxes, np.array(is_boxed), np.array(source.is_texture)


def make_pool(
    photos: Sequence[Path], textures: Sequence[Path], steel: Sequence[Path], size: int, device: torch.device
) -> Pool:
    """Make `size` pictures: 35% photographs, 25% textures, 10% steel, and 15% each of generated surfaces and parts."""
    rng = np.random.default_rng(0)

    def some(paths: Sequence[Path], count: int) -> list[Path]:
        return [paths[index] for index in np.resize(rng.permutation(len(paths)), count).tolist()]

    sources = [
        *(_Source(partial(_mosaic, some(steel, 4)), 0) for _ in range(size // 10)),
        *[_Source(partial(generated_surface, SIDE), _MOST_BOXES, is_texture=True)] * (size * 3 // 20),
        *[_Source(partial(generated_part, SIDE), 7)] * (size * 3 // 20),
        *(_Source(partial(_photo, path), _MOST_BOXES, is_texture=True) for path in some(textures, size // 4)),
    ]
    sources += [_Source(partial(_photo, path), 5) for path in some(photos, size - len(sources))]
    rows = map(torch.from_numpy, _made(sources[0], 0))
    pool = Pool(*(row.new_empty((size, *row.shape), device=device) for row in rows))
    with ProcessPoolExecutor(usable_cores(), get_context("spawn"), cv2.setNumThreads, (1,)) as workers:
        for index, arrays in enumerate(workers.map(_made, sources, range(size), chunksize=8)):
            for tensor, array in zip(pool, arrays, strict=True):
                tensor[index] = torch.from_numpy(array)
    return pool
