"""The optimisers and their learning-rate schedules."""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn

from blemish.models.base import Network
from blemish.models.cbam import CBAM
from blemish.training.plan import Plan

DEFAULT_RATES = {"muon": 0.015, "adamw": 0.0005, "adam": 0.001}

_ADAM_RATE_BESIDE_MUON = 0.2
_FASTEST_GATE_RATE = 0.0003
_NEWTON_SCHULZ_STEPS = 5
_WARM_UP = 0.03
_WARM_UP_STEPS = 10
_DECAY_PER_EPOCH = 0.94


class Muon(torch.optim.Optimizer):
    """Momentum whose update is made nearly orthogonal (Jordan et al., 2024), so all directions learn at one pace.

    PyTorch's own takes matrices only, not kernels, and always works in bfloat16, which crawls on CPUs without it.
    """

    def __init__(self, kernels: Iterable[Tensor], rate: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(kernels, {"lr": rate, "weight_decay": weight_decay, "momentum": 0.9})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for kernel in group["params"]:
            if kernel.grad is not None:
                by_shape.setdefault(kernel.shape, []).append(kernel)
        for kernels in by_shape.values():
            for kernel in kernels:
                if not self.state[kernel]:
                    self.state[kernel]["velocity"] = torch.zeros_like(kernel)
            gradients = [cast(Tensor, kernel.grad) for kernel in kernels]
            velocities = [self.state[kernel]["velocity"] for kernel in kernels]
            torch._foreach_lerp_(velocities, gradients, 1 - group["momentum"])
            ahead = torch._foreach_lerp(gradients, velocities, group["momentum"])
            rows = torch.stack([kernel.permute(0, 2, 3, 1) for kernel in ahead])
            updates = orthogonalised(rows.flatten(2), self.dtype)
            step = group["lr"] * max(1.0, updates.shape[1] / updates.shape[2]) ** 0.5
            torch._foreach_mul_(kernels, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(kernels, updates.reshape(rows.shape).permute(0, 1, 4, 2, 3).unbind(), alpha=step)


def orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Return matrices, (B, R, C), with every singular value moved close to 1 by five Newton-Schulz steps."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return (x.mT if is_tall else x).float()


def _muon_kernels(network: nn.Module) -> list[Tensor]:
    """Return the kernels for Muon. Its steps have a fixed size, which suits those that batch norm rescales."""
    convolutions = (module for module in network.modules() if isinstance(module, nn.Conv2d))
    return [conv.weight for conv in convolutions if conv.bias is None and conv.out_channels > 1]


def muon_flops(network: nn.Module) -> int:
    """Return the floating-point operations in one step of Muon, which do not depend on the batch or the input size."""
    shapes = (sorted((len(kernel), kernel[0].numel())) for kernel in _muon_kernels(network))
    return _NEWTON_SCHULZ_STEPS * sum(4 * short**2 * long + 2 * short**3 for short, long in shapes)


def make_optimisers(network: Network, plan: Plan, bfloat16: bool) -> list[torch.optim.Optimizer]:
    """Return the plan's optimisers. Muon takes only convolution kernels, so it comes with AdamW for the rest."""
    rate, decay = plan.learning_rate, plan.weight_decay
    optimisers: list[torch.optim.Optimizer] = []
    own = {parameter for module in network.own_rates() for parameter in module.parameters()}
    rest = [parameter for parameter in network.parameters() if parameter not in own]
    if plan.optimiser == "adam":
        optimisers.append(torch.optim.Adam(rest, rate, weight_decay=decay, fused=True))
        rest = []
    elif plan.optimiser == "muon":
        kernels = dict.fromkeys(_muon_kernels(network))
        if kernels:
            optimisers.append(Muon(list(kernels), rate, decay, torch.bfloat16 if bfloat16 else torch.float32))
        rest, rate = [parameter for parameter in rest if parameter not in kernels], rate * _ADAM_RATE_BESIDE_MUON
    if rest:
        # At the pace of the other layers, a channel gate slams shut on a third of its channels and never reopens.
        # The usual start gets the usual rate, since it is there to show what CBAM does without such care.
        opened = (module for module in network.modules() if isinstance(module, CBAM) and module.starts_open)
        gates = {weight: None for module in opened for weight in (module.squeeze.weight, module.excite.weight)}
        groups: list[dict[str, Any]] = [
            {"params": [p for p in rest if p.ndim > 1 and p not in gates]},
            {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0.0},
            {"params": list(gates), "lr": min(rate, _FASTEST_GATE_RATE)},
            *({"params": list(module.parameters()), "lr": rate} for module, rate in network.own_rates().items()),
        ]
        optimisers.append(torch.optim.AdamW(groups, rate, (0.9, 0.99), weight_decay=decay, fused=True))
    return optimisers


def rate_factor(plan: Plan, done: float, step: int, epoch: int) -> float:
    """Return the schedule's factor on the learning rate. `done` is the share of the budget that is spent."""
    if plan.schedule == "constant":
        return 1.0
    if plan.schedule == "exponential":
        return _DECAY_PER_EPOCH**epoch
    warm = min(1.0, (step + 1) / _WARM_UP_STEPS, max(0.1, done / _WARM_UP))
    return warm * max(0.01, min(1.0, (1 - done) / 0.7))
