import cv2
import numpy as np
import pytest
from conftest import FORMAT_1, put, run_cli, snapshot, surface

import blemish
from blemish import BlemishError
from blemish.data.dataset import content_digest
from blemish.data.synthetic import surface_with_defects, write_voc
from blemish.inference.model_file import with_metadata


def test_thresholds_are_set_again_without_training(detector, tmp_path):
    before = snapshot(detector.folder)
    write_voc(tmp_path / "new", 40, (128, 96), seed=4)
    for path in sorted((tmp_path / "new/images").iterdir())[::4]:  # labelled defects that no model can see
        put(path, surface(int(path.stem), (128, 96), 0))
    strict, loose = (
        blemish.calibrate(detector, tmp_path / f"{r}.onnx", tmp_path / "new", max_escape=r) for r in (0.05, 0.6)
    )
    assert strict.card.thresholds.pass_below < loose.card.thresholds.pass_below
    escapes = [blemish.evaluate(model, tmp_path / "new").figures["escape_rate"] for model in (strict, loose)]
    assert escapes[0] <= 0.05 < escapes[1] <= 0.6
    done = run_cli("calibrate", loose.path, "--max-escape", 0.05, "--out", tmp_path / "again.onnx")
    assert done.returncode == 0 and blemish.load(tmp_path / "again.onnx").card.thresholds == strict.card.thresholds
    for out, settings, cause in (
        (detector.model_file, {}, "another --out"),
        (tmp_path / "m.onnx", {"max_escape": 5}, "0.05"),
        (tmp_path / "m.onnx", {"min_size": {"dent": 3}}, "no class"),
        (tmp_path / "m.onnx", {"region": [9, 9, 1, 1]}, "empty"),
    ):
        with pytest.raises(BlemishError, match=cause):
            blemish.calibrate(detector, out, **settings)
    assert snapshot(detector.folder) == before


def test_thresholds_rest_on_no_copy_of_a_training_image(tmp_path):
    model, data = blemish.load(FORMAT_1 / "run"), tmp_path / "data"
    write_voc(data, 12, (128, 96), seed=4)
    trained = {}
    for path in sorted((data / "images").iterdir())[:4]:
        trained[content_digest(path.read_bytes())] = "train"
        put(path.with_stem(f"copy{path.stem}"), cv2.imread(str(path))[..., ::-1], quality=85)
    put(tmp_path / "m.onnx", with_metadata(model.content[: model.card.graph_bytes], model.card, trained))
    evidence = blemish.calibrate(tmp_path / "m.onnx", tmp_path / "new.onnx", data).card.thresholds.evidence
    assert len(evidence.good) + len(evidence.defective) == 8


def test_the_factorys_rules_are_kept_in_the_model_file(detector, tmp_path):
    pixels, (shape,) = surface_with_defects((128, 96), ["stain"], np.random.default_rng(0))
    side, outside = max(shape.x1 - shape.x0, shape.y1 - shape.y0), [0, 0, 128, 4] if shape.y0 > 15 else [0, 92, 128, 96]
    rules = [
        {},
        {"region": outside},
        {"region": [0, 0, 128, 96]},
        {"min_size": {"Stain": 2 * side}},
        {"min_size": {"stain": side / 2, "pit": 99}},
    ]
    verdicts = [blemish.calibrate(detector, tmp_path / "m.onnx", **rule).predict(pixels).verdict for rule in rules]
    assert verdicts == ["fail", "pass", "fail", "pass", "fail"]
    write_voc(tmp_path / "data", 20, (128, 96), seed=4)
    lenient = blemish.calibrate(detector, tmp_path / "m.onnx", min_size={"stain": 500})
    assert blemish.evaluate(lenient, tmp_path / "data").per_class["stain"]["boxes"] == 0


@pytest.mark.slow
def test_too_few_parts_give_the_ceiling_that_holds_and_the_parts_that_lack(tmp_path):
    done = run_cli("calibrate", FORMAT_1 / "run", "--out", tmp_path / "m.onnx")
    limits = blemish.load(tmp_path / "m.onnx").card.thresholds
    assert limits.pass_below == min(limits.evidence.defective)
    assert limits.escape_ceiling == pytest.approx(1 - 0.05 ** (1 / 6))
    assert (limits.more_defective_parts, limits.more_good_parts) == (59 - 6, 149 - 2)
    assert "only 39.3% on escapes. The target of 5% needs 53 more" in done.stdout


def test_new_rules_void_the_ceilings_until_parts_are_judged_under_them(tmp_path):
    blemish.calibrate(FORMAT_1 / "run", tmp_path / "a.onnx", min_size={"pit": 30})
    assert blemish.calibrate(tmp_path / "a.onnx", tmp_path / "b.onnx").card.thresholds.escape_ceiling is None
