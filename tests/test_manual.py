"""The manual's links lead somewhere, and its ONNX Runtime example is as cautious as Blemish."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import json_rows, put, surface

import blemish

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_anchor_resolves(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


@pytest.mark.slow
def test_the_onnx_runtime_example_holds_back_blank_areas(detector, tmp_path):
    model = blemish.load(blemish.export(detector, tmp_path / "model.onnx", precision="float"))
    width, height = model.card.input_size
    paths = []
    for seed in range(9):
        pixels = surface(seed, (width, height), 0)
        pixels[: height // 3, : width // 3] = (0, 255, pixels.mean())[seed % 3]
        paths.append(put(tmp_path / f"{seed}.png", pixels))
    results = list(model.predict_many(paths))
    assert any("in the area" in result.reason for result in results)
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "model-file.md").read_text("utf-8"), re.DOTALL)[1]
    code = "import os; os.environ['ORT_DISABLE_TELEMETRY'] = '1'\n" + example
    rows = json_rows(subprocess.check_output([sys.executable, "-c", code, *paths], cwd=tmp_path, text=True))
    assert [row["verdict"] for row in rows] == [result.verdict for result in results]
