"""The two default networks: one small RepVGG trunk under a classifier's or a detector's head."""

import copy
import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from blemish.models.base import ConvNorm, Detector, Network, cell_centres, constant
from blemish.models.cbam import Attention, no_attention
from blemish.models.repvgg import RepVGGBlock, scale_channels

_WIDTHS = {2: 16, 4: 32, 8: 48, 16: 96, 32: 128}
"""Channels by stride."""
_DEFECT_PRIOR = 0.01

# With the usual epsilon, the identity branch multiplies a nearly silent channel by hundreds, and beside that one fused
# weight INT8 rounds all the others to zero.
_block = partial(RepVGGBlock, identity_eps=0.1)


@dataclass(frozen=True)
class CompactShape:
    """The architecture options of a compact network."""

    width: float
    """The multiplier on every layer's channels."""
    strides: Collection[int]
    """The strides that have a head."""
    attention: Attention
    places: Collection[str]
    """Where each head has attention: "h2" before its block, and "h1" after it."""
    stages: Collection[int]
    """The trunk stages, counted from 1, that are followed by attention."""


class RelativeBrightness(nn.Module):
    """Maps (B, 3, H, W) images in 0..255 to nearly their logarithm, so a faint defect looks alike in any light.

    A fourth root stands in for the logarithm, which in OpenVINO would take a quarter of the network's time.
    """

    def forward(self, images: Tensor) -> Tensor:
        # Done channels-last, as the pixels arrive, so that the model file needs no transposition at all.
        roots = (images.permute(0, 2, 3, 1) + 8).sqrt().sqrt()
        return roots.mul(4 / math.pow(128, 0.25)).sub_(4).permute(0, 3, 1, 2)


class ContrastStem(ConvNorm):
    """A first convolution that subtracts 90% of each kernel's mean, to respond to contrast more than brightness."""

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
    """The backbone: five stages, counted from 1 as in RepVGG, that each halve the resolution."""

    def __init__(self, shape: CompactShape) -> None:
        super().__init__()
        self.widths = w = {stride: scale_channels(channels, shape.width) for stride, channels in _WIDTHS.items()}
        self.prepare = RelativeBrightness()
        # The two largest maps get one branch only: there, the extra batch norms would cost more than the convolutions.
        stages: list[list[nn.Module]] = [
            [ContrastStem(w[2])],
            [ConvNorm(w[2], w[4], 3, 2, activation=nn.ReLU(inplace=True))],
            [_block(w[4], w[8], 2), _block(w[8], w[8])],
            [_block(w[8], w[16], 2), _block(w[16], w[16]), _block(w[16], w[16])],
            [_block(w[16], w[32], 2), *(_block(w[32], w[32], dilation=d) for d in (1, 2, 3))],
        ]
        self.stages = nn.ModuleList(
            nn.Sequential(*blocks, shape.attention(channels) if number in shape.stages else nn.Identity())
            for number, (blocks, channels) in enumerate(zip(stages, w.values(), strict=True), 1)
        )

    def forward(self, images: Tensor) -> dict[int, Tensor]:
        """Return (B, channels, H / stride, W / stride) features by stride, from 2 to 32."""
        features, by_stride = self.prepare(images), {}
        for stride, stage in zip(self.widths, self.stages, strict=True):
            by_stride[stride] = features = stage(features)
        return by_stride


def patch_features(trunk: dict[int, Tensor], merged: Tensor) -> Tensor:
    """Describe each 16-pixel cell by the trunk's features at strides 8 and 16 and the neck's, as (B, C, h, w)."""
    return torch.cat((functional.avg_pool2d(trunk[8], 2), trunk[16], merged), 1)


def patch_width(trunk: Trunk) -> int:
    """Return how many channels `patch_features` has."""
    return trunk.widths[8] + 2 * trunk.widths[16]


class _Head(nn.Module):
    def __init__(self, channels: int, class_count: int, shape: CompactShape, locates: bool) -> None:
        super().__init__()
        before, inside = (shape.attention if place in shape.places else no_attention for place in ("h2", "h1"))
        self.body = nn.Sequential(before(channels), _block(channels, channels), inside(channels))
        self.locate = nn.Conv2d(channels, 4, 1) if locates else None
        self.classify = nn.Conv2d(channels, class_count, 1)
        if self.locate is not None:
            nn.init.constant_(cast(Tensor, self.locate.bias), 0.7)
        nn.init.constant_(cast(Tensor, self.classify.bias), math.log(_DEFECT_PRIOR / (1 - _DEFECT_PRIOR)))

    def forward(self, features: Tensor) -> Tensor:
        """Map (B, C, h, w) features to (B, h * w, values): four box values if it locates, then class logits."""
        features = self.body(features)
        values = self.classify(features)
        return (
            (values if self.locate is None else torch.cat((self.locate(features), values), 1))
            .flatten(2)
            .transpose(1, 2)
        )


