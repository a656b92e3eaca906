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

_GRADIENT_LIMIT = 10.0


class Progress(msgspec.Struct):
    """How far a run has come, as its checkpoint records it. `done` is the share of the budget that is spent."""

    step: int = 0
    done: float = 0.0
    seconds: float = 0.0
    history: list[dict[str, float]] = []
    best: tuple[float, float] | None = None
    """The best validation figure, and minus its loss, which breaks ties."""
    best_epoch: float = 0.0
    notes: list[str] = []
    """The cautions from checking the data, which a resumed run does not repeat."""
    files: Fingerprint = {}
    """The fingerprint of the data that the run began on."""
    left_out: list[str] = []
    """The data's classes of defects that `classes` left out."""
    steps_per_epoch: int = 0

    def count_in(self, steps_per_epoch: int) -> None:
        """Set the steps in an epoch, and rescale `step` so that a new batch size keeps the place in the epochs."""
        self.step = self.step * steps_per_epoch // (self.steps_per_epoch or steps_per_epoch)
        self.steps_per_epoch = steps_per_epoch


class TrainState:
    """The network, its moving average, the optimisers, the best weights so far, and the progress."""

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
        """Put the network in training mode, except for its frozen stages."""
        self.network.train()
        for stage in self._frozen:
            stage.eval()

    def descend(self, loss: Tensor, rate_factor: float) -> Tensor:
        """Take one optimiser step on a loss, at that share of the learning rate, and return the gradient's norm."""
        loss.backward()
        gradient = torch.nn.utils.clip_grad_norm_(self.network.parameters(), _GRADIENT_LIMIT, foreach=True)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * rate_factor
            optimiser.step()
            optimiser.zero_grad()
        if self.averaged is not self.network:  # the average spans about the last twentieth of the steps so far
            torch._foreach_lerp_(self._average, self._live, max(0.001, 20 / (20 + self.progress.step)))
        self.progress.step += 1
        return gradient

    def keep_as_best(self) -> None:
        """Copy the averaged weights to the CPU as the best so far."""
        self.best_weights = {name: tensor.to("cpu", copy=True) for name, tensor in self.averaged.state_dict().items()}

    def save(self, path: Path) -> None:
        """Write the whole state as a checkpoint."""
        sections = {
            "network": self.network.state_dict(),
            "averaged": self.averaged.state_dict(),
            "best": self.best_weights,
        }
        for number, optimiser in enumerate(self.optimisers):
            sections |= {
                f"optimiser{number}:{index}": slots for index, slots in optimiser.state_dict()["state"].items()
            }
        tensors = {f"{section}/{name}": tensor for section, named in sections.items() for name, tensor in named.items()}
        write_tensors(path, tensors, self.progress)

    def restore(self, path: Path) -> None:
        """Load the whole state from a checkpoint."""
        tensors, self.progress = read_tensors(path, Progress)
        sections: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            section, _, name = key.partition("/")
            sections.setdefault(section, {})[name] = tensor
        self.network.load_state_dict(sections["network"])
        self.averaged.load_state_dict(sections["averaged"])
        self.best_weights = sections.get("best", {})
        for number, optimiser in enumerate(self.optimisers):
            parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
            for index, parameter in enumerate(parameters):
                for name, saved in sections.get(f"optimiser{number}:{index}", {}).items():
                    # Fused Adam walks raw memory, so each slot needs its parameter's own layout back.
                    like = torch.empty_like(parameter).copy_(saved) if name != "step" else saved.to(parameter.device)
                    optimiser.state[parameter][name] = like
