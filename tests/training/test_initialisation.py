from pathlib import Path

import pytest
import torch
from conftest import CARD, road_set

import blemish
from blemish import BlemishError
from blemish.models import registry
from blemish.models.registry import ModelSpec, Options, build
from blemish.training.initialisation import load_start
from blemish.training.weights import RunMetadata, Weights, load_weights

ROAD_CLASSES = ("longitudinal", "transverse", "alligator", "repair", "pothole")


def test_fine_tuning_starts_from_what_was_learned(detector, box_data, tmp_path):
    run = blemish.train(box_data, tmp_path, model=detector, epochs=1, classes="stain,pit", seed=5, precision="float")
    assert run.metrics["map50"] >= 0.6 and run.metrics["trained_on"] == 0


def test_output_layers_are_carried_over_by_class_name(classifier):
    earlier, network = load_weights(classifier), build(ModelSpec("repvgg-cbam-s", 3, (64, 64)))
    load_start(network, ["Stain", "new", "crack"], classifier.folder, earlier)
    rows = [earlier.metadata.card.classes.index(name) for name in ("stain", "crack")]
    assert torch.equal(network.heads["16"].classify.weight[[0, 2]], earlier.tensors["heads.16.classify.weight"][rows])
    with pytest.raises(BlemishError, match="another network"):
        load_start(build(ModelSpec("shufflenet-v2", 3, (64, 64))), ["a", "b", "c"], classifier.folder, earlier)


@pytest.mark.slow
def test_the_road_model_is_fine_tuned_under_its_class_names(tmp_path):
    data = road_set(tmp_path / "data", 16, ("D10", "D00"))
    run = blemish.train(data, tmp_path / "run", model="pavement", epochs=1, size=64, export=False)
    name = "trunk.stages.0.0.conv.weight"
    assert load_weights(run).metadata.card.classes == ROAD_CLASSES[:2]
    assert torch.equal(load_weights(run).tensors[name], load_weights("pavement").tensors[name].float())


@pytest.mark.slow
def test_the_base_weights_give_a_head_start(box_data, tmp_path):
    warm, cold = (
        blemish.train(box_data, tmp_path / str(p), epochs=1, pretrained=p, export=False).history[-1]["val_map50"]
        for p in (True, False)
    )
    assert warm > cold + 0.25


def test_a_wider_yolov4_starts_by_computing_what_the_narrow_one_does():
    torch.manual_seed(0)
    specs = [ModelSpec("yolov4", 2, (64, 64), Options(width=width)) for width in (0.125, 0.25)]
    narrow, wide = (registry.build(spec).eval() for spec in specs)
    metadata = RunMetadata(spec=specs[0], card=CARD, images={}, hardware="", notes=[])
    load_start(wide, CARD.classes, Path("narrow"), Weights(narrow.state_dict(), metadata))
    images = 255 * torch.rand(1, 3, 64, 64)
    assert torch.allclose(wide(images), narrow(images), rtol=1e-3, atol=1e-3 * narrow(images).abs().max().item())
    kernel = wide.head_8.body[1].conv.weight
    assert not torch.allclose(kernel[0], kernel[1])
