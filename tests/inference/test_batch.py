import csv
import io
import signal
import sys
from pathlib import Path

import pytest
from conftest import FORMAT_1, csv_rows, json_rows, predict, put, run_cli, snapshot, spawn, surface, wait_for
from dark_spots import write_model
from plant import plates
from roads import write_video

import blemish
from blemish import BlemishError
from blemish.inference.batch import predict_files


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


@pytest.mark.slow
def test_wildcards_that_the_shell_left_are_expanded_in_natural_order(tmp_path):
    for name in ("10.png", "2.png", "3.jpg"):
        put(tmp_path / "line [a]" / name, surface())
    done = run_cli("predict", FORMAT_1 / "run", "line [a]/*.png", "*.bmp", cwd=tmp_path)
    assert [Path(row["image"]).name for row in json_rows(done.stdout)] == ["2.png", "10.png", "*.bmp"]


def test_a_resumed_job_knows_its_folder_as_tab_completion_spells_it(small, tmp_path, monkeypatch):
    monkeypatch.chdir(small["detect"])
    for spelling in ("images", "./images/"):
        assert predict(spelling, out=tmp_path / "rows.csv", resume=True).verdicts.total() == 24


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_resumed_job_inspects_changed_images_and_refuses_another_model(suffix, detector, examples, tmp_path):
    out, folder = tmp_path / f"rows.{suffix}", tmp_path / "in"

    def resumed(model=detector.model):
        inspected = []
        predict_files(model, [str(folder)], inspected.append, out=out, resume=True)
        rows = csv_rows(out) if suffix == "csv" else json_rows(out.read_text("utf-8"))
        return len(inspected), {row["image"][-5]: row["verdict"] for row in rows}, len(rows)

    for name, content in {"a.bmp": examples[0], "b.bmp": examples[0], "c.bmp": b""}.items():
        put(folder / name, content)
    assert resumed() == (3, {"a": "pass", "b": "pass", "c": "review"}, 3)
    put(folder / "a.bmp", examples[1]), put(folder / "c.bmp", examples[0])
    assert resumed() == (2, {"a": "fail", "b": "pass", "c": "pass"}, 3)
    before = out.read_bytes()
    for other in (blemish.calibrate(detector, tmp_path / "m.onnx", max_escape=0.3), blemish.load(detector, tile=64)):
        with pytest.raises(BlemishError, match="another model"):
            resumed(other)
    assert resumed()[0] == 0 and out.read_bytes() == before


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


def test_a_video_gives_a_row_and_a_picture_for_each_frame_and_resumes(tmp_path):
    model, out, rows = write_model(tmp_path / "model.onnx", familiar=None), tmp_path / "rows.jsonl", []
    video, junk = write_video(tmp_path / "v.avi", plates(5, bad=[3]), "MJPG"), put(tmp_path / "junk.mp4", b"junk")

    def run(**settings):
        rows.clear()
        return predict_files(model, [str(video), str(junk)], rows.append, out=out, resume=True, **settings)

    assert run(draw=tmp_path / "drawn").errors == 1
    assert [row.image for row in rows] == [*(f"{video}#{n}" for n in range(5)), str(junk)]
    assert [row.verdict for row in rows] == ["pass", "pass", "pass", "fail", "pass", "review"]
    assert sorted(path.name for path in (tmp_path / "drawn").iterdir()) == [f"v-00000{n}.jpg" for n in range(5)]
    assert run().verdicts["fail"] == 1 and rows == []
    write_video(video, plates(4), "MJPG")
    assert run().verdicts["fail"] == 0 and len(rows) == 4
