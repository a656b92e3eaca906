import json
import shutil

import cv2
import numpy as np
import pytest
from conftest import put, run_cli, snapshot, surface, voc_xml

import blemish


def disguised(pixels, rng):
    turned = np.rot90(pixels if rng.random() < 0.5 else pixels[:, ::-1], rng.integers(4))
    scale = rng.uniform(0.6, 1.4)
    resized = cv2.resize(np.ascontiguousarray(turned), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return (255 * (resized / 255) ** rng.uniform(0.8, 1.25) * rng.uniform(0.7, 1.2)).clip(0, 255).astype(np.uint8)


def in_a_fixture(pixels):
    """Every image gets the same bold frame, clamps and lighting."""
    framed = pixels.copy()
    framed[:14], framed[-14:], framed[:, :20], framed[:, -20:] = 10, 10, 10, 10
    for x in range(24, 140, 28):
        cv2.circle(framed, (x, 20), 9, (240, 240, 240), -1)
    cv2.circle(framed, (80, 64), 44, (30, 30, 30), 3)
    return framed


@pytest.mark.parametrize(("scene", "least"), [(lambda pixels: pixels, 39), (in_a_fixture, 32)])
def test_disguised_copies_are_found_and_plain_look_alikes_are_not(tmp_path, scene, least):
    rng = np.random.default_rng(0)
    for number in range(150):
        pixels = scene(surface(number, (160, 128), defects=number % 2))
        put(tmp_path / "a" / f"{number}.jpg", pixels, quality=90)
        if number < 40:
            put(tmp_path / "b" / f"{number}.jpg", disguised(pixels, rng), quality=int(rng.integers(65, 95)))
    duplicates = blemish.audit(tmp_path).duplicates
    planted = [[f"a/{number}.jpg", f"b/{number}.jpg"] for number in range(40)]
    assert all(group in planted for group in duplicates)
    assert len(duplicates) >= least


def test_shots_with_another_crop_are_grouped(tmp_path):
    rng = np.random.default_rng(0)
    for part in range(20):
        for shot in range(4):
            left, top, right, bottom = rng.integers(0, 7, 4)
            pixels = surface(part, (200, 200), 0)[top : 200 - bottom, left : 200 - right] * (0.6 + 0.2 * shot)
            put(tmp_path / "a" / f"{part}-{shot}.jpg", pixels.clip(0, 255).astype(np.uint8))
    assert blemish.audit(tmp_path).duplicates == [[f"a/{part}-{shot}.jpg" for shot in range(4)] for part in range(20)]


def test_two_images_blank_frames_and_many_identical_files(tmp_path):
    put(tmp_path / "two" / "a" / "1.png", surface())
    put(tmp_path / "two" / "b" / "1.png", surface()[::-1])
    assert blemish.audit(tmp_path / "two").duplicates == [["a/1.png", "b/1.png"]]
    for number in range(50):
        put(tmp_path / "many" / "same" / f"{number}.png", surface())
        put(tmp_path / "many" / "blank" / f"{number}.png", np.full((32, 32), number, np.uint8))
    assert blemish.audit(tmp_path / "many").duplicates == [[f"same/{number}.png" for number in range(50)]]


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


def test_a_model_ranks_planted_wrong_classes_first(classifier, class_data, tmp_path):
    data = shutil.copytree(class_data, tmp_path / "data")
    planted = {f"good/moved-{number}.jpg" for number in (1, 2, 3)}
    for number in (1, 2, 3):
        (data / "crack" / f"{number}.jpg").rename(data / "good" / f"moved-{number}.jpg")
    suspects = blemish.audit(data, model=classifier, out=tmp_path / "out").suspects
    assert planted <= {suspect.file for suspect in suspects[:5]}


def test_a_model_ranks_erased_boxes_first(detector, box_data, tmp_path):
    data = shutil.copytree(box_data, tmp_path / "data")
    erased = {f"images/{number}.jpg" for number in range(1, 13)}
    for number in range(1, 13):
        put(data / "annotations" / f"{number}.xml", voc_xml(size=(128, 96)))
    suspects = blemish.audit(data, model=detector, out=tmp_path / "out").suspects
    assert all(suspect.file in erased and suspect.kind == "missing-label" for suspect in suspects[:5])
