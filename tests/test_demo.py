import json

import pytest
from conftest import python


@pytest.mark.slow
def test_the_demo_trains_and_uses_both_models(tmp_path):
    with_fewer_images = """
from blemish import cli, demo
for task, (generate, labelled, *others) in demo._DEMOS.items():
    demo._DEMOS[task] = (generate, labelled // 15, *others)
cli.main()
"""
    printed = python(with_fewer_images, "demo", "--minutes", 0.02, cwd=tmp_path)
    for task in ("classify", "detect"):
        folder = tmp_path / "blemish-demo" / task
        assert str(folder / "run" / "report.html") in printed
        assert json.loads((folder / "run" / "metrics.json").read_bytes())["task"] == task
        assert (
            len(list((folder / "drawn").rglob("*.jpg")))
            == len((folder / "predictions.csv").read_bytes().splitlines()) - 1
        )
