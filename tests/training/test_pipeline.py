import csv
import os
import re
import shutil

import numpy as np
import pytest
import torch
from conftest import (
    RUN_FILES,
    put,
    run_cli,
    snapshot,
    surface,
    voc_xml,
)
from safetensors.torch import load_file

import blemish
from blemish import BlemishError
from blemish.data.loading import load_dataset
from blemish.data.synthetic import write_class_folders, write_voc
from blemish.training import fitting
from blemish.training.config import read_settings
from blemish.training.torch_model import load_in_pytorch
from blemish.training.trainer import Trainer


def test_both_tasks_learn_and_leave_a_whole_run(classifier, detector):
    assert classifier.metrics["accuracy"] >= 0.85
    assert detector.metrics["map50"] >= 0.6
    for run, figure in ((classifier, "accuracy"), (detector, "map50")):
        assert {path.name for path in run.folder.iterdir()} == RUN_FILES
        low, high = run.metrics["intervals"][figure]
        assert low < run.metrics[figure] <= high
        assert run.model.card.validation[figure] == pytest.approx(run.history[-1][f"val_{figure}"], abs=0.05)
        page = run.report.read_text("utf-8")
        assert f"{run.metrics[figure]:.1%}" in page
        assert all(source.startswith("data:image/") for source in re.findall(r'(?:src|href)="([^"]*)', page))


@pytest.mark.slow
@pytest.mark.parametrize(("config", "task"), [("repvgg-cbam", "classify"), ("yolov4-cbam", "detect")])
def test_the_papers_recipes_run(config, task, tmp_path):
    write, count = (write_class_folders, 12) if task == "classify" else (write_voc, 70)
    write(tmp_path / "data", count, (64, 64))
    run = blemish.train(
        tmp_path / "data",
        tmp_path / "run",
        config=config,
        epochs=1,
        size=64,
        network={"width": 0.125},
        pretrained=False,
        export=False,
    )
    assert (run.config.optimiser, run.config.batch) == ("adam", read_settings(config)["batch"])
    assert not run.model_file.exists()
    assert blemish.export(run, precision="int8") == run.model_file
    assert run.model.card.precision == "int8" and run.metrics["split"] == "test"


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(small, tmp_path, monkeypatch):
    def weights(name, **settings):
        return load_file(
            blemish.train(small["detect"], tmp_path / name, epochs=4, export=False, **settings).weights_file
        )

    def stop_in_third_epoch(trainer, *batch):
        if trainer.state.progress.step == 2 * trainer.source.steps_per_epoch + 1:
            raise KeyboardInterrupt
        return step(trainer, *batch)

    unbroken, other_seed, step = weights("unbroken"), weights("other", seed=1), Trainer._step
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fitting, "_TRAINING_PER_CHECKPOINT", 0)
        patch.setattr(Trainer, "_step", stop_in_third_epoch)
        weights("stopped")
    assert (tmp_path / "stopped" / "checkpoint.safetensors").exists()
    with pytest.raises(BlemishError, match="--resume"):
        weights("stopped")
    torch.testing.assert_close(weights("stopped", resume=True), unbroken, rtol=0, atol=0)
    assert not all(torch.equal(unbroken[name], other_seed[name]) for name in unbroken)


@pytest.mark.slow
def test_leaks_rare_classes_and_unreadable_images_are_handled_and_told(small, tmp_path):
    data = tmp_path / "data"
    shutil.copytree(small["classify"], data / "train")
    write_class_folders(data / "test", 2, (64, 64), seed=1)
    for number, name in enumerate(("train/=rare<i>/1.jpg", "train/=rare<i>/2.jpg", "train/pit/leak.jpg")):
        put(data / name, surface(number, (64, 64)))
    put(data / "test/pit/turned.jpg", np.rot90(surface(2, (64, 64))))
    put(data / "train/pit/empty.jpg", b"")
    before, done = snapshot(data), run_cli("train", data, "--out", tmp_path / "run", "--epochs", 1)
    assert (done.returncode, snapshot(data)) == (1, before)
    listed = [row["image"] for row in csv.DictReader((tmp_path / "run/split.csv").read_text("utf-8").splitlines())]
    assert "train/pit/leak.jpg" not in listed and "test/pit/turned.jpg" in listed
    page = (tmp_path / "run/report.html").read_text("utf-8")
    for text in (done.stderr, page):
        assert "train/pit/leak.jpg" in text and "train/pit/empty.jpg" in text and "mean little" in text
    assert "<i>" not in page


