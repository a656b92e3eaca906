"""The interface that every network offers to training and export, and the layers that networks share."""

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
        """Return the equivalent module for inference. The block must be in evaluation mode."""
        raise NotImplementedError


class Network(nn.Module):
    """The base class of all networks. Its defaults suit a classifier.

    `forward` takes (B, 3, H, W) RGB images in 0..255 and returns raw outputs for the loss, which for a classifier are
    (B, classes) logits.
    """

    output_names: tuple[str, ...] = ("probabilities",)
    """The names of the tensors that `decode` returns."""
    class_layers: tuple[str, ...] = ()
    """Names of the layers whose outputs belong to particular classes."""
    is_static = True
    """Whether every call does the same work, whatever the pixels, so that a CUDA graph can replay it."""
    cells_start_at_corner = False
    """Whether a feature map's first cell is centred on the first pixel, half a cell from where it is drawn.

    Padded, strided convolutions cause that. A detector learns to undo it; a classifier has no reason to.
    """

    def decode(self, raw: Tensor, size: tuple[int, int]) -> tuple[Tensor, ...]:
        """Turn what `forward` returned for images of (width, height) into the exported model's outputs.

        A classifier has one output: (B, classes) probabilities.
        """
        return (raw.softmax(1),)

    def explained_layers(self) -> dict[str, nn.Module]:
        """Return the layers for Grad-CAM, the last at each stride, by the names that users see."""
        raise NotImplementedError

    def early_stages(self) -> list[nn.Module]:
        """Return the stages that training may freeze, in order from the input."""
        return []

    def own_rates(self) -> dict[nn.Module, float]:
        """Return the layers that learn at a rate of their own, such as a large pretrained part."""
        return {}

    def fused(self) -> Self:
        """Return a copy for inference, with every branch and batch norm folded into its convolution."""
        network = copy.deepcopy(self).eval()
        with torch.no_grad():
            _fuse_children(network)
        return network


class Detector(Network):
    """A network that finds boxes. `forward` returns (B, candidates, values).

    `decode` returns (B, candidates, 4) corners as fractions of the image, and (B, candidates, classes) scores.
    """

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
        """Return one convolution that equals this one followed by its batch norm."""
        return fuse_conv_bn_eval(self.conv, self.bn)

    def fused(self) -> nn.Module:
        return nn.Sequential(self.folded(), self.activation)


class Normalise(nn.Module):
    """Standardises (B, 3, H, W) images in 0..255. `mean` and `std` are on the 0..1 scale."""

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
    """Return the values as a cached 1-D tensor on the device. Do not change it in place.

    Copying them at every call would make the CPU wait, and cannot be captured in a CUDA graph.
    """
    return torch.tensor(values, dtype=torch.float32, device=device)


def cell_centres(
    size: tuple[int, int], strides: tuple[int, ...], per_cell: int = 1, device: torch.device | None = None
) -> Tensor:
    """Return the (candidates, 3) x, y and stride, in pixels, of each grid cell in an image of (width, height).

    Cells are ordered by `strides`, then row by row, and each is repeated `per_cell` times.
    """
    levels = []
    for stride in strides:
        rows, columns = torch.meshgrid(
            *(torch.arange(side // stride, device=device) for side in size[::-1]), indexing="ij"
        )
        cells = torch.stack((columns + 0.5, rows + 0.5, torch.ones_like(rows)), -1) * stride
        levels.append(cells.view(-1, 3).repeat_interleave(per_cell, 0))
    return torch.cat(levels)
