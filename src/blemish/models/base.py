"""What every network offers to training and export."""

import copy
from functools import cache
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Fusable(nn.Module):
    """A training-time block with a cheaper form that computes the same function."""

    def fused(self) -> nn.Module:
        raise NotImplementedError


class Network(nn.Module):
    """`forward` takes (B, 3, H, W) RGB in 0..255 and returns what the loss needs."""

    output_names: tuple[str, ...] = ("probabilities",)
    class_layers: tuple[str, ...] = ()
    """Names of the layers whose outputs belong to particular classes."""
    is_static = True
    """Every call does the same work, whatever the pixels, so a CUDA graph can replay it."""
    cells_start_at_corner = False
    """Padded, strided convolutions centre a map's first cell on the first pixel, half a cell from where it is drawn.
    A detector learns to undo that; a classifier has no reason to."""

    def decode(self, raw: Tensor, size: tuple[int, int]) -> tuple[Tensor, ...]:
        """The model file's outputs, from those of `forward` on images of (width, height)."""
        return (raw.softmax(1),)

    def explained_layers(self) -> dict[str, nn.Module]:
        """The last feature map of each scale, by a name for the user."""
        raise NotImplementedError

    def early_stages(self) -> list[nn.Module]:
        """From the input on, as far as training can hold them still."""
        return []

    def fused(self) -> Self:
        """A copy for inference, with every branch and batch norm folded into its convolution."""
        network = copy.deepcopy(self).eval()
        with torch.no_grad():
            _fuse_children(network)
        return network


class Detector(Network):
    """`forward` returns (B, candidates, values); `decode` gives boxes as fractions of the image, and class scores."""

    output_names = ("boxes", "scores")


def _fuse_children(module: nn.Module) -> None:
    for name, child in module.named_children():
        if isinstance(child, Fusable):
            child = child.fused()
            setattr(module, name, child)
        _fuse_children(child)


class ConvNorm(Fusable):
    """Convolution without bias, batch norm and an optional activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 3,
        stride: int = 1,
        *,
        groups: int = 1,
        dilation: int = 1,
        activation: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, groups, bias=False)
        self.bn = nn.BatchNorm2d(outputs)
        self.activation = activation or nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return cast(Tensor, self.activation(self.bn(self.conv(features))))

    def folded(self) -> nn.Conv2d:
        return fuse_conv_bn_eval(self.conv, self.bn)

    def fused(self) -> nn.Module:
        return nn.Sequential(self.folded(), self.activation)


class Normalise(nn.Module):
    """0..255 to what a network's weights expect; `mean` and `std` are on the 0..1 scale."""

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: tuple[float, ...] = IMAGENET_MEAN, std: tuple[float, ...] = IMAGENET_STD) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("scale", 1 / (255 * torch.tensor(std).view(1, 3, 1, 1)))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) * self.scale


@cache
def constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Copied to the device once: a copy at every call would make the CPU wait, and cannot be part of a CUDA graph."""
    return torch.tensor(values, dtype=torch.float32, device=device)


def cell_centres(
    size: tuple[int, int], strides: tuple[int, ...], per_cell: int = 1, device: torch.device | None = None
) -> Tensor:
    """(candidates, 3): x, y and stride in pixels. Level by level, row by row, each cell `per_cell` times."""
    levels = []
    for stride in strides:
        rows, columns = torch.meshgrid(
            *(torch.arange(side // stride, device=device) for side in size[::-1]), indexing="ij"
        )
        cells = torch.stack((columns + 0.5, rows + 0.5, torch.ones_like(rows)), -1) * stride
        levels.append(cells.view(-1, 3).repeat_interleave(per_cell, 0))
    return torch.cat(levels)
