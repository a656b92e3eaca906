"""YOLOv4 (Bochkovskiy et al., 2020), with the six CBAM placements of the YOLOv4-CBAM paper.

Convolutions are created in the order of Darknet's `yolov4.cfg`, which is the order of its weight files.
"""

import math
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Literal, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from blemish.models.base import ConvNorm, Detector, Normalise, cell_centres, constant
from blemish.models.cbam import Attention, no_attention
from blemish.models.mish import Mish
from blemish.models.repvgg import scale_channels

Place = Literal["b1", "b2", "n1", "n2", "h1", "h2"]
"""Where attention goes.

b1: after every backbone unit. b2: on the backbone's three outputs. n1: after every neck unit. n2: after the neck's four
concatenations. h1: inside each head. h2: before each head.
"""

STRIDES = (8, 16, 32)
ANCHORS_PER_CELL = 3
COCO_ANCHORS = ((12, 16), (19, 36), (40, 28), (36, 75), (76, 55), (72, 146), (142, 110), (192, 243), (459, 401))
DARKNET_CENTRE_SCALES = (1.2, 1.1, 1.05)

_RESIDUAL_UNITS = (1, 2, 8, 8, 4)
_OBJECT_PRIOR = 0.002


class _ConvFactory:
    """Makes units of convolution, batch norm, activation and optional attention."""

    def __init__(self, activation: nn.Module, attention: Attention) -> None:
        self.activation, self.attention = activation, attention

    def one(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
        return nn.Sequential(
            ConvNorm(inputs, outputs, kernel, stride, activation=self.activation), self.attention(outputs)
        )

    def alternating(self, inputs: int, channels: int, count: int) -> nn.Sequential:
        """Return `count` units, alternately 1x1 to `channels` and 3x3 to twice that, ending on a 1x1."""
        units = [self.one(inputs, channels, 1)]
        for _ in range(count // 2):
            units += [self.one(channels, 2 * channels, 3), self.one(2 * channels, channels, 1)]
        return nn.Sequential(*units)


class _CSPStage(nn.Module):
    """A stage of CSPDarknet53: it halves the resolution, then joins a residual branch with a bypass."""

    def __init__(self, units: _ConvFactory, inputs: int, outputs: int, depth: int, is_first: bool) -> None:
        super().__init__()
        inner = outputs if is_first else outputs // 2
        self.down = units.one(inputs, outputs, 3, 2)
        self.bypass = units.one(outputs, inner, 1)
        self.enter = units.one(outputs, inner, 1)
        self.residuals = nn.ModuleList(
            nn.Sequential(units.one(inner, outputs // 2, 1), units.one(outputs // 2, inner, 3)) for _ in range(depth)
        )
        self.leave = units.one(inner, inner, 1)
        self.join = units.one(2 * inner, outputs, 1)

    def forward(self, features: Tensor) -> Tensor:
        features = self.down(features)
        main = self.enter(features)
        for residual in self.residuals:
            main = main + residual(main)
        return cast(Tensor, self.join(torch.cat((self.leave(main), self.bypass(features)), 1)))


class _SPP(nn.Module):
    """Spatial pyramid pooling, from (B, C, H, W) to (B, 4 * C, H, W)."""

    def forward(self, features: Tensor) -> Tensor:
        pooled = [features]
        for _ in range(3):  # chained 5x5 pools equal pools of 5, 9 and 13
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        return torch.cat(pooled[::-1], 1)


class _TopDown(nn.Module):
    """A step of the neck that upsamples coarse features and merges them with the backbone's."""

    def __init__(self, units: _ConvFactory, channels: int, joined: Attention) -> None:
        super().__init__()
        self.narrow = units.one(2 * channels, channels, 1)
        self.lateral = units.one(2 * channels, channels, 1)
        self.mix = nn.Sequential(joined(2 * channels), units.alternating(2 * channels, channels, 5))

    def forward(self, coarse: Tensor, lateral: Tensor) -> Tensor:
        raised = functional.interpolate(self.narrow(coarse), scale_factor=2.0)
        return cast(Tensor, self.mix(torch.cat((self.lateral(lateral), raised), 1)))


class _BottomUp(nn.Module):
    """A step of the neck that downsamples fine features and merges them with the top-down path's."""

    def __init__(self, units: _ConvFactory, channels: int, joined: Attention) -> None:
        super().__init__()
        self.down = units.one(channels // 2, channels, 3, 2)
        self.mix = nn.Sequential(joined(2 * channels), units.alternating(2 * channels, channels, 5))

    def forward(self, fine: Tensor, lateral: Tensor) -> Tensor:
        return cast(Tensor, self.mix(torch.cat((self.down(fine), lateral), 1)))


class _Head(nn.Module):
    def __init__(self, channels: int, class_count: int, before: Attention, inside: Attention) -> None:
        super().__init__()
        unit = ConvNorm(channels, 2 * channels, activation=nn.LeakyReLU(0.1))
        self.body = nn.Sequential(before(channels), unit, inside(2 * channels))
        self.output = nn.Conv2d(2 * channels, ANCHORS_PER_CELL * (5 + class_count), 1)
        cast(Tensor, self.output.bias).data.view(ANCHORS_PER_CELL, -1)[:, 4] = math.log(_OBJECT_PRIOR)

    def forward(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.output(self.body(features))
        return outputs.permute(0, 2, 3, 1).reshape(outputs.shape[0], -1, self.output.out_channels // ANCHORS_PER_CELL)


class YOLOv4(Detector):
    """The YOLOv4 detector, with attention at the given `places`. Anchors are in input pixels.

    `forward` returns (B, candidates, 5 + classes): x, y, width, height, objectness and class logits. Candidates run
    from stride 8 to 32, row by row, three anchors to a cell.
    """

    class_layers = ("head_8.output", "head_16.output", "head_32.output")

    def __init__(
        self,
        class_count: int,
        *,
        width: float = 1.0,
        attention: Attention = no_attention,
        places: Collection[Place] = (),
        anchors: Sequence[tuple[float, float]] = COCO_ANCHORS,
        centre_scales: Sequence[float] = DARKNET_CENTRE_SCALES,
    ) -> None:
        super().__init__()

        def at(place: Place) -> Attention:
            return attention if place in places else no_attention

        self.anchors, self.centre_scales = tuple(anchors), tuple(centre_scales)
        unit = scale_channels(64, width) // 2  # the stem's channels; every other width is a multiple of it
        backbone, neck = _ConvFactory(Mish(), at("b1")), _ConvFactory(nn.LeakyReLU(0.1), at("n1"))
        self.normalise = Normalise((0, 0, 0), (1, 1, 1))
        self.stem = backbone.one(3, unit, 3)
        self.stages = nn.ModuleList(
            _CSPStage(backbone, unit * 2**index, unit * 2 ** (index + 1), depth, is_first=index == 0)
            for index, depth in enumerate(_RESIDUAL_UNITS)
        )
        self.exits = nn.ModuleList(at("b2")(unit * stride) for stride in STRIDES)
        self.pyramid = nn.Sequential(
            neck.alternating(32 * unit, 16 * unit, 3), _SPP(), neck.alternating(64 * unit, 16 * unit, 3)
        )
        self.down_to_16 = _TopDown(neck, 8 * unit, at("n2"))
        self.down_to_8 = _TopDown(neck, 4 * unit, at("n2"))
        self.head_8 = _Head(4 * unit, class_count, at("h2"), at("h1"))
        self.up_to_16 = _BottomUp(neck, 8 * unit, at("n2"))
        self.head_16 = _Head(8 * unit, class_count, at("h2"), at("h1"))
        self.up_to_32 = _BottomUp(neck, 16 * unit, at("n2"))
        self.head_32 = _Head(16 * unit, class_count, at("h2"), at("h1"))
        self._init_near_identity()

    @torch.no_grad()
    def _init_near_identity(self) -> None:
        """Initialise the weights so that most layers nearly pass their input on.

        From the usual random start, forty layers without a shortcut scramble a faint crack for many epochs.
        """
        for name, layer in self.named_modules():
            if not isinstance(layer, ConvNorm) or layer.conv.out_channels == 1:
                continue
            kernel = layer.conv.weight
            if name.startswith("stem"):
                kernel -= kernel.mean((2, 3), keepdim=True)  # edges rather than brightness
            elif "residuals" in name:
                layer.bn.weight.fill_(1 if kernel.shape[2] == 1 else 0)
            else:
                outputs, inputs, side, _ = kernel.shape
                passing, channels = torch.zeros_like(kernel), torch.arange(max(outputs, inputs))
                passing[channels % outputs, channels % inputs, side // 2, side // 2] = 1
                kernel.mul_(0.5).add_(passing / passing.sum((1, 2, 3), keepdim=True).sqrt())
                layer.bn.bias.fill_(1)  # into the activation's linear range

    def forward(self, images: Tensor) -> Tensor:
        levels = [self.stem(self.normalise(images))]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        c8, c16, c32 = (gate(level) for gate, level in zip(self.exits, levels[-3:], strict=True))
        t32 = self.pyramid(c32)
        t16 = self.down_to_16(t32, c16)
        p8 = self.down_to_8(t16, c8)
        p16 = self.up_to_16(p8, t16)
        p32 = self.up_to_32(p16, t32)
        return torch.cat((self.head_8(p8), self.head_16(p16), self.head_32(p32)), 1)

    def boxes(self, raw: Tensor, size: tuple[int, int]) -> Tensor:
        """Decode the output of `forward` into (B, candidates, 4) corners, in pixels of an input of (width, height)."""
        cells = cell_centres(size, STRIDES, ANCHORS_PER_CELL, raw.device)
        counts = [(size[0] // stride) * (size[1] // stride) for stride in STRIDES]
        by_level = constant(tuple(chain(*self.anchors)), raw.device).view(len(STRIDES), ANCHORS_PER_CELL, 2)
        anchors = torch.cat([level.repeat(count, 1) for level, count in zip(by_level, counts, strict=True)])
        scales = torch.cat(
            [cells.new_full((ANCHORS_PER_CELL * n, 1), s) for s, n in zip(self.centre_scales, counts, strict=True)]
        )
        centres = cells[:, :2] + (raw[..., :2].sigmoid() - 0.5) * (scales * cells[:, 2:])
        half_sides = raw[..., 2:4].clamp(max=8.0).exp() * (anchors / 2)
        return torch.cat((centres - half_sides, centres + half_sides), -1)

    def decode(self, raw: Tensor, size: tuple[int, int]) -> tuple[Tensor, ...]:
        return self.boxes(raw, size) / constant(size * 2, raw.device), raw[..., 4:5].sigmoid() * raw[..., 5:].sigmoid()

    def explained_layers(self) -> dict[str, nn.Module]:
        return {"stride 8": self.head_8.body, "stride 16": self.head_16.body, "stride 32": self.head_32.body}
