"""What DINOv2 sees in each 16-pixel cell of an image, computed once and kept for every pass."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from blemish.core.logs import progress
from blemish.models.base import Normalise
from blemish.training.hardware import Hardware

TEACHER = "vit_small_patch14_dinov2.lvd142m"
CELL = 16
COMPONENTS = 128

_PATCH = 14
_BLOCKS = (3, 6, 9)
"""The blocks, counted from 0, whose outputs are imitated. Early ones see texture, and later ones objects."""
_CPU_BATCH, _GPU_BATCH = 4, 128
_IMAGES_FOR_COMPONENTS = 256


def dinov2(file: Path | None, **settings: Any) -> nn.Module:
    """Build the teacher with timm's `settings`. `file` holds timm's weights, which are otherwise downloaded."""
    source = {"file": str(file)} if file else None
    return timm.create_model(TEACHER, pretrained=True, pretrained_cfg_overlay=source, **settings)


@torch.no_grad()
def teacher_maps(images: Tensor, hardware: Hardware, file: Path | None = None) -> Tensor:
    """Return the features of square images, (N, side, side, 3) uint8, as (N, COMPONENTS, cells, cells).

    A PCA reduces them, to a variance of about 1.
    """
    cells, kind = images.shape[1] // CELL, torch.bfloat16 if hardware.bfloat16 else torch.float32
    batch = _GPU_BATCH if hardware.is_gpu else _CPU_BATCH
    network: Any = dinov2(file, img_size=cells * _PATCH)
    network, normalise = network.eval().to(hardware.device, kind), Normalise().to(hardware.device)

    def tokens(pixels: Tensor) -> Tensor:
        resized = normalise(functional.interpolate(hardware.images(pixels), cells * _PATCH, mode="bilinear"))
        blocks = network.forward_intermediates(
            resized.to(kind), _BLOCKS, norm=True, stop_early=True, output_fmt="NLC", intermediates_only=True
        )
        return torch.cat(blocks, 2)

    sampled = images[:: max(1, len(images) // _IMAGES_FOR_COMPONENTS)]
    mean, projection = (each.to(kind) for each in _components(torch.cat(list(map(tokens, sampled.split(batch))))))
    maps = torch.empty(len(images), COMPONENTS, cells * cells, dtype=torch.half, device=images.device)
    with progress("Teacher") as advance:
        for start in range(0, len(images), batch):
            maps[start : start + batch] = ((tokens(images[start : start + batch]) - mean) @ projection).mT
            advance(start / len(images), "")
    return maps.view(len(images), COMPONENTS, cells, cells)


def _components(tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a PCA to tokens, (N, cells, F). Return each cell's mean, which says only where it is, and the projection."""
    mean = tokens.float().mean(0)
    rows = (tokens - mean).flatten(0, 1)
    spread = rows.unflatten(1, (len(_BLOCKS), -1)).std((0, 2)).repeat_interleave(rows.shape[1] // len(_BLOCKS))
    variances, axes = (each[..., -COMPONENTS:] for each in torch.linalg.eigh((rows / spread).T.cov()))
    variances = variances.clamp(min=1e-6)
    # Halfway to white: the strong components still lead, and the weak ones are still worth learning.
    return mean, axes / spread[:, None] / variances**0.25 / variances.sqrt().mean().sqrt()
