import json

import pytest
from conftest import run_cli


@pytest.mark.slow
def test_the_demo_trains_and_uses_both_models(tmp_path):
    done = run_cli("demo", "--minutes", 0.02, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for task in ("classify", "detect"):
        folder = tmp_path / "blemish-demo" / task
        assert str(folder / "run" / "report.html") in done.stdout
        assert json.loads((folder / "run" / "metrics.json").read_bytes())["task"] == task
        assert (
            len(list((folder / "drawn").rglob("*.jpg")))
            == len((folder / "predictions.csv").read_bytes().splitlines()) - 1
        )
