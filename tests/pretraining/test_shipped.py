"""The weights in the package, and the job that rebuilds them."""

import json

import numpy as np
import pytest
import torch
from conftest import json_rows, put, run_cli, surface, voc_xml
from timm.models import VisionTransformer
from torch.nn import functional

import blemish
from blemish.data.synthetic import write_class_folders
from blemish.inference.model_file import SHIPPED_WEIGHTS
from blemish.models.registry import ModelSpec, build, completed
from blemish.pretraining.__main__ import rebuild
from blemish.pretraining.ensemble import EnsembleDistillation
from blemish.pretraining.targets import moved_maps
from blemish.pretraining.teacher import CELL, COMPONENTS
from blemish.training.augment import compose, lay_out
from blemish.training.config import Config
from blemish.training.plan import Augmentation
from blemish.training.torch_model import load_in_pytorch
from blemish.training.weights import load_weights

SIZE = (256, 256)
ROAD_CLASSES = ("longitudinal", "transverse", "alligator", "repair", "pothole")


def road_set(folder, count, names=("D00", "D10", "D20", "Repair", "D40")):
    for number in range(count):
        put(folder / f"{number}.jpg", surface(number, (96, 96)))
        put(folder / f"{number}.xml", voc_xml((names[number % len(names)], 10, 10, 60, 50), size=(96, 96)))
    return folder


def test_the_road_model_works_by_name_even_beside_a_folder_of_that_name(tmp_path):
    put(tmp_path / "pavement" / "a.jpg", surface(0, (512, 512)))
    (row,) = json_rows(run_cli("predict", "pavement", "pavement", cwd=tmp_path).stdout)
    assert (row["width"], row["error"], blemish.load("pavement").card.classes) == (512, None, ROAD_CLASSES)
    assert json.loads(run_cli("models", "pavement", "--json").stdout)["input_size"] == list(
        blemish.load("pavement").card.input_size
    )
    assert sum(path.stat().st_size for path in SHIPPED_WEIGHTS.rglob("*")) < 20e6


def test_the_road_model_is_fine_tuned_under_its_class_names(tmp_path):
    data = road_set(tmp_path / "data", 16, ("D10", "D00"))
    run = blemish.train(data, tmp_path / "run", model="pavement", epochs=1, size=64, precision="float")
    name = "trunk.stages.0.0.conv.weight"
    assert run.model.card.classes == ROAD_CLASSES[:2]
    assert torch.equal(load_weights(run).tensors[name], load_weights("pavement").tensors[name].float())


def test_the_base_weights_give_a_head_start(box_data, tmp_path):
    warm, cold = (
        blemish.train(box_data, tmp_path / str(p), epochs=2, pretrained=p, export=False).history[-1]["val_map50"]
        for p in (True, False)
    )
    assert warm > cold + 0.25


def test_weights_in_pytorch_predict_what_their_float_file_does(detector, tmp_path):
    images = [surface(seed, (128, 96), 2) for seed in range(12)]
    exported = blemish.load(blemish.export(detector, tmp_path / "m.onnx", precision="float"))
    for pixels, by_torch in zip(
        images, load_in_pytorch(detector, "cpu").predict_many(images, min_score=0.001), strict=True
    ):
        by_file = exported.predict(pixels, min_score=0.001)
        assert by_torch.detections[0].box == pytest.approx(by_file.detections[0].box, abs=0.05)


@pytest.mark.parametrize("seed", range(8))
def test_the_teachers_maps_move_with_their_pixels(seed):
    rng, settings = np.random.default_rng(seed), Augmentation(brightness=0, contrast=0, mosaic=seed % 2)
    pixels = np.dstack(np.broadcast_arrays(np.arange(480) / 2, np.arange(480)[:, None] / 2, 0)).astype(np.uint8)
    cells = functional.avg_pool2d(torch.tensor(pixels).permute(2, 0, 1).float(), CELL)[:2].repeat(COMPONENTS // 2, 1, 1)
    pieces = lay_out(iter([(pixels, np.empty((0, 5)))] * 4), SIZE, settings, rng)
    seen = compose(pieces, SIZE, settings, rng)[0][CELL // 2 :: CELL, CELL // 2 :: CELL, :2].reshape(-1, 2)
    assert np.quantile(np.abs(moved_maps(pieces, [cells] * len(pieces), SIZE)[:, :2].numpy() - seen), 0.8) < 1.5


def test_a_student_is_drawn_to_the_committees_detections():
    torch.manual_seed(0)
    objective = EnsembleDistillation(build(completed(ModelSpec("yolo-cbam-s", 2, (64, 64)))), (64, 64), Config(), 2)
    taught = torch.cat((torch.rand(1, 16, 4) + 0.5, torch.rand(1, 16, 2) * 2 - 1), 2)
    own = torch.zeros_like(taught, requires_grad=True)
    optimiser = torch.optim.Adam([own], 0.03)
    for _ in range(250):
        optimiser.zero_grad()
        objective.gap(own, taught).backward()
        optimiser.step()
    assert (own - taught).abs().mean((0, 1)).max() < 0.05
    no_boxes = -torch.ones(1, 1, 5)
    assert objective.loss(torch.cat((own, taught), 2), no_boxes) < objective.loss(
        torch.cat((own, -taught), 2), no_boxes
    )


def test_one_command_rebuilds_the_weights_from_training_splits_alone(tmp_path, monkeypatch):
    def stand_in(_name, pretrained, **settings):
        # Wider than the components, since its last layer norm takes one dimension away.
        return VisionTransformer(patch_size=14, embed_dim=2 * COMPONENTS, depth=1, num_heads=1, **settings)

    monkeypatch.setattr("timm.create_model", stand_in)
    write_class_folders(tmp_path / "steel", 4, (64, 64))
    rebuild(road_set(tmp_path / "roads", 20), tmp_path / "steel", tmp_path / "work", tmp_path / "out", 1e-4, 8)
    base, model = load_weights(tmp_path / "out/base.safetensors"), blemish.load(tmp_path / "out/pavement")
    held_out = {digest for digest, split in model.known_images.items() if split != "train"}
    assert model.card.classes == ROAD_CLASSES and held_out and held_out.isdisjoint(base.metadata.images)
