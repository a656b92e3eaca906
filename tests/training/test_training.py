import csv
import json
import os
import re
import shutil
from dataclasses import replace
from itertools import repeat

import numpy as np
import onnx
import pytest
import torch
import torchvision
from conftest import put, run_cli, snapshot, surface, voc_xml
from safetensors.torch import load_file

import blemish
from blemish import BlemishError
from blemish.data.loading import load_dataset
from blemish.data.synthetic import write_class_folders
from blemish.deploy import onnx_export
from blemish.models import compact
from blemish.models.base import constant
from blemish.models.registry import REGISTRY, ModelSpec, build
from blemish.training import budget, pipeline
from blemish.training.augment import augment_boxes, augment_image, transposed
from blemish.training.config import Config, make_config, read_settings
from blemish.training.dataloader import AugmentedBatches, turned_classes
from blemish.training.dataset import ImageDataset
from blemish.training.initialisation import load_start
from blemish.training.losses import anchored
from blemish.training.losses.overlap import complete_iou_loss
from blemish.training.optim import orthogonalised
from blemish.training.plan import Augmentation
from blemish.training.trainer import Trainer
from blemish.training.weights import load_weights

RUN_FILES = {
    "model.onnx",
    "weights.safetensors",
    "config.toml",
    "split.csv",
    "history.csv",
    "metrics.json",
    "report.html",
}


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


@pytest.mark.parametrize("name", [*REGISTRY, "timm:mobilenetv3_small_050"])
def test_every_network_trains_exports_predicts_and_explains(name, small, tmp_path):
    task = REGISTRY[name].task if name in REGISTRY else "classify"
    network = {"width": 0.125} if name in REGISTRY else {}
    run = blemish.train(
        small[task], tmp_path, model=name, epochs=1, size=70, network=network, pretrained=False, precision="float"
    )
    assert {path.name for path in tmp_path.iterdir()} == RUN_FILES
    result, explanation = run.model.predict(surface(), min_score=0.001), blemish.explainer(run).explain(surface())
    assert (run.model.card.network, result.width, result.error) == (name, 96, None)
    assert (result.label if task == "classify" else result.detections[0].label) in run.model.card.classes
    graph = onnx.load_from_string(run.model.content)
    assert graph.opset_import[0].version == (18 if name == "shufflenet-v2" else 17)
    assert not any(node.metadata_props or node.doc_string for node in graph.graph.node)
    assert explanation.fused.shape == run.model.predictor.read(surface()).pixels.shape[:2]
    assert np.isfinite(explanation.fused).all()


@pytest.mark.parametrize(("config", "task"), [("repvgg-cbam", "classify"), ("yolov4-cbam", "detect")])
def test_the_papers_recipes_run(config, task, class_data, box_data, tmp_path):
    data = class_data if task == "classify" else box_data
    run = blemish.train(
        data, tmp_path, config=config, epochs=1, size=64, network={"width": 0.125}, pretrained=False, export=False
    )
    assert (run.recipe.optimiser, run.recipe.batch) == ("adam", read_settings(config)["batch"])
    assert not run.model_file.exists()
    assert blemish.export(run, precision="int8") == run.model_file
    assert run.model.card.precision == "int8" and run.metrics["split"] == "test"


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
        patch.setattr(pipeline, "_TRAINING_PER_CHECKPOINT", 0)
        patch.setattr(Trainer, "_step", stop_in_third_epoch)
        weights("stopped")
    assert (tmp_path / "stopped" / "checkpoint.safetensors").exists()
    with pytest.raises(BlemishError, match="--resume"):
        weights("stopped")
    torch.testing.assert_close(weights("stopped", resume=True), unbroken, rtol=0, atol=0)
    assert not all(torch.equal(unbroken[name], other_seed[name]) for name in unbroken)


def test_a_deadline_leaves_time_for_the_work_after_training(monkeypatch):
    clock = iter([10.0, 30.0, 50.0])
    monkeypatch.setattr(budget.time, "monotonic", lambda: next(clock))
    deadline = budget.Deadline(60.0, lambda pace: 100 * pace)
    assert [deadline.done(step, 0.1) for step in range(3)] == [0, 0.5, 1]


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


