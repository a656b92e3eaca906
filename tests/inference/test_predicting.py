import csv
import io
import json
import re
import shutil
import subprocess
import sys
from itertools import count, islice
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torchvision
from conftest import json_rows, put, run_cli, snapshot, surface
from PIL import Image

import blemish
from blemish import BlemishError
from blemish.core.nms import nms
from blemish.core.threads import usable_cores
from blemish.data.synthetic import surface_with_defects, write_voc
from blemish.inference import engine
from blemish.inference.batch import predict_files
from blemish.inference.model_file import with_metadata

KEYS = ["image", "width", "height", "verdict", "reason", "label", "score", "detections", "error", "tiles", "part"]
KEYS += ["page", "model", "digest"]


@pytest.fixture
def photos(tmp_path):
    for number, name in enumerate(("2.jpg", "10.JPG", '=sum,"a"\n.jpg', "sub/2.png")):
        put(tmp_path / "photos" / name, surface(number, (128, 96), 2))
    put(tmp_path / "photos" / "3.jpg", (tmp_path / "photos" / "2.jpg").read_bytes()[:900])
    return tmp_path / "photos"


def test_rows_come_in_order_and_an_unreadable_image_gets_its_own(detector, photos):
    done = run_cli("predict", detector.folder, "./photos", "gone.jpg", cwd=photos.parent)
    rows = json_rows(done.stdout)
    assert done.returncode == 1
    names = ("2.jpg", "3.jpg", "10.JPG", '=sum,"a"\n.jpg', "sub/2.png")
    assert [row["image"] for row in rows] == [*(f"./photos/{name}" for name in names), "gone.jpg"]
    assert all(list(row) == KEYS for row in rows)
    assert [(row["verdict"], bool(row["error"])) for row in rows[:2]] == [("fail", False), ("review", True)]


def test_every_kind_of_source_gives_one_result(detector, tmp_path):
    pixels = surface(3, (160, 120), 2)
    path = put(tmp_path / "a.png", pixels)
    sources = [path, str(path), path.read_bytes(), Image.open(path), pixels]
    results = [*map(detector.model.predict, sources), *detector.model.predict_many(sources)]
    boxes = np.array([[detection.box for detection in result.detections] for result in results])
    assert boxes.size and np.ptp(boxes, axis=0).max() <= 0.02
    assert detector.model.predict(pixels / 255).verdict == "review"


def test_boxes_are_in_pixels_of_the_original(detector):
    pixels, (shape,) = surface_with_defects((128, 96), ["stain"], np.random.default_rng(0))
    (box, *_) = blemish.load(detector, tile=0).predict(pixels.repeat(2, 0).repeat(5, 1)).detections
    assert np.array(box.box) / (5, 2, 5, 2) == pytest.approx(shape.corners, abs=5)


def test_min_score_lists_boxes_and_never_changes_a_verdict(detector):
    images = [surface(seed, (128, 96), seed % 2) for seed in range(12)]
    low, usual, high = (list(detector.model.predict_many(images, min_score=s)) for s in (0.001, None, 1.0))
    assert (
        [(r.verdict, r.label) for r in low]
        == [(r.verdict, r.label) for r in usual]
        == [(r.verdict, r.label) for r in high]
    )
    assert {r.verdict for r in usual} >= {"pass", "fail"} and not any(r.detections for r in high)
    assert all(a.detections[: len(b.detections)] == b.detections for a, b in zip(low, usual, strict=True))
    assert sum(len(r.detections) for r in low) > sum(len(r.detections) for r in usual)


def test_an_endless_input_is_read_only_a_little_ahead(classifier):
    taken, frame = count(), np.zeros((64, 64, 3), np.uint8)

    def camera():
        while True:
            frame[:] = surface(next(taken), (64, 64))
            yield frame

    results = list(islice(classifier.model.predict_many(camera()), 40))
    assert next(taken) <= 41 + 8 * (usable_cores() + 1)
    expected = [classifier.model.predict(surface(seed, (64, 64))).score for seed in range(40)]
    assert [result.score for result in results] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_resuming_from_any_torn_row_gives_the_whole_file(detector, photos, tmp_path, suffix, monkeypatch):
    monkeypatch.chdir(photos)
    out, inputs = tmp_path / f"rows.{suffix}", ["2.jpg", '=sum,"a"\n.jpg', "3.jpg", "2.jpg", "sub"]
    predict_files(detector.model, inputs, lambda _: None, out=out)
    whole = out.read_bytes()
    for cut in [*range(0, len(whole), 23), whole.index(b'.jpg"', whole.index(b"=sum")), len(whole)]:
        out.write_bytes(whole[:cut])
        tally = predict_files(detector.model, inputs, lambda _: None, out=out, resume=True)
        assert (out.read_bytes(), tally.errors, tally.verdicts.total()) == (whole, 1, 5)
    if suffix == "csv":
        assert list(csv.DictReader(io.StringIO(whole.decode())))[1]["image"].startswith("'=sum")


