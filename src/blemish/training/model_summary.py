"""The sizes of networks, by name or from a run."""

from typing import Any

import torch

from blemish.inference.model_file import located
from blemish.models.registry import REGISTRY, ModelSpec, describe, entry, is_network_name
from blemish.training.tasks import TRAINING_TASKS
from blemish.training.weights import load_weights


def describe_networks(name: str | None, class_count: int | None) -> list[dict[str, Any]]:
    """Return the sizes of a named network or a run's network, or of every registered one if `name` is None."""
    if name is not None and not is_network_name(name) and located(name).exists():
        specs = [load_weights(name).metadata.spec]
    else:
        entries = REGISTRY if name is None else {name: entry(name)}
        specs = [
            ModelSpec(n, class_count or TRAINING_TASKS[e.task].paper_classes, (e.side, e.side))
            for n, e in entries.items()
        ]
    with torch.device("meta"):  # shapes without numbers: no memory, and no time spent on arithmetic
        return [describe(spec) for spec in specs]