class TrunkAndNeck(Network):
    """The trunk and the top-down neck that all compact networks share.

    Dilated blocks at stride 32 see a whole crack, and the neck adds their features to the finer maps. All these
    networks name their layers alike, so that one set of base weights starts any of them.
    """

    def __init__(self, shape: CompactShape) -> None:
        super().__init__()
        self.strides = tuple(sorted(shape.strides, reverse=True))
        self.trunk = Trunk(shape)
        w, path = self.trunk.widths, [stride for stride in (16, 8, 4) if stride >= min(self.strides)]
        self.narrow = nn.ModuleDict({str(s): ConvNorm(w[2 * s], w[s], 1, activation=nn.ReLU()) for s in path})
        self.merge = nn.ModuleDict({str(s): _block(w[s], w[s]) for s in path})

    def levels(self, images: Tensor) -> dict[int, Tensor]:
        """Run the trunk and the neck, and return (B, channels, H / stride, W / stride) features by stride."""
        levels: dict[int, Tensor] = self.trunk(images)
        for stride in map(int, self.merge):
            levels[stride] = self.merged(levels, stride)
        return levels

    def merged(self, levels: dict[int, Tensor], stride: int) -> Tensor:
        """Run one step of the neck: add the features at twice the stride to those at `stride`."""
        coarser = functional.interpolate(self.narrow[str(stride)](levels[2 * stride]), scale_factor=2.0)
        rows, columns = levels[stride].shape[2:]  # an odd number of cells was rounded up on the way down
        return cast(Tensor, self.merge[str(stride)](levels[stride] + coarser[:, :, :rows, :columns]))

    def early_stages(self) -> list[nn.Module]:
        return list(self.trunk.stages)


class Compact(TrunkAndNeck):
    """A compact network with a head at each of its strides, which scores every cell."""

    def __init__(self, class_count: int, shape: CompactShape) -> None:
        super().__init__(shape)
        w, locates = self.trunk.widths, isinstance(self, Detector)
        self.heads = nn.ModuleDict({str(s): _Head(w[s], class_count, shape, locates) for s in self.strides})
        self.class_layers = tuple(f"heads.{stride}.classify" for stride in self.strides)

    def cells(self, levels: dict[int, Tensor]) -> Tensor:
        """Run the heads on the result of `levels`, and return (B, cells, values), the coarsest stride first."""
        return torch.cat([head(levels[int(name)]) for name, head in self.heads.items()], 1)

    def explained_layers(self) -> dict[str, nn.Module]:
        return {f"stride {name}": cast(_Head, head).body for name, head in self.heads.items()}


class CompactClassifier(Compact):
    """Scores each class in each cell, and pools by log-sum-exp, so that one small defect is not averaged away.

    `forward` returns (B, classes) logits. That of the class `good` is fixed at 0, so a cell can give evidence for a
    defect but never for a good part.
    """

    scored: Tensor

    def __init__(self, class_count: int, shape: CompactShape, good: int | None) -> None:
        super().__init__(class_count, shape)
        self.register_buffer("scored", torch.tensor([float(i != good) for i in range(class_count)]), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        logits = self.cells(self.levels(images)).float()
        return (logits.logsumexp(1) - math.log(int(logits.shape[1])) / 2) * self.scored


class CompactDetector(Compact, Detector):
    """An anchor-free detector. `forward` returns (B, cells, 4 + classes): log distances to the edges, then logits."""

    def forward(self, images: Tensor) -> Tensor:
        return self.cells(self.levels(images))

    def boxes(self, raw: Tensor, size: tuple[int, int]) -> Tensor:
        """Decode the output of `forward` into (B, cells, 4) corners, in pixels of an input of (width, height)."""
        cells = cell_centres(size, self.strides, device=raw.device)
        # Distances reach down to minus half a cell, so a box thinner than a cell need not cover the cell's centre.
        reach = raw[..., :4].clamp(max=8.0).exp() - 0.5
        return cells[:, :2].repeat(1, 2) + reach * (cells[:, 2:] * constant((-1, -1, 1, 1), raw.device))

    def decode(self, raw: Tensor, size: tuple[int, int]) -> tuple[Tensor, ...]:
        return self.boxes(raw, size) / constant(size * 2, raw.device), raw[..., 4:].sigmoid()
