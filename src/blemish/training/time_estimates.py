"""Estimating how long the work after training takes, so that a time budget covers the whole command."""

import math
import timeit
from collections.abc import Callable

import numpy as np
import torch

from blemish.core.arrays import Size
from blemish.data.split import for_validation
from blemish.deploy.torch_engine import torch_engine
from blemish.models.base import Network
from blemish.training.calibration_images import MOST_VIEWS, tiles_per_image
from blemish.training.preparation import TrainingData
from blemish.training.trainer import Trainer

_SECONDS_FIXED = 8.0
_SECONDS_PER_PARAMETER = 4e-7
_LEAST_SECONDS_TO_PREDICT = 0.002


def reserve_for_finishing(trainer: Trainer, data: TrainingData, exports: bool) -> Callable[[float], float]:
    """Return a function from the training pace, in seconds an image, to a cautious estimate of the seconds needed."""
    network, dataset, tiles = trainer.state.network, data.dataset, tiles_per_image(data.dataset, trainer.plan)
    validation = len(dataset.subset("val").samples)

    size, completing = trainer.plan.size, data.task.views_to_complete(dataset, trainer.plan.size, tiles)
    crops_per_view = max(1, math.prod(size) / data.task.pixels_in_training(size))

    def last_validation(pace: float) -> float:
        return 1.0 + len(trainer.validation) * (pace / 2 + data.decoding_seconds) + completing * pace / 3

    if not exports:
        views = MOST_VIEWS + validation * tiles
        return lambda pace: (
            last_validation(pace * crops_per_view) + views * max(pace * crops_per_view / 2, _LEAST_SECONDS_TO_PREDICT)
        )

    # Loaded now, so that the time that its libraries take to load is already spent.
    from blemish.deploy.precision import CALIBRATION_IMAGES, COMPARED_IMAGES
    from blemish.training.export import reported_split

    sampled = len(for_validation(dataset).samples)
    compared = min(len(dataset.samples), max(COMPARED_IMAGES // tiles, sampled))
    reported = len(dataset.subset(reported_split(dataset)).samples)
    scored = 3 * compared + reported + min(MOST_VIEWS, len(dataset.samples)) + validation - sampled
    fixed = _SECONDS_FIXED + _SECONDS_PER_PARAMETER * sum(parameter.numel() for parameter in network.parameters())
    cpu_pace = _pace_on_cpu(network, trainer.plan.size) if trainer.hardware.is_gpu else None

    def reserve(pace: float) -> float:
        pace *= crops_per_view
        on_cpu = cpu_pace or pace
        per_image = tiles * (on_cpu / 5 + data.task.scoring_seconds) + data.decoding_seconds
        return last_validation(pace) + fixed + scored * per_image + (CALIBRATION_IMAGES + 30) * on_cpu

    return reserve


def _pace_on_cpu(network: Network, size: Size) -> float:
    """Estimate the CPU's seconds an image for a training step, as three predictions. Export always runs on the CPU."""
    engine, image = torch_engine(network, size, torch.device("cpu")), np.zeros((size[1], size[0], 3), np.uint8)
    return 3 * min(timeit.repeat(lambda: engine.run(image), number=1, repeat=3))
