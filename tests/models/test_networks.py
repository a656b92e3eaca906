import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

from blemish import BlemishError
from blemish.models import baselines, registry
from blemish.models.cbam import CBAM
from blemish.models.darknet import load_darknet
from blemish.models.mish import Mish
from blemish.models.registry import ModelSpec, Options, build
from blemish.models.repvgg import RepVGGBlock
from blemish.training.model_summary import describe_networks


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


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("repvgg-cbam-s", {}),
        ("yolo-cbam-s", {"strides": (4, 8, 16, 32)}),
        ("repvgg-b3g4-cbam", {"width": 0.125}),
        ("repvgg-a0", {"width": 0.25, "cbam_in_blocks": True, "cbam_stages": (5,), "two_sigmoids": True}),
        ("yolov4", {"width": 0.125, "cbam_places": ("b1", "b2", "n1", "n2", "h1", "h2")}),
    ],
)
def test_a_fused_network_equals_its_training_form(name, options):
    network = randomised(build(ModelSpec(name, 3, (96, 64), Options(**options)))).double()
    images = 255 * torch.rand(2, 3, 64, 96, dtype=torch.float64)
    fused = network.fused()
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in fused.modules())
    torch.testing.assert_close(fused(images), network(images))


@pytest.mark.parametrize("two_sigmoids", [False, True])
def test_cbam_follows_its_equations(two_sigmoids):
    module, features = randomised(CBAM(32, two_sigmoids=two_sigmoids)), torch.randn(2, 32, 9, 7)
    mlp = nn.Sequential(nn.Flatten(), module.squeeze, nn.ReLU(), module.excite)
    mean, peak = mlp(nn.AdaptiveAvgPool2d(1)(features)), mlp(nn.AdaptiveMaxPool2d(1)(features))
    gated = features * (mean.sigmoid() + peak.sigmoid() if two_sigmoids else (mean + peak).sigmoid()).view(2, 32, 1, 1)
    spatial = module.spatial(torch.stack((gated.max(1).values, gated.mean(1)), 1)).sigmoid()
    torch.testing.assert_close(module(features), gated * spatial)


@pytest.mark.parametrize(
    ("name", "classes", "parameters", "fused", "macs"),
    [
        ("repvgg-a0", 1000, 9_108_968, 8_309_384, 1_361_451_008),
        ("repvgg-a1", 1000, 14_092_264, 12_789_864, 2_363_967_488),
        ("repvgg-a2", 1000, 28_210_600, 25_499_944, 5_116_951_552),
        ("repvgg-b0", 1000, 15_817_960, 14_339_048, 3_057_600_512),
        ("repvgg-b1", 1000, 57_415_016, 51_829_480, 11_815_485_440),
        ("repvgg-b1g4", 1000, 39_966_056, 36_125_416, 7_306_870_784),
        ("repvgg-b2", 1000, 89_022_376, 80_315_112, 18_376_609_792),
        ("repvgg-b2g4", 1000, 61_758_376, 55_777_512, 11_331_899_392),
        ("repvgg-b3", 1000, 123_085_288, 110_960_872, 26_208_882_688),
        ("repvgg-b3g4", 1000, 83_825_128, 75_626_728, 16_064_499_712),
        ("repvgg-b3g4-cbam", 10, 81_388_914, 73_190_510, None),
        ("yolov4", 80, 64_363_101, 64_329_949, 30_052_385_792),
        ("yolov4", 4, 63_953_841, 63_920_689, 29_776_188_416),
        ("yolov4-b2", 4, 63_953_841 + 174_236, None, None),
        ("yolov4-n2", 4, 63_953_841 + 207_648, None, None),
        ("yolov4-h1", 4, 63_953_841 + 174_236, None, None),
        ("yolov4-h2", 4, 63_953_841 + 44_260, None, None),
        ("yolov4-3", 4, 64_172_337, None, None),
        ("vgg16", 1000, 138_357_544, None, None),
        ("vgg19", 1000, 143_667_240, None, None),
        ("resnet34", 1000, 21_797_672, None, None),
        ("resnet50", 1000, 25_557_032, None, None),
        ("shufflenet-v2", 1000, 2_278_604, None, None),
    ],
)
def test_sizes_equal_the_published_ones(name, classes, parameters, fused, macs):
    (sizes,) = describe_networks(name, classes)
    assert sizes["parameters"] == parameters
    assert fused in (None, sizes["fused_parameters"])
    assert macs in (None, sizes["macs"])


