import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import blemish
from blemish.data.synthetic import surface_with_defects, write_class_folders, write_voc


def run_cli(*arguments, cwd=None):
    command = [sys.executable, "-m", "blemish", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", cwd=cwd, check=False)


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
    return blemish.train(class_data, tmp_path_factory.mktemp("classifier"), epochs=14)


@pytest.fixture(scope="session")
def detector(box_data, tmp_path_factory):
    return blemish.train(box_data, tmp_path_factory.mktemp("detector"), epochs=14)
