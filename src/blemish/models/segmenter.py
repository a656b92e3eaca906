"""The default network for masks: the compact trunk, with a head that gives every pixel a probability."""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from blemish.models.base import ConvNorm
from blemish.models.compact import CompactShape, TrunkAndNeck

CELL = 4
"""The side of the square of pixels that each place in the last feature map answers for."""

_DEFECT_PRIOR = 0.01


class CompactSegmenter(TrunkAndNeck):
    """`forward` returns (B, 16 + classes, H / 4, W / 4): each cell's 16 pixels' logits of a defect, then its classes'.

    Whether a pixel is defective is asked apart from its class, so that doubt between two classes hides no defect.
    `decode` returns the probabilities of a defect, (B, H, W), and of each class, (B, classes, H / 4, W / 4).
    """

    output_names = ("defect", "classes")
    class_layers = ("classify",)

    def __init__(self, class_count: int, shape: CompactShape) -> None:
        super().__init__(shape)
        channels = self.trunk.widths[CELL]
        self.refine = ConvNorm(channels, channels, activation=nn.ReLU(inplace=True))
        self.pixels = nn.Conv2d(channels, CELL**2, 1)
        self.classify = nn.Conv2d(channels, class_count, 1)
        nn.init.constant_(cast(Tensor, self.pixels.bias), math.log(_DEFECT_PRIOR / (1 - _DEFECT_PRIOR)))

    def forward(self, images: Tensor) -> Tensor:
        features = self.refine(self.levels(images)[CELL])
        return torch.cat((self.pixels(features), self.classify(features)), 1)

    def decode(self, raw: Tensor, size: tuple[int, int]) -> tuple[Tensor, ...]:
        return functional.pixel_shuffle(raw[:, : CELL**2].sigmoid(), CELL).squeeze(1), raw[:, CELL**2 :].softmax(1)

    def explained_layers(self) -> dict[str, nn.Module]:
        return {f"stride {CELL}": self.refine}
