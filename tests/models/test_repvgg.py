import pytest
import timm
import torch
import torchvision
from networks import randomised
from torch import nn

from blemish.models import baselines
from blemish.models.registry import ModelSpec, build
from blemish.models.repvgg import RepVGGBlock


@pytest.mark.parametrize(
    ("outputs", "stride", "groups", "dilation"),
    [(16, 1, 1, 1), (16, 1, 4, 1), (32, 2, 1, 1), (32, 1, 4, 1), (16, 1, 1, 3)],
)
def test_a_block_fuses_to_one_equal_convolution(outputs, stride, groups, dilation):
    block = randomised(RepVGGBlock(16, outputs, stride, groups=groups, dilation=dilation)).double()
    features = torch.randn(2, 16, 11, 9, dtype=torch.float64)
    fused = block.fused()
    assert [type(layer) for layer in fused] == [nn.Conv2d, nn.Identity, nn.ReLU]
    torch.testing.assert_close(fused(features), block(features))


@pytest.mark.slow
@pytest.mark.parametrize("member", ["a0", "b1g4"])
def test_timms_repvgg_weights_load_and_give_its_outputs(member, monkeypatch):
    theirs = randomised(timm.create_model(f"repvgg_{member}", num_classes=5))
    monkeypatch.setattr(baselines, "timm_weights", lambda _: theirs.state_dict())
    ours = build(ModelSpec(f"repvgg-{member}", 5, (64, 64)), pretrained=True).eval()
    ours.head.load_state_dict(theirs.head.state_dict())
    images = torch.rand(2, 3, 64, 64)
    settings = theirs.pretrained_cfg
    expected = theirs(torchvision.transforms.functional.normalize(images, settings["mean"], settings["std"]))
    torch.testing.assert_close(ours(255 * images), expected, rtol=1e-4, atol=1e-4)
