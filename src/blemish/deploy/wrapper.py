"""A network as the model file presents it."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn import functional

from blemish.core.arrays import Size
from blemish.models.base import Network

FEATURES_NAME = "features"

_MOST_FEATURES = 128
"""The first maps tell surfaces apart best; later ones respond to the defects."""
_PATCH_STRIDE = 8


class DeployedNetwork(nn.Module):
    """A network with the model file's interface: (B, H, W, 3) uint8 RGB in, and decoded outputs out.

    The last output is the mean of each channel just before each halving of the map, which describes the surface.
    """

    def __init__(self, network: Network, size: Size) -> None:
        super().__init__()
        self.network, self.size = network, size
        halving = (m for m in network.modules() if isinstance(m, nn.Conv2d | nn.MaxPool2d))
        self._strides = {
            m: stride for m in halving if (stride := m.stride if isinstance(m.stride, int) else m.stride[0]) > 1
        }

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Return the network's decoded outputs, followed by the features, (B, F)."""
        maps: list[Tensor] = []

        def tap(module: nn.Conv2d | nn.MaxPool2d, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            if inputs[0].shape[1] <= 3:  # the image itself; a transformer has nothing else but its patches
                maps.extend([output.abs()] if self._strides[module] >= _PATCH_STRIDE else [])
            elif all(inputs[0] is not known for known in maps):
                maps.append(inputs[0])

        pixels = image.float().permute(0, 3, 1, 2)
        with ExitStack() as hooks:
            for module in self._strides:
                hooks.enter_context(module.register_forward_hook(tap))
            raw = self.network(pixels)
        while len(maps) > 1 and sum(int(features.shape[1]) for features in maps) > _MOST_FEATURES:
            maps.pop()
        means = [_channel_means(features) for features in maps or [pixels]]
        return *self.network.decode(raw.float(), self.size), torch.cat(means, 1).float()


def _channel_means(features: Tensor) -> Tensor:
    """Average a map, (B, C, H, W), to (B, C). Rows go first, since for one mean OpenVINO would slowly transpose it."""
    return functional.avg_pool2d(features, (1, int(features.shape[3]))).mean((2, 3))
