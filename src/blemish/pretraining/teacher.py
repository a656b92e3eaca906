"""What DINOv2 sees in each 16-pixel cell of an image, computed once and kept for every pass."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor
from torch.nn import functional

from blemish.core.arrays import Pixels
from blemish.core.logs import progress
from blemish.models.base import Normalise
from blemish.training.hardware import Hardware

TEACHER = "vit_small_patch14_dinov2.lvd142m"
CELL = 16
COMPONENTS = 64

_PATCH = 14
_BATCH = 8
_CELLS_FOR_COMPONENTS = 50_000


@torch.no_grad()
def teacher_maps(sources: Mapping[str, Sequence[Pixels]], hardware: Hardware) -> dict[str, Tensor]:
    """Return each source's features, (N, COMPONENTS, cells, cells), reduced by PCA to a variance of about 1.

    The images of one source must be squares of one size.
    """
    # Without the mean at each place, which says only where a cell is and which source it is from.
    tokens = {name: (found := _tokens(name, images, hardware)).sub_(found.mean(0)) for name, images in sources.items()}
    cells = [found.flatten(0, 2) for found in tokens.values()]
    sample = torch.cat([rows[torch.randperm(len(rows))[:_CELLS_FOR_COMPONENTS]] for rows in cells]).float()
    variances, axes = (each[..., -COMPONENTS:] for each in torch.linalg.eigh(sample.T.cov()))
    # Halfway to white: the strong components still lead, and the weak ones are still worth learning.
    projection = axes / variances**0.25 / variances.sqrt().mean().sqrt()
    return {
        name: torch.stack([(image.float() @ projection).permute(2, 0, 1).half() for image in found])
        for name, found in tokens.items()
    }


def _tokens(name: str, images: Sequence[Pixels], hardware: Hardware) -> Tensor:
    cells = len(images[0]) // CELL
    network: Any = timm.create_model(TEACHER, pretrained=True, img_size=cells * _PATCH).eval().to(hardware.device)
    normalise, tokens = Normalise().to(hardware.device), []
    with progress(f"Teacher on {name}") as advance, hardware.autocast():
        for start in range(0, len(images), _BATCH):
            batch = hardware.images(torch.from_numpy(np.stack(images[start : start + _BATCH])))
            batch = functional.interpolate(batch, cells * _PATCH, mode="bilinear")
            patches = network.forward_features(normalise(batch))[:, network.num_prefix_tokens :]
            tokens.append(patches.unflatten(1, (cells, cells)).half().cpu())
            advance(start / len(images), "")
    return torch.cat(tokens)
