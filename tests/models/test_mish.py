import torch
from torch import nn

from blemish.models.mish import Mish


def test_mish_and_its_gradient_equal_pytorchs():
    x = torch.linspace(-30, 30, 601, dtype=torch.float64, requires_grad=True)
    ours, theirs = Mish()(x), nn.functional.mish(x)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours.sum(), x), torch.autograd.grad(theirs.sum(), x))
