"""What the small networks learn from: DINOv2 as it is published, and DINOv2 trained to find the roads' boxes."""

from collections.abc import Sequence
from typing import Any, cast

import timm
import torch
from timm.optim import param_groups_layer_decay
from torch import Tensor, nn
from torch.nn import functional

from blemish.networks.base import ConvNorm, Normalise
from blemish.networks.cbam import no_attention
from blemish.networks.compact import AnchorFree, CompactShape, Head

TEACHER = "vit_small_patch14_dinov2.lvd142m"
CELL = 16
COMPONENTS = 64

_PATCH = 14
_HEAD_WIDTH = 256
_RATE_LEFT_PER_BLOCK = 0.8
_HEAD_LEAD = 5


class Dino(nn.Module):
    """Square images to (B, width, cells, cells). With `zoom`, it looks at more patches than there are cells."""

    def __init__(self, side: int, zoom: float = 1.0, drop_path: float = 0.0) -> None:
        super().__init__()
        self.cells, self.patches = side // CELL, round(zoom * side / CELL)
        self.normalise = Normalise()
        self.body: Any = timm.create_model(
            TEACHER, pretrained=True, img_size=self.patches * _PATCH, drop_path_rate=drop_path
        )

    def forward(self, images: Tensor) -> Tensor:
        images = self.normalise(functional.interpolate(images, self.patches * _PATCH, mode="bilinear"))
        tokens = self.body.forward_features(images.to(self.body.cls_token.dtype))[:, self.body.num_prefix_tokens :]
        maps = tokens.unflatten(1, (self.patches, self.patches)).permute(0, 3, 1, 2)
        return functional.interpolate(maps, self.cells, mode="bilinear")


class Expert(AnchorFree):
    """Far too slow to ship, and answers cell for cell as the default detector does."""

    strides = (CELL,)

    def __init__(self, side: int, class_count: int, zoom: float = 1.0) -> None:
        super().__init__()
        self.dino = Dino(side, zoom, drop_path=0.15)
        self.head = nn.Sequential(
            ConvNorm(self.dino.body.embed_dim, _HEAD_WIDTH, 3, activation=nn.ReLU()),
            Head(_HEAD_WIDTH, class_count, CompactShape(1, self.strides, no_attention, (), ()), locates=True),
        )

    def forward(self, images: Tensor) -> Tensor:
        return cast(Tensor, self.head(self.dino(images)))

    def optimiser(self, rate: float) -> torch.optim.Optimizer:
        """The nearer the input, the more gently a layer is changed."""
        groups: list[dict[str, Any]] = param_groups_layer_decay(self.dino.body, layer_decay=_RATE_LEFT_PER_BLOCK)
        groups = [group | {"lr": rate * group["lr_scale"]} for group in groups]
        return torch.optim.AdamW([*groups, {"params": self.head.parameters(), "lr": rate * _HEAD_LEAD}], fused=True)


class Summary:
    """Maps to (B, cells, COMPONENTS), their principal components, with a variance of about 1."""

    def __init__(self, batches: Tensor, shares: Sequence[int]) -> None:
        """From (batches, B, width, cells, cells), where each batch has `shares` pictures of each source in turn."""
        tokens = batches.flatten(3).mT.float()
        # Without the mean at each place, which says only where a cell is and which source it is from.
        self._mean = torch.cat([own.mean((0, 1)).expand_as(own[0]) for own in tokens.split(list(shares), 1)])
        spread = (tokens - self._mean).flatten(0, 2).T.cov().cpu()
        variances, axes = (part[..., -COMPONENTS:].to(tokens.device) for part in torch.linalg.eigh(spread))
        # Halfway to white: the strong components still lead, and the weak ones are still worth learning.
        self._projection: Tensor = axes / variances**0.25 / variances.sqrt().mean().sqrt()

    def __call__(self, maps: Tensor) -> Tensor:
        return (maps.flatten(2).mT - self._mean) @ self._projection
