"""The NVIDIA path. These tests need no OpenVINO. They are skipped without a GPU, and have yet to run on one."""

import numpy as np
import pytest
import torch
from conftest import surface

import blemish
from blemish.deploy.torch_engine import torch_engine
from blemish.models.registry import ModelSpec, Options, build, completed
from blemish.training.hardware import Hardware
from blemish.training.torch_model import load_in_pytorch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


def test_a_detector_learns_and_then_predicts_as_on_the_cpu(box_data, tmp_path):
    run = blemish.train(box_data, tmp_path, epochs=12, export=False)
    assert run.history[-1]["val_map50"] > 0.7
    images = [surface(seed, (128, 96), 2) for seed in range(40)]
    on_gpu, on_cpu = blemish.load(run, device="cuda"), load_in_pytorch(run, "cpu")
    for pixels, result in zip(images, on_gpu.predict_many(images, min_score=0.001), strict=True):
        best = on_cpu.predict(pixels, min_score=0.001).detections[0]
        assert any(d.box == pytest.approx(best.box, abs=4) for d in result.detections)
        assert result.detections[0].score == pytest.approx(best.score, abs=0.03)


def test_replayed_steps_are_the_steps_of_plain_pytorch(class_data, tmp_path, monkeypatch):
    def losses(name):
        history = blemish.train(class_data, tmp_path / name, epochs=3, export=False).history
        return [row["train_loss"] for row in history]

    replayed = losses("replayed")
    monkeypatch.setattr(Hardware, "replaying", lambda _self, network, _pixels: network)
    assert replayed == pytest.approx(losses("plain"), abs=0.05) and replayed[-1] < 0.8 * replayed[0]


@pytest.mark.parametrize("name", ["repvgg-cbam-s", "repvgg-b3g4-cbam", "yolov4-3", "resnet34"])
def test_half_precision_gives_floats_outputs(name):
    torch.manual_seed(0)
    network = build(completed(ModelSpec(name, 3, (96, 64), Options(width=0.25))))
    with torch.no_grad():  # settles the batch norms
        for seed in range(30):
            network(torch.tensor(np.stack([surface(seed + i, (96, 64)) for i in range(4)])).permute(0, 3, 1, 2).float())
    half, exact = (torch_engine(network, (96, 64), torch.device(device)) for device in ("cuda", "cpu"))
    for seed in range(6):
        pixels = surface(seed, (96, 64), 2)
        for got, wanted in zip(half.run(pixels), exact.run(pixels), strict=True):
            assert np.linalg.norm(got - wanted) < 0.03 * np.linalg.norm(wanted)


def test_the_papers_detector_learns(box_data, tmp_path):
    run = blemish.train(box_data, tmp_path, model="yolov4-3", size=96, epochs=3, network={"width": 0.125}, export=False)
    assert run.history[-1]["train_loss"] < 0.8 * run.history[0]["train_loss"]
