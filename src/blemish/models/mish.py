"""Mish, x * tanh(softplus(x)), from one sigmoid. PyTorch's own CPU kernel takes most of YOLOv4's training time."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from blemish.models.base import Fusable


class _Mish(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        # With s = sigmoid(x) and n = s * (2 - s), tanh(softplus(x)) is n / (2 - n).
        s = x.sigmoid()
        gate = (2 - s).mul_(s)
        gate = gate.div_(2 - gate)
        if ctx.needs_input_grad[0]:
            slope = s.mul_(x)
            ctx.save_for_backward(slope.addcmul_(slope * gate, gate, value=-1).add_(gate))
        return gate.mul_(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return cast(Tensor, gradient * ctx.saved_tensors[0])


class Mish(Fusable):
    """The Mish activation, with a faster implementation for training on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, _Mish.apply(x)) if x.is_cpu else functional.mish(x)

    def fused(self) -> nn.Module:
        return nn.Mish()