def test_deep_images_train_and_predict_like_their_eight_bit_form(small, tmp_path):
    for sample in load_dataset(small["classify"]).samples:
        grey = blemish.core.images.read_image(sample.path, grey=True).pixels
        deep = put((tmp_path / "data" / sample.name).with_suffix(".png"), (grey / 255 * 4095).round().astype(np.uint16))
    model = blemish.train(tmp_path / "data", tmp_path / "run", epochs=1, precision="float").model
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
        (None, {"model": "yolov4"}, "finds boxes"),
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


def test_a_config_saved_on_windows_and_a_runs_own_config(classifier, tmp_path):
    path = put(tmp_path / "a.toml", 'epochs = 7\r\ngood = "正常"\r\n[augmentation]\r\nzoom = 0\r\n'.encode("utf-16"))
    recipe = make_config(read_settings(path), {"minutes": 2, "augmentation": {"flip": "none"}})
    assert recipe == Config(minutes=2, good="正常", augmentation=Augmentation(zoom=0, flip="none"))
    assert make_config(read_settings(classifier.folder / "config.toml")) == classifier.recipe


def test_an_export_that_disagrees_with_the_network_is_refused(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(compact.ContrastStem, "folded", compact.ConvNorm.folded)
    with pytest.raises(BlemishError, match="differ from the trained network"):
        blemish.export(classifier, tmp_path / "a.onnx")
    assert not snapshot(tmp_path)


@pytest.mark.parametrize("name", ["classifier", "detector"])
@pytest.mark.parametrize(
    ("speed_up", "is_harmful", "precision"), [(2.0, False, "int8"), (0.9, False, "float"), (2.0, True, "float")]
)
def test_int8_is_kept_only_if_faster_and_as_good(name, speed_up, is_harmful, precision, request, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "_speed_up", lambda *_: speed_up)
    monkeypatch.setattr(precision, "_MOST_LOST", 0.15)  # a few images of this small validation set
    if is_harmful:
        monkeypatch.setattr(onnx_export, "_WEIGHT_LEVELS", 1)
    assert blemish.load(blemish.export(request.getfixturevalue(name), tmp_path / "a.onnx")).card.precision == precision


def test_a_run_is_exported_where_its_data_has_moved(small, tmp_path):
    run = blemish.train(shutil.copytree(small["detect"], tmp_path / "a"), tmp_path / "run", epochs=1, export=False)
    (tmp_path / "a").rename(tmp_path / "b")
    constant.cache_clear()  # as in a process that has not trained
    with pytest.raises(BlemishError, match="--data"):
        blemish.export(run)
    assert blemish.load(blemish.export(run, tmp_path / "m.onnx")).card.precision == "float"
    blemish.export(run, data=tmp_path / "b")
    assert {path.name for path in run.folder.iterdir()} == RUN_FILES


def test_snapped_weights_lie_on_the_grid_and_keep_each_windows_sum():
    kernel = np.random.default_rng(0).normal(size=(8, 16, 3, 3)).astype(np.float32)
    step = np.abs(kernel).max((1, 2, 3), keepdims=True) / 64
    levels = onnx_export.snapped(kernel) / step
    assert levels == pytest.approx(levels.round(), abs=1e-3)
    assert np.abs(levels - kernel / step).max() < 1
    assert np.abs((levels - kernel / step).sum((2, 3))).max() <= 0.501


@pytest.mark.parametrize("seed", range(30))
def test_boxes_follow_their_defects_through_augmentation(seed):
    pixels = np.zeros((128, 160, 3), np.uint8)
    pixels[20:100, 30:40] = 255
    labelled, rng = (pixels, np.array([[30, 20, 40, 100, 2.0]])), np.random.default_rng(seed)
    settings = Augmentation(rotation=0, mosaic=seed % 2)
    image, boxes = augment_boxes(repeat(labelled), (160, 128), settings, rng)
    lit = image[..., 0] > 100
    assert len(boxes) or lit.sum() < 400
    for x0, y0, x1, y1, label in boxes.round().astype(int):
        assert label == 2 and lit[y0:y1, x0:x1].mean() > 0.85
        assert seed % 2 or (lit[y0:y1, x0:x1].sum() > 0.85 * lit.sum() and y1 - y0 > 3 * (x1 - x0))


def test_a_quarter_turn_exchanges_the_paired_classes():
    pixels = np.zeros((40, 60, 3), np.uint8)
    pixels[5:35, 10:14] = 255
    exchange = turned_classes(["along", "pit", "across"], {"along": "across"})
    image, boxes = transposed((pixels, np.array([[10, 5, 14, 35, 0.0], [1, 2, 3, 4, 1.0]])), exchange)
    assert (
        boxes.tolist() == [[5, 10, 35, 14, 2], [2, 1, 4, 3, 1]]
        and image[10:14, 5:35].all()
        and image.sum() == pixels.sum()
    )


def test_data_larger_than_the_cache_streams_from_disk_to_the_same_batches(box_data, monkeypatch):
    dataset, recipe = load_dataset(box_data), Config(batch=8)
    cached = AugmentedBatches(ImageDataset(dataset, (64, 64)), recipe)
    monkeypatch.setattr(dataset, "_CACHE_BYTES", 5 * 64 * 64 * 3)
    streamed = AugmentedBatches(ImageDataset(dataset, (64, 64)), recipe)
    for step in range(4):
        torch.testing.assert_close(streamed.batch(step), cached.batch(step))
    assert len(streamed.images._cache) == 5 < len(cached.images._cache)


def test_a_defect_at_the_edge_of_a_narrow_image_stays_in_view():
    pixels, rng = np.zeros((64, 640, 3), np.uint8), np.random.default_rng(0)
    pixels[:5, -5:] = 255
    assert min(augment_image(pixels, Augmentation(), rng).max() for _ in range(60)) > 100


def test_rare_classes_are_drawn_more_often(class_data):
    dataset = load_dataset(class_data)
    dataset = replace(dataset, classes=("crack", "good"), samples=dataset.samples[:60] + dataset.samples[60:75])
    shares = []
    for balance in (False, True):
        drawn = AugmentedBatches(ImageDataset(dataset, (64, 64)), Config(balance=balance, batch=15))
        shares.append(float(torch.cat([drawn.batch(step).targets for step in range(5)]).float().mean()))
    assert shares == pytest.approx([1 / 5, 1 / 3], abs=0.015)


def test_complete_iou_equals_torchvisions():
    corner = torch.rand(2, 50, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64) * 50
    first, second = torch.cat((corner, corner + 1 + corner.flip(1)), -1)
    torch.testing.assert_close(complete_iou_loss(first, second), torchvision.ops.complete_box_iou_loss(first, second))


def test_anchor_assignment_names_the_centre_cell_once():
    anchors = np.array([(4 * n, 4 * n) for n in range(1, 10)], float)
    targets = np.array([[[-1] * 5] * 2, [[30, 10, 50, 31, 0], [30, 10, 50, 30, 1]]], float)
    # 20x20 is the middle anchor at stride 16; the centre is in row 1, column 2 of a 6x4 grid, after 12x8 at stride 8.
    assert [part.tolist() for part in anchored.assign(targets, anchors, (96, 64), 1.0)] == [
        [1],
        [1],
        [3 * (96 + 8) + 1],
    ]
    assert len(anchored.assign(targets, anchors, (96, 64), 0.5)[0]) == 4
    assert len(anchored.assign(targets[:1], anchors, (96, 64), 0.5)[0]) == 0


@pytest.mark.parametrize("shape", [(2, 16, 72), (2, 72, 16)])
def test_muons_update_is_near_the_orthogonal_factor(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalised(matrices, torch.float32) - left @ right, 2).max() < 0.35


def test_the_demo_trains_and_uses_both_models(tmp_path):
    done = run_cli("demo", "--minutes", 0.02, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for task in ("classify", "detect"):
        folder = tmp_path / "blemish-demo" / task
        assert str(folder / "run" / "report.html") in done.stdout
        assert json.loads((folder / "run" / "metrics.json").read_bytes())["task"] == task
        assert (
            len(list((folder / "drawn").rglob("*.jpg")))
            == len((folder / "predictions.csv").read_bytes().splitlines()) - 1
        )


def test_names_that_are_not_unicode_train_and_predict(small, tmp_path):
    data = shutil.copytree(small["classify"], tmp_path / "data")
    (data / "pit").rename(data / os.fsdecode("脏点".encode("gbk")))
    run = blemish.train(data, tmp_path / "run", epochs=1, precision="float")
    assert len(run.model.card.classes) == 5 and blemish.audit(data, out=tmp_path / "audit").to_dict()["images"] == 25
    assert len(run_cli("predict", run.folder, data).stdout.splitlines()) == 25
