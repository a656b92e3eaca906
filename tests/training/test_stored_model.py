import json
import shutil

import pytest
from conftest import (
    FORMAT_1,
    surface,
)

import blemish


@pytest.mark.slow
def test_a_run_of_format_1_opens_whole(tmp_path):
    run, expected = (
        blemish.Run(shutil.copytree(FORMAT_1 / "run", tmp_path / "run")),
        json.loads((FORMAT_1 / "expected.json").read_bytes()),
    )
    for model in (run.model, blemish.load(blemish.export(run, tmp_path / "again.onnx", precision="float"))):
        result = model.predict(FORMAT_1 / "part.png")
        assert (result.verdict, result.label, result.part) == (expected["verdict"], expected["label"], expected["part"])
        assert result.detections[0].box == pytest.approx(expected["detections"][0]["box"], abs=0.1)
        assert model.predict(surface() // 9).reason.startswith("unfamiliar")
    assert (run.config.model, len(run.history), run.metrics["task"]) == ("yolo-cbam-s", 30, "detect")
