import csv
import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import blemish
from blemish.data.synthetic import surface_with_defects, write_class_folders, write_voc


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


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    folders = {task: tmp_path_factory.mktemp(task) for task in ("classify", "detect")}
    write_class_folders(folders["classify"], 5, (64, 64))
    write_voc(folders["detect"], 24, (64, 64))
    return folders


@pytest.fixture(scope="session")
def class_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    write_class_folders(folder, 60, (64, 64))
    return folder


@pytest.fixture(scope="session")
def box_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes")
    write_voc(folder, 240, (128, 96))
    return folder


@pytest.fixture(scope="session")
def classifier(class_data, tmp_path_factory):
    return blemish.train(class_data, tmp_path_factory.mktemp("classifier"), epochs=8)


@pytest.fixture(scope="session")
def detector(box_data, tmp_path_factory):
    return blemish.train(box_data, tmp_path_factory.mktemp("detector"), epochs=8)
