import json

import pytest
from conftest import run_cli


@pytest.mark.slow
def test_the_anchors_command(box_data, tmp_path):
    report = json.loads(run_cli("anchors", box_data, "--json", cwd=tmp_path).stdout)
    assert list(report["methods"]) == ["kmeans", "kmeans++"] and len(report["anchors"]) == 9
    assert 0.7 < report["mean_best_iou"] < 1 and (tmp_path / report["plot"]).exists()