@pytest.mark.parametrize(("name", "resume"), [("a.csv", False), ("a.csv", True), ("a.jsonl", True), ("a.txt", False)])
def test_an_existing_file_is_never_overwritten(detector, photos, tmp_path, name, resume):
    out = put(tmp_path / name, "my notes")
    with pytest.raises(BlemishError):
        predict_files(detector.model, [str(photos)], lambda _: None, out=out, resume=resume)
    assert out.read_bytes() == b"my notes"


def test_pictures_never_replace_inputs_or_each_other(detector, photos, tmp_path):
    before, inputs = snapshot(photos), [str(photos / "2.jpg"), str(photos / "sub" / "2.png")]
    predict_files(detector.model, inputs, lambda _: None, draw=tmp_path / "drawn")
    assert sorted(path.name for path in (tmp_path / "drawn").iterdir()) == ["2-2.jpg", "2.jpg"]
    for given, draw in ((inputs, photos), ([str(photos)], photos / "drawn"), ([str(photos)], tmp_path)):
        with pytest.raises(BlemishError, match="overlaps"):
            predict_files(detector.model, given, lambda _: None, draw=draw)
    assert snapshot(photos) == before


def test_missing_foreign_damaged_and_newer_model_files(classifier, photos, tmp_path):
    content, graph = classifier.model_file.read_bytes(), onnx.load(classifier.model_file)
    onnx.checker.check_model(graph)
    del graph.metadata_props[:]
    middle = len(content) // 2
    cases = {
        "not an ONNX model": b"hello",
        "is damaged": content[:middle],
        "not made by Blemish": graph.SerializeToString(),
        "checksum": content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :],
        "is damaged or was edited": content.replace(b'"pass_below":0', b'"pass_below":1'),
        "format version 9": content.replace(b'"format_version":1', b'"format_version":9'),
    }
    for cause, damaged in {**cases, "does not exist": None}.items():
        path = put(tmp_path / "m.onnx", damaged) if damaged else tmp_path / "none.onnx"
        done = run_cli("predict", path, photos, "--out", tmp_path / "rows.csv")
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1) and cause in done.stderr
    assert not (tmp_path / "rows.csv").exists()


def test_evaluate_finds_the_runs_split_from_the_model_file_alone(detector, box_data, tmp_path):
    model, data = shutil.copy(detector.model_file, tmp_path / "m.onnx"), shutil.copytree(box_data, tmp_path / "moved")
    done = run_cli("evaluate", model, data, "--json", "--out", tmp_path / "out")
    metrics = json.loads(done.stdout)
    assert done.returncode == 0 and (tmp_path / "out" / "report.html").exists()
    for key in ("split", "images", "map50", "map50_95", "escape_rate", "overkill_rate", "review_rate", "per_class"):
        assert metrics[key] == detector.metrics[key]
    training = blemish.evaluate(model, data, split="train")
    assert (metrics["trained_on"], training.trained_on) == (0, training.images)
    assert "trained on" in " ".join(training.notes)


def test_evaluate_scores_a_new_folder_whole_and_its_rates_match_predict(detector, class_data, tmp_path):
    write_voc(tmp_path, 30, (128, 96), seed=9)
    evaluation = blemish.evaluate(detector, tmp_path)
    verdicts = [result.verdict for result in detector.model.predict_many(tmp_path)]
    defective = [b"<object>" in (tmp_path / "annotations" / f"{n}.xml").read_bytes() for n in range(1, 31)]
    assert (evaluation.split, evaluation.images, evaluation.trained_on) == ("all", 30, 0)
    assert evaluation.figures["escape_rate"] == np.mean(
        [v == "pass" for v, d in zip(verdicts, defective, strict=True) if d]
    )
    assert evaluation.figures["overkill_rate"] == np.mean(
        [v == "fail" for v, d in zip(verdicts, defective, strict=True) if not d]
    )
    swapped = blemish.evaluate(detector, tmp_path, classes="pit=stain")
    assert list(swapped.per_class) == ["stain"] and swapped.figures["map50"] < evaluation.per_class["stain"]["ap50"] / 2
    for data, settings, cause in (
        (tmp_path, {"split": "test"}, "no split"),
        (tmp_path, {"classes": "pit=dent"}, "no class"),
        (class_data, {}, "boxes"),
    ):
        with pytest.raises(BlemishError, match=cause):
            blemish.evaluate(detector, data, **settings)


def python(code, *arguments, **settings):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, **settings
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_using_a_model_needs_no_training_library(detector, box_data, tmp_path):
    code = """
import sys
sys.modules.update(dict.fromkeys(["torch", "onnx", "onnxruntime", "safetensors", "scipy", "timm"]))
import blemish
run, data, out = sys.argv[1:]
rows = list(blemish.load(run).predict_many(data))
print(len(rows), blemish.evaluate(run, data, out=out).split, blemish.audit(data).leaks)
try:
    blemish.train(data, out)
except blemish.BlemishError as error:
    print(error)
"""
    first, second = python(code, detector.folder, box_data, tmp_path).splitlines()
    assert first == "240 test []" and 'pip install ".[train]"' in second


