import json

import cv2
import numpy as np
import pytest
from conftest import (
    csv_rows,
    put,
    run_cli,
    snapshot,
    surface,
    voc_xml,
)

import blemish
from blemish.report.audit_answer import audit_answer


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
    printed = run_cli("audit", flawed).stdout
    assert "train/broken.xml: <xmin> is 'x'" in printed and "Fix this data" in printed
    assert "Nothing is needed" not in printed + page


def test_a_leak_names_the_file_in_the_other_split_however_large_its_group(tmp_path):
    names = [*(f"test/dent/{n}.png" for n in range(8)), "train/dent/hidden.png"]
    for name in names:
        put(tmp_path / "data" / name, surface())
    for name in ("train/good/=a.png", "train/good/b.png"):
        put(tmp_path / "data" / name, surface(1))
    audit = blemish.audit(tmp_path / "data", out=tmp_path / "out")
    assert audit.problems[0].kind == "leak" and "train/dent/hidden.png (train)" in audit.problems[0].message
    rows = csv_rows(tmp_path / "out/audit.csv")
    assert [row["file"] for row in rows if row["kind"] == "leak"] == names
    harmless = {row["file"] for row in rows if row["remedy"].startswith("Nothing is needed")}
    assert harmless == {"train/good/=a.png", "train/good/b.png"}
    assert "Nothing is needed" not in (tmp_path / "out/audit.html").read_text("utf-8")
    assert audit_answer(audit).decision == "fix"
    blemish.audit(tmp_path / "data", out=tmp_path / "data/audit")
    assert blemish.audit(tmp_path / "data").problems == audit.problems


def test_no_advice_is_to_remove_a_label(tmp_path):
    box = ("crack", 10, 10, 60, 50)
    for number, boxes in enumerate(
        ([box], [("crack", 5, 5, 5, 9)], [("crack", "x", 1, 2, 3)], [box, ("crack", 1, 1, 9, 9)])
    ):
        put(tmp_path / f"{number}.jpg", surface(number % 3))
        put(tmp_path / f"{number}.xml", voc_xml(*boxes))
    put(tmp_path / "renamed.xml", voc_xml(box))
    kinds = set()
    for _ in range(2):
        problems = blemish.audit(tmp_path).problems
        kinds |= {problem.kind for problem in problems}
        assert not [problem for problem in problems if "remove" in problem.remedy.lower()]
        put(tmp_path / "other-name.jpg", surface(7))
    assert {"empty-box", "broken-label", "missing-image", "unused-label", "conflicting-labels"} <= kinds
