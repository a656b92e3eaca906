"""Outlier exposure for the road model: its check for unfamiliar views also learns from pictures that are not road.

Roads vary so much that a Gaussian of their features takes in plain grey metal. A few more directions, in which other
surfaces lie far away and roads do not, are added to its distance. The model file's format stays the same.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from blemish.core.arrays import Pixels
from blemish.core.card import OodStatistics
from blemish.core.images import read_image, resize
from blemish.core.jpeg import saved_again
from blemish.data.synthetic_defects import between, with_defects
from blemish.inference.engine import Engine
from blemish.inference.ood import compressed
from blemish.pretraining.machined_parts import generated_part
from blemish.pretraining.surfaces import generated_surface

_DIRECTIONS = 16
_STEPS = 400
_GAUSSIAN_SHARE = 0.8
_FAMILIAR_SHARE = 0.96


def other_surfaces(steel: Sequence[Path], side: int, count: int) -> Iterator[Pixels]:
    """Yield square pictures of steel strip, generated surfaces and generated parts, from coarse to fine."""
    rng = np.random.default_rng(0)
    for number in range(count):
        if number % 3:
            pixels = (generated_surface, generated_part)[number % 6 == 1](round(side * between(0.4, 1.2, rng)), rng)
            pixels = with_defects(pixels, int(rng.integers(3)), rng)[0]
        else:
            strip, repeats = steel[int(rng.integers(len(steel)))], int(rng.integers(1, 4))
            pixels = np.tile(read_image(strip).pixels, (repeats, repeats, 1))
        relit = cv2.convertScaleAbs(resize(pixels, (side, side)), alpha=rng.uniform(0.7, 1.3)).astype(np.uint8)
        yield saved_again(relit, int(rng.integers(70, 96)))


def as_warped(roads: Iterable[Pixels]) -> Iterator[Pixels]:
    """Yield roads as a survey's bird's-eye view shows them: softer along the road, and with little colour."""
    rng = np.random.default_rng(0)
    for pixels in roads:
        height, width = pixels.shape[:2]
        coarse = resize(pixels, (round(width / between(1, 1.3, rng)), round(height / between(1, 4, rng))))
        colour, grey = max(0, rng.uniform(-0.7, 1)), coarse.mean(2, keepdims=True)
        yield resize((grey + colour * (coarse - grey)).astype(np.uint8), (width, height))


def with_outliers(
    statistics: OodStatistics,
    engine: Engine,
    roads: Iterable[Pixels],
    others: Iterable[Pixels],
    validation: Iterable[Pixels],
) -> OodStatistics:
    """Return the statistics with directions that tell `others` from `roads`, and a limit set on `validation` roads."""
    gaussian = torch.tensor(statistics.whitening, dtype=torch.double)

    def whitened(views: Iterable[Pixels]) -> Tensor:
        features = compressed(np.array([engine.run(view)[-1] for view in views], float))
        return torch.from_numpy(features - statistics.mean) @ gaussian.T

    own, foreign, held_out = map(whitened, (roads, others, validation))
    torch.manual_seed(0)
    directions = (0.1 * torch.randn(_DIRECTIONS, len(gaussian), dtype=torch.double)).requires_grad_()

    def novelty(points: Tensor) -> Tensor:
        return _GAUSSIAN_SHARE * points.square().sum(1) + (points @ directions.T).square().sum(1)

    optimiser = torch.optim.AdamW([directions], 0.03, weight_decay=0.1)
    for _ in range(_STEPS):
        # Real surfaces are more like road than generated ones, so those are wanted well beyond the limit.
        loss = (
            functional.softplus(4 * novelty(own).log()).mean()
            + functional.softplus(3 - 2 * novelty(foreign).log()).mean()
        )
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
    with torch.no_grad():
        rows = torch.cat((_GAUSSIAN_SHARE**0.5 * gaussian, directions @ gaussian))
        rows /= novelty(held_out).quantile(_FAMILIAR_SHARE).sqrt()
        # A square, lower triangular matrix that gives the same distances.
        whitening = torch.linalg.qr(rows.flip(1)).R.flip(0, 1)
    return msgspec.structs.replace(statistics, whitening=whitening.numpy().round(5).tolist())