@pytest.mark.slow
def test_deep_images_train_and_predict_like_their_eight_bit_form(small, tmp_path):
    for sample in load_dataset(small["classify"]).samples:
        grey = blemish.core.images.read_image(sample.path, grey=True).pixels
        deep = put((tmp_path / "data" / sample.name).with_suffix(".png"), (grey / 255 * 4095).round().astype(np.uint16))
    model = load_in_pytorch(blemish.train(tmp_path / "data", tmp_path / "run", epochs=1, export=False), "cpu")
    assert model.card.bit_depth == 12
    assert model.predict(deep).score == model.predict(grey).score


@pytest.mark.parametrize(
    ("files", "settings", "cause"),
    [
        ({"notes.txt": "x"}, {}, "No images"),
        ({"a.jpg": surface()}, {}, "no labels"),
        ({"a/1.jpg": surface(1), "a/2.jpg": surface(2)}, {}, "only one class"),
        ({"a/1.jpg": surface(1), "b/2.jpg": surface(2)}, {}, "too few"),
        ({"a.jpg": surface(), "a.xml": voc_xml()}, {}, "no boxes"),
        ({"a.jpg": surface(), "a.xml": "<annotation><obj"}, {}, "a.xml"),
        (None, {"good": "fine"}, "--good names"),
        (None, {"classes": "pit,dent"}, "no class 'dent'"),
        (None, {"model": "yolov4"}, "A detector needs boxes"),
        (None, {"model": "yolov4", "task": "classify"}, "is a network for the task detect"),
        (None, {"model": "runs/none"}, "neither"),
        (None, {"model": "timm:none"}, "no model named"),
        (None, {"minutes": 1}, "Both minutes and epochs"),
        (None, {"size": 0}, "size"),
        (None, {"device": "tpu"}, "no device"),
        (None, {"colour": 1}, "no setting `colour`"),
        (None, {"config": "none.toml"}, "not a file"),
        (None, {"max_escape": 5}, "max_escape"),
        (None, {"tile": 64}, "which tile"),
        (None, {"rules": {"min_size": {"pit": 3}}}, "no smallest size"),
        (None, {"rules": {"region": [0, 0, 640, 480]}}, "region"),
        (None, {"rules": {"part_pattern": "("}}, "not a regular expression"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(files, settings, cause, small, tmp_path):
    for name, content in (files or {}).items():
        put(tmp_path / "data" / name, content)
    before = snapshot(tmp_path)
    with pytest.raises(BlemishError, match=cause):
        blemish.train(tmp_path / "data" if files else small["classify"], tmp_path / "run", epochs=1, **settings)
    assert snapshot(tmp_path) == before


def test_another_run_is_never_overwritten(classifier, class_data):
    before, done = snapshot(classifier.folder), run_cli("train", class_data, "--out", classifier.folder)
    assert (done.returncode, len(done.stderr.splitlines()), snapshot(classifier.folder)) == (2, 1, before)
    with pytest.raises(BlemishError, match="holds a run"):
        blemish.evaluate(classifier, class_data, out=classifier.folder)


@pytest.mark.slow
def test_a_diverging_loss_is_explained(small, tmp_path):
    with pytest.raises(BlemishError, match="diverged"):
        blemish.train(
            small["classify"],
            tmp_path,
            model="vgg16",
            size=64,
            network={"width": 0.125},
            pretrained=False,
            epochs=9,
            learning_rate=1e8,
        )


@pytest.mark.slow
def test_names_that_are_not_unicode_train_and_predict(small, tmp_path):
    data = shutil.copytree(small["classify"], tmp_path / "data")
    (data / "pit").rename(data / os.fsdecode("脏点".encode("gbk")))
    run = blemish.train(data, tmp_path / "run", epochs=1, precision="float")
    assert len(run.model.card.classes) == 5 and blemish.audit(data, out=tmp_path / "audit").to_dict()["images"] == 25
    assert len(run_cli("predict", run.folder, data).stdout.splitlines()) == 25
