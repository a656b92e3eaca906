"""The road model's teacher: a compact detector that also sees DINOv2's features, and fine-tunes them."""

from pathlib import Path
from typing import cast

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from blemish.models.base import ConvNorm, Normalise
from blemish.models.compact import CompactDetector
from blemish.pretraining.stage import Student
from blemish.pretraining.teacher import CELL, dinov2

_BLOCKS = [3, 7, 11]
_RATE = 0.00006


class RoadTeacher(Student):
    """Adds DINOv2's description of each 16-pixel cell to the trunk's. Its outputs are those of the plain detector."""

    def __init__(self, detector: CompactDetector, side: int, file: Path | None) -> None:
        super().__init__(detector)
        self.normalise = Normalise()
        self.dinov2 = cast(VisionTransformer, dinov2(file, img_size=side, patch_size=CELL, drop_path_rate=0.1))
        self.join = ConvNorm(len(_BLOCKS) * self.dinov2.embed_dim, detector.trunk.widths[CELL], 1)

    def own_rates(self) -> dict[nn.Module, float]:
        return {self.dinov2: _RATE}

    def forward(self, images: Tensor) -> Tensor:
        blocks = self.dinov2.forward_intermediates(self.normalise(images), _BLOCKS, norm=True, intermediates_only=True)
        detector, trunk = self.detector, self.detector.trunk
        features = trunk.prepare(images)
        for stage in trunk.stages[:-1]:
            features = stage(features)
        features = features + self.join(
            torch.cat(cast(list[Tensor], blocks), 1).contiguous(memory_format=torch.channels_last)
        )
        levels = {CELL: features, 2 * CELL: trunk.stages[-1](features)}
        return detector.cells({CELL: detector.merged(levels, CELL)})
