import shutil

import pytest
from conftest import FORMAT_1, in_use, predict, put, snapshot, surface

import blemish
from blemish import BlemishError
from blemish.core import files
from blemish.core.files import find_images, replacing
from blemish.data.loading import load_dataset
from blemish.report.anchors import anchor_report
from blemish.serve.app import make_app
from blemish.serve.settings import Settings


def test_folders_are_walked_in_natural_order_without_litter(tmp_path):
    wanted = ["2.JPG", "10.png", "a b/裂缝.jpeg"]
    for name in (*wanted, "._2.jpg", "Thumbs.db", "__MACOSX/3.jpg", "notes.txt"):
        put(tmp_path / name, b"")
    (tmp_path / "a b" / "loop").symlink_to(tmp_path)
    assert list(find_images([tmp_path])) == [str(tmp_path / name) for name in wanted]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    target = put(tmp_path / "a.txt", "old")
    with pytest.raises(OSError, match="full"), replacing(target) as partial:
        partial.write_bytes(b"ha")
        raise OSError("full")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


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


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_a_command_replaces_its_own_file_and_no_other(name, small, tmp_path):
    put(tmp_path / "theirs" / name, '{"image": "1.jpg", "note": "a year of work"}')
    before = snapshot(tmp_path)
    with pytest.raises(BlemishError, match="Choose another"):
        WRITERS[name](small["detect"], tmp_path / "theirs")
    assert snapshot(tmp_path) == before
    for _ in range(2):
        WRITERS[name](small["detect"], tmp_path / "own")


@pytest.mark.slow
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


def test_a_windows_path_gives_its_part_on_any_worker_or_server():
    assert files.matched(r"(.+)_\d", r"C:\shots\A_1.png") == "A"


def test_the_recycle_bin_is_skipped_in_either_spelling(tmp_path):
    put(tmp_path / "$Recycle.Bin/1.jpg", b"")
    assert not list(files.find_images([tmp_path]))
