import numpy as np
import pytest
from conftest import put, run_cli, surface

import blemish
from blemish import BlemishError
from blemish.data.synthetic import DEFECTS, surface_with_defects, write_class_folders


@pytest.mark.parametrize("task", ["classify", "detect"])
def test_grad_cams_peak_falls_on_the_planted_defect(task, detector, tmp_path):
    run, size = detector, (128, 96)
    if task == "classify":
        write_class_folders(tmp_path / "data", 60, size)
        run = blemish.train(tmp_path / "data", tmp_path / "run", epochs=4, export=False)
    explainer, rng, hits = blemish.explainer(run), np.random.default_rng(7), []
    for defect in list(DEFECTS) * 10:
        pixels, (shape,) = surface_with_defects(size, [defect], rng)
        y, x = np.unravel_index(explainer.explain(pixels).fused.argmax(), size[::-1])
        hits.append(shape.x0 <= x <= shape.x1 and shape.y0 <= y <= shape.y1)
    assert np.mean(hits) > 0.5


def test_explain_saves_each_scale_and_the_fused_map(detector, tmp_path):
    image, empty = put(tmp_path / "in" / "a.jpg", surface()), put(tmp_path / "in" / "b.jpg", b"")
    assert run_cli("explain", detector.folder, image, empty, "--out", tmp_path / "out").returncode == 1
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"a.jpg", "a.stride-8.jpg", "a.stride-16.jpg"}
    with pytest.raises(BlemishError, match="run folder"):
        blemish.explainer(detector.model_file)
