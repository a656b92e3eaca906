"""Helpers and fixtures for all tests. Data sets and trained runs are made once, and no test may change them."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

import blemish
from blemish.core.card import Card
from blemish.data.synthetic import surface_with_defects, write_class_folders, write_voc
from blemish.inference.batch import predict_files

FORMAT_1 = Path(__file__).with_name("format-1")
CARD = Card(task="classify", network="", classes=("good", "dent"), input_size=(64, 64), good_class="good")
RUN_FILES = {
    "model.onnx",
    "weights.safetensors",
    "config.toml",
    "split.csv",
    "history.csv",
    "metrics.json",
    "report.html",
}


def pytest_itemcollected(item):
    """A test that needs a trained run is slow, since it may have to train it."""
    # Some tests take the fixture's name as a parameter.
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    if {"classifier", "detector"} & {*item.fixturenames, *(p for p in parameters if isinstance(p, str))}:
        item.add_marker(pytest.mark.slow)


def run_cli(*arguments, cwd=None):
    command = [sys.executable, "-m", "blemish", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", cwd=cwd, check=False)


def spawn(*arguments, **settings):
    return subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)], stderr=subprocess.PIPE, encoding="utf-8", **settings
    )


@contextmanager
def serving(*arguments):
    with spawn("blemish", "serve", *arguments, "--port", 0) as process:
        try:
            yield re.search(r"http://\S+", process.stderr.readline())[0], process
        finally:
            process.kill()


def wait_for(condition, seconds=60):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.02)
    return value


def csv_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def json_rows(text):
    return [json.loads(line) for line in text.splitlines()]


def snapshot(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in Path(folder).rglob("*")}


def surface(seed=0, size=(96, 64), defects=1):
    return surface_with_defects(size, defects, np.random.default_rng(seed))[0]


def put(path, content, **options):
    """Writes text, bytes or pixels, making the folders on the way."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path, **options)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def voc_xml(*boxes, size=(96, 64), filename="x.jpg"):
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
        "</bndbox></object>"
        for name, x0, y0, x1, y1 in boxes
    )
    sizes = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{filename}</filename>{sizes}{objects}</annotation>"


def predict(*paths, **settings):
    return predict_files(blemish.load(FORMAT_1 / "run"), list(map(str, paths)), lambda _: None, **settings)


def in_use(monkeypatch, operation, times):
    """Fails as Windows does while another program has the file open."""
    real, refusals = getattr(os, operation), iter(range(times))

    def refusing(path, *others, **options):
        if next(refusals, None) is not None:
            raise PermissionError(13, "Access is denied", str(path))
        return real(path, *others, **options)

    monkeypatch.setattr(os, operation, refusing)
    monkeypatch.setattr("time.sleep", lambda _: None)


def saved(pages, file_format, **options):
    out, (first, *others) = io.BytesIO(), map(Image.fromarray, pages)
    first.save(out, file_format, save_all=True, append_images=others, **options)
    return out.getvalue()


def python(code, *arguments, **settings):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, **settings
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def road_set(folder, count, names=("D00", "D10", "D20", "Repair", "D40")):
    for number in range(count):
        put(folder / f"{number}.jpg", surface(number, (96, 96)))
        put(folder / f"{number}.xml", voc_xml((names[number % len(names)], 10, 10, 60, 50), size=(96, 96)))
    return folder


def small_plan(data, **settings):
    """The plan for training on a folder at 64x64, and its data."""
    from blemish.training.config import make_config  # here, so that other tests need not load PyTorch
    from blemish.training.hardware import choose_hardware
    from blemish.training.pipeline import make_plan

    return make_plan(make_config({"data": str(data), "size": (64, 64), **settings}), choose_hardware("cpu"))


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Fills a folder of the given name once for all of xdist's workers, and returns it."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def made(name, fill):
        folder, done = root / name, root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                fill(folder)
                done.touch()
        return folder

    return made


@pytest.fixture(scope="session")
def small(made_once):
    """For each task, a data set that is only just large enough to train on."""
    return {
        "classify": made_once("small-classes", lambda folder: write_class_folders(folder, 5, (64, 64))),
        "detect": made_once("small-boxes", lambda folder: write_voc(folder, 24, (64, 64))),
    }


@pytest.fixture(scope="session")
def class_data(made_once):
    return made_once("classes", lambda folder: write_class_folders(folder, 60, (64, 64)))


@pytest.fixture(scope="session")
def box_data(made_once):
    return made_once("boxes", lambda folder: write_voc(folder, 240, (128, 96)))


@pytest.fixture(scope="session")
def classifier(class_data, made_once):
    return blemish.Run(made_once("classifier", lambda folder: blemish.train(class_data, folder, epochs=6)))


@pytest.fixture(scope="session")
def detector(box_data, made_once):
    return blemish.Run(made_once("detector", lambda folder: blemish.train(box_data, folder, epochs=5)))


@pytest.fixture
def photos(tmp_path):
    for number, name in enumerate(("2.jpg", "10.JPG", '=sum,"a"\n.jpg', "sub/2.png")):
        put(tmp_path / "photos" / name, surface(number, (128, 96), 2))
    put(tmp_path / "photos" / "3.jpg", (tmp_path / "photos" / "2.jpg").read_bytes()[:900])
    return tmp_path / "photos"


@pytest.fixture(scope="session")
def examples(detector):
    """An image that the detector passes, and one that it fails."""
    images = [surface(seed, (128, 96), seed % 2) for seed in range(20)]
    return [next(i for i in images if detector.model.predict(i).verdict == verdict) for verdict in ("pass", "fail")]
