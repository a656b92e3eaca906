"""Kills, full disks, and files that earlier releases wrote."""

import json
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import put, run_cli, spawn, surface, wait_for
from fastapi.testclient import TestClient

import blemish
from blemish import BlemishError
from blemish.data.loading import load_dataset
from blemish.serve.log import LOG_FILE, Log
from blemish.serve.server import Settings, make_app

FORMAT_1 = Path(__file__).with_name("format-1")


def with_files_limited_to(size, *arguments):
    """A write past the limit fails as it does on a full disk."""
    command = [sys.executable, "-B", "-m", "blemish", *map(str, arguments)]
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))  # noqa: E731
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_predict_loses_and_doubles_no_row_when_stopped(stop, detector, box_data, tmp_path):
    out, arguments = tmp_path / "rows.jsonl", ["predict", detector.folder, *[box_data] * 12, "--resume", "--out"]
    with spawn("blemish", *arguments, out) as process:
        wait_for(lambda: out.exists() and out.stat().st_size > 5000)
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode and run_cli(*arguments, out).returncode == 0
    rows = out.read_bytes().splitlines()
    assert rows == rows[:240] * 12


@pytest.mark.parametrize("command", ["predict", "survey"])
def test_a_full_disk_is_told_and_the_job_goes_on_afterwards(command, detector, box_data, tmp_path):
    def arguments(name):
        return [command, detector.folder, box_data / "images", "--resume", "--out", tmp_path / f"{name}.csv"]

    done = with_files_limited_to(9000, *arguments("broken"))
    assert done.returncode == 2 and "free space" in done.stderr and "Traceback" not in done.stderr
    assert [run_cli(*arguments(name)).returncode for name in ("broken", "whole")] == [0, 0]
    broken, whole = (
        tmp_path / f"{name}.csv" / ("distress.csv" if command == "survey" else "") for name in ("broken", "whole")
    )
    assert broken.read_bytes() == whole.read_bytes()


def test_training_goes_on_after_a_full_disk_and_after_a_stop_between_its_first_files(small, tmp_path):
    arguments = ["train", small["classify"], "--out", tmp_path, "--epochs", 1, "--no-export"]
    done = with_files_limited_to(100_000, *arguments)
    assert done.returncode == 2 and "free space" in done.stderr and not list(tmp_path.glob("*.safetensors"))
    for name in ("config.toml", "history.csv"):
        (tmp_path / name).unlink()
    put(tmp_path / ".weights.12-34.partial.safetensors", "half")
    blemish.train(small["classify"], tmp_path, epochs=1, export=False, resume=True)
    assert {path.name for path in tmp_path.iterdir()} == {
        "config.toml",
        "history.csv",
        "split.csv",
        "weights.safetensors",
    }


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
    assert (run.recipe.model, len(run.history), run.metrics["task"]) == ("yolo-cbam-s", 30, "detect")


def test_a_log_of_format_1_opens_whole_and_grows(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "log", tmp_path / "log")
    with TestClient(make_app(blemish.load(FORMAT_1 / "run"), Settings(folder)), base_url="http://localhost") as client:
        assert client.post("/predict", content=(FORMAT_1 / "part.png").read_bytes()).json()["id"] == 4
        assert [(i["picture_state"], i["corrected"]) for i in client.get("/inspections").json()[1:]] == [
            ("unreadable", False),
            ("kept", False),
            ("kept", True),
        ]
        assert client.get("/inspections/1/picture").status_code == 200
    blemish.corrections(folder, tmp_path / "data")
    assert [sample.labels for sample in load_dataset(tmp_path / "data").samples] == [["dent"]]


def test_a_newer_damaged_or_foreign_log_is_refused_and_left_alone(tmp_path):
    content = (FORMAT_1 / "log" / LOG_FILE).read_bytes()
    cases = {
        "format version 9": content[:63] + b"\x09" + content[64:],
        "not an inspection log": content[:68] + b"ELSE" + content[72:],
        "cannot be opened": b"junk" * 99,
    }
    for cause, changed in cases.items():
        path = put(tmp_path / cause / LOG_FILE, changed)
        with pytest.raises(BlemishError, match=cause):
            Log(path.parent)
        assert path.read_bytes() == changed