@pytest.mark.parametrize(("place", "modules"), [("b1", 72), ("b2", 3), ("n1", 32), ("n2", 4), ("h1", 3), ("h2", 3)])
def test_each_placement_adds_its_modules_and_runs_them(place, modules):
    network, calls = build(ModelSpec(f"yolov4-{place}", 2, (64, 64), Options(width=0.125))).eval(), []
    for layer in network.modules():
        if isinstance(layer, CBAM):
            layer.register_forward_hook(lambda layer, *_: calls.append(layer))
    network(torch.zeros(1, 3, 64, 64))
    assert len(calls) == len(set(calls)) == modules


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


def test_weights_that_cannot_be_fetched_name_the_way_on(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(BlemishError, match="--no-pretrained"):
        build(ModelSpec("repvgg-a0", 3, (64, 64)), pretrained=True)


def test_wrong_names_and_options_are_refused():
    with pytest.raises(BlemishError, match="Did you mean yolov4-3"):
        registry.entry("YOLOv4_3")
    with pytest.raises(BlemishError, match="no option cbam_stages"):
        build(ModelSpec("yolov4", 2, (64, 64), Options(cbam_stages=(1,))))


class DarknetOracle:
    """YOLOv4 as Darknet runs it: a flat list of numbered layers that draws its weights from one stream."""

    def __init__(self, images, classes, unit):
        self.rng, self.stream, self.layers = np.random.default_rng(0), [], []
        self.x, self.heads, self.boundaries = images, [], {}
        self.conv(unit, 3, "mish")
        for stage, depth in enumerate((1, 2, 8, 8, 4)):
            full = unit * 2 ** (stage + 1)
            inner = full if stage == 0 else full // 2
            self.conv(full, 3, "mish", 2)
            self.conv(inner, 1, "mish")
            self.route(-2)
            self.conv(inner, 1, "mish")
            for _ in range(depth):
                self.conv(full // 2, 1, "mish")
                self.conv(inner, 3, "mish")
                self.add(self.x + self.layers[-3])
            self.conv(inner, 1, "mish")
            self.route(-1, -(3 * depth + 4))
            self.conv(full, 1, "mish")
        self.alternate(16 * unit, 3)
        for kernel in (5, 9, 13):
            self.add(nn.functional.max_pool2d(self.x, kernel, 1, kernel // 2))
            self.route(*{5: (-2,), 9: (-4,), 13: (-1, -3, -5, -6)}[kernel])
        self.alternate(16 * unit, 3)
        for channels, lateral in ((8 * unit, 85), (4 * unit, 54)):
            self.conv(channels, 1)
            self.add(self.x.repeat_interleave(2, 2).repeat_interleave(2, 3))
            self.route(lateral)
            self.conv(channels, 1)
            self.route(-1, -3)
            self.alternate(channels, 5)
        for channels, lateral in ((4 * unit, None), (8 * unit, -16), (16 * unit, -37)):
            if lateral:
                self.route(-4)
                self.conv(channels, 3, stride=2)
                self.route(-1, lateral)
                self.alternate(channels, 5)
            self.conv(2 * channels, 3)
            self.conv(3 * (5 + classes), 1, "linear")
            self.heads.append(self.x)
            self.add(self.x)

    def add(self, output):
        self.x = output
        self.layers.append(output)
        self.boundaries[len(self.layers)] = len(self.stream)

    def route(self, *sources):
        self.add(torch.cat([self.layers[source] for source in sources], 1))

    def alternate(self, channels, count):
        for index in range(count):
            self.conv(channels * (1 + index % 2), 1 + 2 * (index % 2))

    def draw(self, low, high, *shape):
        self.stream.append(self.rng.uniform(low, high, shape).astype("<f4"))
        return torch.from_numpy(self.stream[-1])

    def conv(self, filters, size, activation="leaky", stride=1):
        bias = self.draw(-0.2, 0.2, filters)
        if activation != "linear":
            gain, mean, variance = (
                self.draw(0.7, 1.2, filters),
                self.draw(-0.2, 0.2, filters),
                self.draw(0.8, 1.4, filters),
            )
        bound = 2.2 / (self.x.shape[1] * size**2) ** 0.5
        x = nn.functional.conv2d(
            self.x, self.draw(-bound, bound, filters, self.x.shape[1], size, size), None, stride, size // 2
        )
        if activation == "linear":
            return self.add(x + bias[:, None, None])
        x = nn.functional.batch_norm(x, mean, variance, gain, bias)
        return self.add(nn.functional.mish(x) if activation == "mish" else nn.functional.leaky_relu(x, 0.1))

    def file(self, path, layers=162):
        header = np.array([0, 2, 5, 0, 0], "<i4").tobytes()
        path.write_bytes(header + b"".join(part.tobytes() for part in self.stream[: self.boundaries[layers]]))
        return path


@pytest.fixture(scope="module")
def darknet():
    images = torch.rand(1, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    return images, DarknetOracle(images, classes=3, unit=4)


def narrow_yolo(name="yolov4", classes=3):
    return build(ModelSpec(name, classes, (96, 64), Options(width=0.125))).eval().requires_grad_(False)


def test_darknet_weights_give_darknets_outputs(darknet, tmp_path):
    images, oracle = darknet
    network = narrow_yolo()
    load_darknet(network, oracle.file(tmp_path / "a.weights"))
    raw = network(255 * images)
    expected = torch.cat([head.view(3, 8, -1).permute(2, 0, 1).reshape(-1, 8) for head in oracle.heads])
    torch.testing.assert_close(raw[0], expected, rtol=1e-3, atol=1e-3)
    # The second anchor (76x55) of the cell in row 2, column 5 at stride 16, where the centre scale is 1.1.
    index = 3 * 12 * 8 + 3 * (2 * 6 + 5) + 1
    x, y, width, height = raw[0, index, :4]
    centre = (torch.tensor([5, 2]) + 1.1 * torch.stack((x, y)).sigmoid() - 0.05) * 16
    half = torch.stack((76 * width.exp(), 55 * height.exp())) / 2
    torch.testing.assert_close(network.boxes(raw, (96, 64))[0, index], torch.cat((centre - half, centre + half)))


@pytest.mark.parametrize(
    ("layers", "last"), [(162, "head_32.body.1.conv.weight"), (137, "down_to_8.mix.1.4.0.conv.weight")]
)
def test_darknet_weights_load_in_part_under_cbam_and_other_classes(darknet, tmp_path, layers, last):
    whole, other = narrow_yolo(), narrow_yolo("yolov4-4", classes=7)
    load_darknet(whole, darknet[1].file(tmp_path / "a.weights"))
    load_darknet(other, darknet[1].file(tmp_path / "b.weights", layers))
    assert torch.equal(other.state_dict()[last], whole.state_dict()[last])


def test_a_cut_darknet_file_is_refused(darknet, tmp_path):
    path = darknet[1].file(tmp_path / "a.weights")
    for content in (path.read_bytes()[:-40], b"", b"abc"):
        path.write_bytes(content)
        with pytest.raises(BlemishError, match="cut short"):
            load_darknet(narrow_yolo(), path)


def test_mish_and_its_gradient_equal_pytorchs():
    x = torch.linspace(-30, 30, 601, dtype=torch.float64, requires_grad=True)
    ours, theirs = Mish()(x), nn.functional.mish(x)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours.sum(), x), torch.autograd.grad(theirs.sum(), x))
