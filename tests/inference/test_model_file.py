import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import json_rows, put, python, run_cli, surface

import blemish
from blemish import BlemishError
from blemish.inference.model_file import SHIPPED_WEIGHTS, with_metadata

ROAD_CLASSES = ("longitudinal", "transverse", "alligator", "repair", "pothole")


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


def test_a_model_file_cannot_read_its_weights_from_another_file(detector, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = onnx.load(detector.model_file)
    del graph.metadata_props[:]
    onnx.save(graph, "graph.onnx", save_as_external_data=True, location="private.bin")
    put(tmp_path / "m.onnx", with_metadata((tmp_path / "graph.onnx").read_bytes(), detector.model.card, {}))
    with pytest.raises(BlemishError, match="not an ONNX model"):
        blemish.load("m.onnx")
    assert blemish.calibrate(detector, "ok.onnx", part_pattern="location").card.rules.part_pattern == "location"


@pytest.mark.slow
def test_the_road_model_works_by_name_even_beside_a_folder_of_that_name(tmp_path):
    put(tmp_path / "pavement" / "a.jpg", surface(0, (512, 512)))
    (row,) = json_rows(run_cli("predict", "pavement", "pavement", cwd=tmp_path).stdout)
    assert (row["width"], row["error"], blemish.load("pavement").card.classes) == (512, None, ROAD_CLASSES)
    assert json.loads(run_cli("models", "pavement", "--json").stdout)["input_size"] == list(
        blemish.load("pavement").card.input_size
    )
    assert sum(path.stat().st_size for path in SHIPPED_WEIGHTS.rglob("*")) < 20e6
