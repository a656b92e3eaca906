"""Kills, full disks, files that are in the way or in use, and files that earlier releases wrote."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import json_rows, put, run_cli, snapshot, spawn, surface, wait_for
from fastapi.testclient import TestClient

import blemish
from blemish import BlemishError
from blemish.core import files
from blemish.data.loading import load_dataset
from blemish.inference.batch import predict_files
from blemish.report.anchors import anchor_report
from blemish.serve.app import make_app
from blemish.serve.log import LOG_FILE, Log, Review
from blemish.serve.settings import Settings

FORMAT_1 = Path(__file__).parents[1] / "format-1"


def with_files_limited_to(size, *arguments):
    """A write past the limit fails as it does on a full disk."""
    resource = pytest.importorskip("resource")
    command = [sys.executable, "-B", "-m", "blemish", *map(str, arguments)]
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))  # noqa: E731
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_predict_loses_and_doubles_no_row_when_stopped(stop, detector, box_data, tmp_path):
    out, arguments = tmp_path / "rows.jsonl", ["predict", detector.folder, *[box_data] * 12, "--resume", "--out"]
    # A shell starts its background jobs deaf to Ctrl-C.
    with spawn("blemish", *arguments, out, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        wait_for(lambda: out.exists() and out.stat().st_size > 5000)
        process.send_signal(signal.Signals[stop])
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
        assert client.get("/summary").json()["waiting"] == len(client.get("/queue").json())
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


def predict(*paths, **settings):
    return predict_files(blemish.load(FORMAT_1 / "run"), list(map(str, paths)), lambda _: None, **settings)


WRITERS = {
    "parts.csv": lambda data, out: predict(data, out=out / "rows.csv", parts=out / "parts.csv", resume=True),
    "rows.jsonl": lambda data, out: predict(data, out=out / "rows.jsonl", resume=True),
    "1.jpg": lambda data, out: predict(data / "images/1.jpg", draw=out),
    "report.html": lambda data, out: blemish.evaluate(FORMAT_1 / "run", data, out=out),
    "metrics.json": lambda data, out: blemish.evaluate(FORMAT_1 / "run", data, out=out),
    "audit.html": lambda data, out: blemish.audit(data, out=out),
    "audit.json": lambda data, out: blemish.audit(data, out=out),
    "m.onnx": lambda _, out: blemish.calibrate(FORMAT_1 / "run", out / "m.onnx"),
    "frames.jsonl": lambda data, out: blemish.survey(FORMAT_1 / "run", data / "images", out, resume=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_command_replaces_its_own_file_and_no_other(name, small, tmp_path):
    put(tmp_path / "theirs" / name, '{"image": "1.jpg", "note": "a year of work"}')
    before = snapshot(tmp_path)
    with pytest.raises(BlemishError, match="Choose another"):
        WRITERS[name](small["detect"], tmp_path / "theirs")
    assert snapshot(tmp_path) == before
    for _ in range(2):
        WRITERS[name](small["detect"], tmp_path / "own")


def test_no_output_takes_the_place_of_another_or_joins_the_input(small, tmp_path):
    run, data = shutil.copytree(FORMAT_1 / "run", tmp_path / "run"), shutil.copytree(small["detect"], tmp_path / "data")
    model = blemish.calibrate(run, tmp_path / "copy.onnx")
    blemish.survey(model, data / "images", tmp_path / "survey")
    put(tmp_path / "pictures/photo.png", surface())
    before = snapshot(tmp_path)
    for refused in (
        lambda: predict(data, out=tmp_path / "a.csv", parts=tmp_path / "run/../a.csv"),
        lambda: blemish.calibrate(model.path, run / "model.onnx"),
        lambda: blemish.evaluate(model, data, out=tmp_path / "survey"),
        lambda: anchor_report(data, None, 64, None, 0, tmp_path / "pictures/photo.png"),
        lambda: anchor_report(data, None, 64, None, 0, data / "plots"),
        lambda: make_app(model, Settings(tmp_path, watch=tmp_path / "pictures")),
    ):
        with pytest.raises(BlemishError, match="Choose"):
            refused()
    assert snapshot(tmp_path) == before


def in_use(monkeypatch, operation, times):
    """Fails as Windows does while another program has the file open."""
    real, refusals = getattr(os, operation), iter(range(times))

    def refusing(path, *others, **options):
        if next(refusals, None) is not None:
            raise PermissionError(13, "Access is denied", str(path))
        return real(path, *others, **options)

    monkeypatch.setattr(os, operation, refusing)
    monkeypatch.setattr("time.sleep", lambda _: None)


def test_a_virus_scanner_is_waited_for_and_a_spreadsheet_is_not(tmp_path, monkeypatch):
    target = put(tmp_path / "a.csv", "old")
    in_use(monkeypatch, "replace", 3)
    files.write_file(target, "new")
    in_use(monkeypatch, "rename", 3)
    with files.building(tmp_path / "set") as folder:
        put(folder / "b.csv", "whole")
    in_use(monkeypatch, "replace", 999)
    with pytest.raises(PermissionError):
        files.write_file(target, "newer")
    assert snapshot(tmp_path) == {target: b"new", tmp_path / "set": None, tmp_path / "set/b.csv": b"whole"}


def test_the_current_folder_is_filled_and_not_replaced(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blemish.convert(small["detect"], "coco", ".")
    assert len(load_dataset(".").samples) == 24


def test_a_picture_in_use_costs_no_verdict_and_is_removed_later(tmp_path, monkeypatch):
    content = (FORMAT_1 / "part.png").read_bytes()
    app = make_app(blemish.load(FORMAT_1 / "run"), Settings(tmp_path, keep_mb=1.5 * len(content) / 2**20))
    with TestClient(app, base_url="http://localhost") as client:
        in_use(monkeypatch, "unlink", 1)
        for number in (1, 2, 3):
            assert client.post("/predict", content=content).status_code == 200
            app.state.inspector.log.save_review(number, Review(boxes=[]), False)
    assert len(list(tmp_path.rglob("*.jpg"))) == 1


def test_wildcards_that_the_shell_left_are_expanded_in_natural_order(tmp_path):
    for name in ("10.png", "2.png", "3.jpg"):
        put(tmp_path / "line [a]" / name, surface())
    done = run_cli("predict", FORMAT_1 / "run", "line [a]/*.png", "*.bmp", cwd=tmp_path)
    assert [Path(row["image"]).name for row in json_rows(done.stdout)] == ["2.png", "10.png", "*.bmp"]


def test_a_resumed_job_knows_its_folder_as_tab_completion_spells_it(small, tmp_path, monkeypatch):
    monkeypatch.chdir(small["detect"])
    for spelling in ("images", "./images/"):
        assert predict(spelling, out=tmp_path / "rows.csv", resume=True).verdicts.total() == 24


def test_a_windows_path_gives_its_part_on_any_worker_or_server():
    assert files.matched(r"(.+)_\d", r"C:\shots\A_1.png") == "A"


def test_the_recycle_bin_is_skipped_in_either_spelling(tmp_path):
    put(tmp_path / "$Recycle.Bin/1.jpg", b"")
    assert not list(files.find_images([tmp_path]))
