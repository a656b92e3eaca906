"""Networks with random weights, for comparing two forms of one network."""

import torch
from torch import nn

from blemish.models.cbam import CBAM


def randomised(module):
    """Fresh batch norms and open gates would hide most mistakes."""
    torch.manual_seed(0)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor, low, high in (
                (layer.weight, 0.3, 0.8),
                (layer.bias, -0.3, 0.3),
                (layer.running_mean, -0.3, 0.3),
                (layer.running_var, 0.6, 1.6),
            ):
                nn.init.uniform_(tensor, low, high)
        elif isinstance(layer, CBAM):
            nn.init.normal_(layer.excite.weight)
    return module.eval().requires_grad_(False)
