import numpy as np
import pytest
import torch
from torch import nn

from blemish import BlemishError
from blemish.models.darknet import load_darknet
from blemish.models.registry import ModelSpec, Options, build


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
