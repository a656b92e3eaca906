"""The sizes of networks, by name or from a run."""

from typing import Any

import torch

from blemish.networks.catalogue import CATALOGUE, Design, describe, entry, is_network_name
from blemish.runtime.model_file import located
from blemish.training.weights import load_weights

_PAPER_CLASS_COUNTS = {"classify": 10, "detect": 4}


def describe_networks(name: str | None, class_count: int | None) -> list[dict[str, Any]]:
    if name is not None and not is_network_name(name) and located(name).exists():
        designs = [load_weights(name).origin.design]
    else:
        entries = CATALOGUE if name is None else {name: entry(name)}
        designs = [Design(n, class_count or _PAPER_CLASS_COUNTS[e.task], (e.side, e.side)) for n, e in entries.items()]
    with torch.device("meta"):  # shapes without numbers: no memory, and no time spent on arithmetic
        return [describe(design) for design in designs]
