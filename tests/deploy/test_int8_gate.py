"""The gate that keeps INT8 only where it costs nothing, on networks that INT8 really does or does not harm."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import put
from torch import nn

from blemish import BlemishError
from blemish.calibration.ood import TrainingViews
from blemish.core.boxes import Boxes
from blemish.core.card import Card
from blemish.core.images import read_image
from blemish.data.loading import load_dataset
from blemish.deploy.precision import export_model
from blemish.models.base import Network
from blemish.tasks import task_for

CARD = Card(task="classify", network="lightness", classes=("dark", "good"), good_class="good", input_size=(64, 64))
WIDTH, INNER_LAYERS = 32, 4


class Lightness(Network):
    """Calls an image good if it is light, through layers that hand its first channel on unchanged.

    After layer number `spoiled`, an unused channel holds a huge value. That changes nothing in float, but INT8 has
    one scale for all channels, and so rounds the image away.
    """

    def __init__(self, spoiled=None, inner_layers=INNER_LAYERS):
        super().__init__()
        layers = [nn.Conv2d(WIDTH if number else 3, WIDTH, 3, padding=1) for number in range(inner_layers + 1)]
        self.body = nn.Sequential(*(nn.Sequential(layer, nn.ReLU()) for layer in layers))
        self.head = nn.Conv2d(WIDTH, 2, 1)
        self.requires_grad_(False)
        for number, layer in enumerate(layers):
            layer.weight.uniform_(0, 1e-9, generator=torch.Generator().manual_seed(number))
            layer.weight[:, 1], layer.weight[0, 0, 1, 1] = 0, 1
            layer.bias.fill_(1e-3 * (number + 1))[1] = 1e6 * (number == spoiled)
        self.head.weight.zero_()[1, 0], self.head.bias[:] = 0.1, torch.tensor([0, -12.8])

    def forward(self, images):
        return self.head(self.body(images)).mean((2, 3))


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("lightness"), np.random.default_rng(0)
    for name, level in (("dark", 80), ("good", 170)):
        for number in range(10):
            put(folder / name / f"{number}.png", rng.integers(level - 30, level + 30, (64, 64, 3), np.uint8))
    dataset = load_dataset(folder)
    dataset = dataset.with_samples(
        replace(sample, split=("train", "val")[n % 2], group=sample.name) for n, sample in enumerate(dataset.samples)
    )
    training = dataset.subset("train").samples
    views = TrainingViews([read_image(sample.path).pixels for sample in training], [s.group for s in training])
    return lambda network, precision: export_model(network.eval(), CARD, dataset, views, precision)


@pytest.mark.slow
def test_int8_is_refused_where_it_changes_the_answers(export):
    exported = export(Lightness(spoiled=0), "auto")
    assert exported.card.precision == "float" and b"QuantizeLinear" not in exported.graph
    assert exported.card.validation == {"accuracy": 1} and "scores 50.0% against 100.0%" in exported.account


@pytest.mark.slow
def test_int8_that_is_asked_for_is_written_with_its_own_figures(export):
    exported = export(Lightness(spoiled=0), "int8")
    assert exported.card.precision == "int8" and b"QuantizeLinear" in exported.graph
    assert exported.card.validation == {"accuracy": 0.5} and exported.account.startswith("INT8, as asked")


@pytest.mark.slow
@pytest.mark.parametrize("spoiled", [None, INNER_LAYERS - 1], ids=["at once", "with the last layers in float"])
def test_int8_that_agrees_is_kept_if_it_is_faster(export, spoiled):
    exported = export(Lightness(spoiled), "auto")
    assert "scores 100.0% against 100.0% on validation, and agrees 100.0%" in exported.account
    speed_up = float(re.search(r"runs at ([\d.]+) times", exported.account)[1])  # as the gate measured it, rounded
    assert exported.card.precision == ("int8" if speed_up >= 1.1 else "float")
    assert (b"QuantizeLinear" in exported.graph) == (exported.card.precision == "int8")


@pytest.mark.slow
def test_int8_cannot_be_asked_of_a_network_without_inner_layers(export):
    with pytest.raises(BlemishError, match="no layers"):
        export(Lightness(inner_layers=0), "int8")


def test_a_detector_agrees_only_if_it_finds_the_boxes_that_float_lists():
    task = task_for(CARD.changed(task="detect", good_class=None, score_threshold=0.5))
    corners = np.array([(0, 0, 10, 10), (20, 20, 40, 30), (50, 50, 60, 60)], float)
    exact = Boxes(corners, np.zeros(3, int), np.array([0.9, 0.8, 0.1]))
    assert task.agreement([exact], [exact.moved(0.5, 0.5)[:2]]) == pytest.approx(1)
    for changed in (exact[:1], exact.moved(6, 6), replace(exact, classes=np.array([0, 1, 0]))):
        assert task.agreement([exact], [changed]) < task.least_agreement
