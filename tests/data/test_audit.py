import json

import cv2
import numpy as np
import pytest
from conftest import (
    put,
    run_cli,
    snapshot,
    surface,
    voc_xml,
)


@pytest.fixture
def flawed(tmp_path):
    folder, box = tmp_path / "<b>set", ("crack", 10, 10, 60, 60)

    def add(name, pixels, *boxes):
        put(folder / f"{name}.jpg", pixels, quality=90)
        put(folder / f"{name}.xml", voc_xml(*boxes, size=pixels.shape[1::-1]))

    for number in range(24):
        add(f"{'train' if number < 20 else 'test'}/{number}", surface(number, (192, 192)), box)
    add("test/leak", surface(0, (192, 192))[:, ::-1], ("&lt;script&gt;", 10, 10, 12, 12))
    add("train/dark", surface(30, (192, 192)) // 8, box)
    add("train/bright", np.maximum(surface(31, (192, 192)), 248), box)
    add("train/blurred", cv2.GaussianBlur(surface(32, (192, 192)), (0, 0), 3), box)
    add("train/cut", surface(33, (192, 192)), box)
    put(folder / "train/cut.jpg", (folder / "train/cut.jpg").read_bytes()[:2000])
    add("train/broken", surface(34, (192, 192)), ("crack", "x", 1, 2, 3))
    return folder


@pytest.mark.slow
def test_an_audit_names_each_fault_with_its_file_and_remedy(flawed, tmp_path):
    before = snapshot(flawed)
    done = run_cli("audit", flawed, "--json", "--out", tmp_path / "out")
    audit = json.loads(done.stdout)
    assert (done.returncode, snapshot(flawed)) == (1, before)
    assert (audit["task"], audit["format"], audit["classes"]) == ("detect", "voc", {"<script>": 1, "crack": 27})
    assert (audit["duplicates"], audit["leaks"]) == ([["test/leak.jpg", "train/0.jpg"]],) * 2
    assert {(problem["kind"], problem["file"]) for problem in audit["problems"]} == {
        ("broken-label", "train/broken.xml"),
        ("unreadable-image", "train/cut.jpg"),
        *((kind, "test/leak.jpg") for kind in ("leak", "duplicate", "conflicting-labels", "tiny-box")),
        *((kind, f"train/{kind}.jpg") for kind in ("dark", "bright", "blurred")),
        ("rare-class", ""),
        ("missing-class", ""),
    }
    assert all(problem["remedy"] for problem in audit["problems"])
    page = (tmp_path / "out" / "audit.html").read_text("utf-8")
    assert "data:image/jpeg" in page and "<script>" not in page and "<b>set" not in page
    assert "train/broken.xml: <xmin> is 'x'" in run_cli("audit", flawed).stdout
