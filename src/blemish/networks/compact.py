"""The two default networks: one small RepVGG trunk under a classifier's or a detector's head."""

import copy
import math
from collections.abc import Collection
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from blemish.networks.base import ConvNorm, Detector, Network, cell_centres
from blemish.networks.cbam import Attention, no_attention
from blemish.networks.repvgg import RepVGGBlock, narrowed

_WIDTHS = {2: 16, 4: 32, 8: 48, 16: 96, 32: 128}
"""Channels by stride."""
_DEFECT_PRIOR = 0.01

# With the usual epsilon, the identity branch multiplies a nearly silent channel by hundreds, and beside that one fused
# weight INT8 rounds all the others to zero.
_block = partial(RepVGGBlock, identity_eps=0.1)


class RelativeBrightness(nn.Module):
    """Nearly a logarithm, whose differences are ratios and show a faint mark equally in shade and in glare.

    A fourth root stands in for it, since OpenVINO's logarithm would take a quarter of the network's time.
    """

    def forward(self, images: Tensor) -> Tensor:
        # Done channels-last, as the pixels arrive, so that the model file needs no transposition at all.
        roots = (images.permute(0, 2, 3, 1) + 8).sqrt().sqrt()
        return roots.mul(4 / math.pow(128, 0.25)).sub_(4).permute(0, 3, 1, 2)


class ContrastStem(ConvNorm):
    """A first convolution that starts out nine-tenths blind to plain brightness, which would drown the detail."""

    def __init__(self, outputs: int) -> None:
        super().__init__(3, outputs, 3, 2, activation=nn.ReLU(inplace=True))

    def _kernel(self) -> Tensor:
        return self.conv.weight - 0.9 * self.conv.weight.mean((2, 3), keepdim=True)

    def forward(self, features: Tensor) -> Tensor:
        return cast(Tensor, self.activation(self.bn(functional.conv2d(features, self._kernel(), stride=2, padding=1))))

    def folded(self) -> nn.Conv2d:
        conv = copy.deepcopy(self.conv)
        conv.weight = nn.Parameter(self._kernel())
        return fuse_conv_bn_eval(conv, self.bn)


class Trunk(nn.Module):
    """Features at strides 2 to 32. Stages count from 1 as in RepVGG."""

    def __init__(
        self, width: float, dilations: tuple[int, ...], attention: Attention, attended_stages: Collection[int]
    ) -> None:
        super().__init__()
        self.widths = w = {stride: narrowed(channels, width) for stride, channels in _WIDTHS.items()}
        self.prepare = RelativeBrightness()
        # The two largest maps get one branch only: there, the extra batch norms would cost more than the convolutions.
        stages: list[list[nn.Module]] = [
            [ContrastStem(w[2])],
            [ConvNorm(w[2], w[4], 3, 2, activation=nn.ReLU(inplace=True))],
            [_block(w[4], w[8], 2), _block(w[8], w[8])],
            [_block(w[8], w[16], 2), _block(w[16], w[16]), _block(w[16], w[16])],
            [_block(w[16], w[32], 2), *(_block(w[32], w[32], dilation=d) for d in dilations)],
        ]
        self.stages = nn.ModuleList(
            nn.Sequential(*blocks, attention(channels) if number in attended_stages else nn.Identity())
            for number, (blocks, channels) in enumerate(zip(stages, w.values(), strict=True), 1)
        )

    def forward(self, images: Tensor) -> dict[int, Tensor]:
        features, by_stride = self.prepare(images), {}
        for stride, stage in zip(self.widths, self.stages, strict=True):
            by_stride[stride] = features = stage(features)
        return by_stride


class CompactClassifier(Network):
    class_layers = ("classify",)
    cells_start_at_corner = True

    def __init__(
        self, class_count: int, *, width: float, attention: Attention, attended_stages: Collection[int]
    ) -> None:
        super().__init__()
        self.trunk = Trunk(width, (1,), attention, attended_stages)
        self.classify = nn.Linear(2 * self.trunk.widths[32], class_count)

    def forward(self, images: Tensor) -> Tensor:
        features = self.trunk(images)[32]
        # The mean sees a texture; the maximum sees one small mark that the mean would dilute.
        return cast(Tensor, self.classify(torch.cat((features.mean((2, 3)), features.amax((2, 3))), 1)))

    def explained_layers(self) -> dict[str, nn.Module]:
        return {f"stride {stride}": stage for stride, stage in zip((8, 16, 32), self.trunk.stages[2:], strict=True)}


class _Head(nn.Module):
    def __init__(self, channels: int, class_count: int, before: Attention, inside: Attention) -> None:
        super().__init__()
        self.body = nn.Sequential(before(channels), _block(channels, channels), inside(channels))
        self.locate = nn.Conv2d(channels, 4, 1)
        self.classify = nn.Conv2d(channels, class_count, 1)
        nn.init.constant_(cast(Tensor, self.locate.bias), 0.7)
        nn.init.constant_(cast(Tensor, self.classify.bias), math.log(_DEFECT_PRIOR / (1 - _DEFECT_PRIOR)))

    def forward(self, features: Tensor) -> Tensor:
        features = self.body(features)
        return torch.cat((self.locate(features), self.classify(features)), 1).flatten(2).transpose(1, 2)


class CompactDetector(Detector):
    """Anchor-free. Dilated blocks at stride 32 see a whole crack and are added back down to a head per stride.

    `forward` gives (B, cells, 4 + classes): log distances to the left, top, right and bottom edges, then logits.
    """

    def __init__(
        self, class_count: int, *, width: float, strides: tuple[int, ...], before: Attention, inside: Attention
    ) -> None:
        super().__init__()
        self.strides = tuple(sorted(strides, reverse=True))
        self.trunk = Trunk(width, (1, 2, 3), no_attention, ())
        w = self.trunk.widths
        path = [stride for stride in (16, 8, 4) if stride >= min(strides)]
        self.narrow = nn.ModuleDict({str(s): ConvNorm(w[2 * s], w[s], 1, activation=nn.ReLU()) for s in path})
        self.merge = nn.ModuleDict({str(s): _block(w[s], w[s]) for s in path})
        self.heads = nn.ModuleDict({str(s): _Head(w[s], class_count, before, inside) for s in self.strides})
        self.class_layers = tuple(f"heads.{stride}.classify" for stride in self.strides)

    def forward(self, images: Tensor) -> Tensor:
        levels = self.trunk(images)
        for name, merge in self.merge.items():
            coarser = functional.interpolate(self.narrow[name](levels[2 * int(name)]), scale_factor=2.0)
            levels[int(name)] = merge(levels[int(name)] + coarser)
        return torch.cat([head(levels[int(name)]) for name, head in self.heads.items()], 1)

    def boxes(self, raw: Tensor, size: tuple[int, int]) -> Tensor:
        """(B, cells, 4) in input pixels."""
        cells = cell_centres(size, self.strides).to(raw.device)
        # Distances reach down to minus half a cell, so a box thinner than a cell need not cover the cell's centre.
        reach = raw[..., :4].clamp(max=8.0).exp() - 0.5
        return cells[:, :2].repeat(1, 2) + reach * (cells[:, 2:] * raw.new_tensor((-1, -1, 1, 1)))

    def decode(self, raw: Tensor, size: tuple[int, int]) -> tuple[Tensor, ...]:
        return self.boxes(raw, size) / raw.new_tensor(size * 2), raw[..., 4:].sigmoid()

    def explained_layers(self) -> dict[str, nn.Module]:
        return {f"stride {name}": cast(_Head, head).body for name, head in self.heads.items()}
