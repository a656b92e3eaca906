"""Everything that changes while a network trains, and the checkpoint that lets it go on after a stop."""

import copy
from pathlib import Path

import msgspec
import torch
from torch import Tensor

from blemish.models.base import Network
from blemish.training.fingerprint import Fingerprint
from blemish.training.hardware import Hardware
from blemish.training.optim import make_optimisers
from blemish.training.plan import Plan
from blemish.training.weights import read_tensors, write_tensors


class Progress(msgspec.Struct):
    step: int = 0
    done: float = 0.0
    seconds: float = 0.0
    history: list[dict[str, float]] = []
    best: tuple[float, float] | None = None
    """The best validation figure, and minus its loss, which breaks ties."""
    best_epoch: float = 0.0
    notes: list[str] = []
    """From the checks of the data, which a resumed run does not repeat."""
    files: Fingerprint = {}
    """Of the data that the run began on."""
    left_out: list[str] = []
    """The data's classes of defects that `classes` left out."""
    steps_per_epoch: int = 0

    def count_in(self, steps_per_epoch: int) -> None:
        """Keep the place in the epochs when the batch size has changed."""
        self.step = self.step * steps_per_epoch // (self.steps_per_epoch or steps_per_epoch)
        self.steps_per_epoch = steps_per_epoch


class TrainState:
    def __init__(self, network: Network, plan: Plan, hardware: Hardware) -> None:
        self.network = network.to(hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._frozen = network.early_stages()[: plan.frozen_stages]
        for stage in self._frozen:
            stage.requires_grad_(False)
        self.averaged: Network = copy.deepcopy(network).eval() if plan.averaging else network
        self.optimisers = make_optimisers(network, plan, hardware.bfloat16)
        self.best_weights: dict[str, Tensor] = {}
        self.progress = Progress()
        self._live, self._average = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (network, self.averaged)
        )

    def enter_training_mode(self) -> None:
        self.network.train()
        for stage in self._frozen:
            stage.eval()

    def update_average(self) -> None:
        """Over about the last twentieth of the steps so far, however long the run."""
        if self.averaged is not self.network:
            torch._foreach_lerp_(self._average, self._live, max(0.001, 20 / (20 + self.progress.step)))

    def keep_as_best(self) -> None:
        self.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in self.averaged.state_dict().items()}

    def save(self, path: Path) -> None:
        parts = {
            "network": self.network.state_dict(),
            "averaged": self.averaged.state_dict(),
            "best": self.best_weights,
        }
        for number, optimiser in enumerate(self.optimisers):
            parts |= {f"optimiser{number}:{index}": slots for index, slots in optimiser.state_dict()["state"].items()}
        tensors = {f"{part}/{name}": tensor for part, named in parts.items() for name, tensor in named.items()}
        write_tensors(path, tensors, self.progress)

    def restore(self, path: Path) -> None:
        tensors, self.progress = read_tensors(path, Progress)
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = tensor
        self.network.load_state_dict(parts["network"])
        self.averaged.load_state_dict(parts["averaged"])
        self.best_weights = parts["best"]
        for number, optimiser in enumerate(self.optimisers):
            parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
            for index, parameter in enumerate(parameters):
                for name, saved in parts.get(f"optimiser{number}:{index}", {}).items():
                    # Fused Adam walks raw memory, so each slot needs its parameter's own layout back.
                    like = torch.empty_like(parameter).copy_(saved) if name != "step" else saved.to(parameter.device)
                    optimiser.state[parameter][name] = like
