import pytest
import torch
from conftest import road_set

import blemish
from blemish import BlemishError
from blemish.models.registry import ModelSpec, build
from blemish.training.initialisation import load_start
from blemish.training.weights import load_weights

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
