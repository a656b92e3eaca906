"""The convolutional block attention module (Woo et al., 2018): a channel gate, then a spatial gate."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn

from blemish.models.base import ConvNorm

Attention = Callable[[int], nn.Module]
"""A function that makes an attention module for a number of channels."""

_OPEN_GATE_BIAS = 3.0


class CBAM(nn.Module):
    """Reweights (B, C, H, W) features by channel and then by position, keeping their shape.

    `two_sigmoids` gives each pooled vector its own sigmoid, as equation 9 of the RepVGG-CBAM paper is printed.
    """

    def __init__(self, channels: int, reduction: int = 16, two_sigmoids: bool = False) -> None:
        super().__init__()
        hidden = max(1, channels // reduction)
        self.two_sigmoids = two_sigmoids
        self.squeeze = nn.Linear(channels, hidden)
        self.excite = nn.Linear(hidden, channels)
        self.spatial = ConvNorm(2, 1, 7)
        # Both gates start open. At the usual 0.5 each, a module added to trained layers would quarter their features.
        nn.init.zeros_(self.excite.weight)
        nn.init.constant_(self.excite.bias, 0.0 if two_sigmoids else _OPEN_GATE_BIAS / 2)
        nn.init.zeros_(self.spatial.bn.weight)
        nn.init.constant_(self.spatial.bn.bias, _OPEN_GATE_BIAS)

    def forward(self, features: Tensor) -> Tensor:
        pooled = torch.stack((features.mean((2, 3)), features.amax((2, 3))), 1)
        logits = self.excite(self.squeeze(pooled).relu())
        gate = logits.sigmoid().sum(1) if self.two_sigmoids else logits.sum(1).sigmoid()
        features = features * gate[:, :, None, None]
        summary = torch.cat((features.amax(1, keepdim=True), features.mean(1, keepdim=True)), 1)
        return cast(Tensor, features * self.spatial(summary).sigmoid())


def no_attention(_channels: int) -> nn.Module:
    """Return an identity layer: the `Attention` for places that have none."""
    return nn.Identity()