def test_nothing_reports_home(class_data, tmp_path):
    code = """
import os, sys
attempts = []
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        attempts.append(event)
        raise OSError
sys.addaudithook(refuse)
import blemish
list(blemish.train(sys.argv[1], sys.argv[2], epochs=1).model.predict_many(sys.argv[1]))
from openvino_telemetry import Telemetry
print(attempts, Telemetry.opted_out_by_env(), os.environ["ORT_DISABLE_TELEMETRY"])
"""
    assert python(code, class_data, tmp_path / "run", env={"HOME": str(tmp_path)}) == "[] True 1\n"
    assert not (tmp_path / "intel").exists()


@pytest.mark.parametrize("name", ["classifier", "detector"])
def test_the_model_file_example_in_the_docs_matches_predict(name, request, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "model-file.md").read_text("utf-8")
    model = blemish.load(blemish.export(request.getfixturevalue(name), tmp_path / "model.onnx", precision="float"))
    size = model.card.input_size
    images = [
        *(surface(seed, size, seed % 3) for seed in range(9)),
        surface(0, size) // 9,
        np.full((80, 90, 3), 130, np.uint8),
    ]
    paths = [put(tmp_path / f"{number}.png", pixels) for number, pixels in enumerate(images)]
    rows = json_rows(python(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], *paths, cwd=tmp_path))
    results = list(model.predict_many(paths, min_score=model.card.score_threshold))
    assert [row["verdict"] for row in rows] == [result.verdict for result in results]
    assert len({row["verdict"] for row in rows}) == 3
    for row, result in zip(rows, results, strict=True):
        expected = (
            [(d.label, d.score, *d.box) for d in result.detections]
            if name == "detector"
            else [(result.label, result.score)]
        )
        assert len(row["found"]) == len(expected)
        assert all(
            tuple(got) == pytest.approx(wanted, abs=0.01) for got, wanted in zip(row["found"], expected, strict=True)
        )


def test_threads_take_turns_at_their_first_inference(classifier, monkeypatch):
    """Two first uses of OpenVINO's bindings at once can deadlock."""
    run, was_guarded = engine._Request.run, {}

    def watched(request, pixels):
        was_guarded.setdefault(request, engine._first_use.locked())
        return run(request, pixels)

    monkeypatch.setattr(engine._Request, "run", watched)
    model = blemish.load(classifier)
    for _ in range(3):
        list(model.predict_many([surface()] * 50))
    assert 1 <= len(was_guarded) <= usable_cores() and all(was_guarded.values())


@pytest.mark.parametrize("side", [0.03, 0.6])
def test_suppression_of_many_candidates_equals_torchvisions(side):
    rng = np.random.default_rng(0)
    corners = np.tile(rng.uniform(0, 1 - side, (2500, 2)), 2) + np.array((0, 0, side, side))
    scores = rng.uniform(0.01, 1, (2500, 1))
    wanted = torchvision.ops.nms(torch.tensor(corners), torch.tensor(scores[:, 0]), 0.5)[:300]
    assert nms(corners, scores, (100, 100), 0.001, 0.5).scores.tolist() == scores[wanted, 0].tolist()


def test_a_model_file_cannot_read_its_weights_from_another_file(detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = onnx.load(detector.model_file)
    del graph.metadata_props[:]
    onnx.save(graph, "graph.onnx", save_as_external_data=True, location="private.bin")
    put(tmp_path / "m.onnx", with_metadata((tmp_path / "graph.onnx").read_bytes(), detector.model.card, {}))
    with pytest.raises(BlemishError, match="not an ONNX model"):
        blemish.load("m.onnx")
    assert blemish.calibrate(detector, "ok.onnx", part_pattern="location").card.rules.part_pattern == "location"


def test_export_replaces_only_a_model_that_is_no_runs_own(detector, classifier, tmp_path):
    for target in (put(tmp_path / "other.onnx", b"another program's"), classifier.model_file):
        before = target.read_bytes()
        with pytest.raises(BlemishError, match="Choose another"):
            blemish.export(detector, target)
        assert target.read_bytes() == before
    assert [blemish.export("pavement", tmp_path / "m.onnx") for _ in range(2)] == [tmp_path / "m.onnx"] * 2


def test_runs_of_files_give_what_each_file_gives_alone(detector, tmp_path, monkeypatch):
    monkeypatch.setattr("blemish.inference.predictor._STAGE_BYTES", 100_000)
    sizes = [(128, 96), (64, 64), (1024, 768)]
    files = [put(tmp_path / f"{n}.png", surface(n, sizes[n % 11 % 3], 2) if n % 7 else b"junk") for n in range(40)]
    assert list(detector.model.predict_many(files)) == [detector.model.inspect(file, str(file)) for file in files]
