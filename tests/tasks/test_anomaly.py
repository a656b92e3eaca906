import shutil

import pytest

import blemish
from blemish.data.synthetic import write_class_folders


@pytest.mark.slow
def test_a_set_with_defects_only_among_its_test_images_trains_on_good_ones(small, tmp_path):
    shutil.copytree(small["classify"] / "good", tmp_path / "data/train/good")
    write_class_folders(tmp_path / "data/test", 2, (64, 64), seed=1)
    run = blemish.train(tmp_path / "data", tmp_path / "run", epochs=1, precision="float")
    assert run.model.card.classes == ("good", "anomaly") and run.metrics["promise"]["defective_parts"] == 8


@pytest.mark.slow
def test_good_images_alone_make_a_model_that_passes_or_asks(class_data, tmp_path):
    shutil.copytree(class_data / "good", tmp_path / "OK")
    run = blemish.train(tmp_path / "OK", tmp_path / "run", epochs=20, precision="float")
    assert run.metrics["promise"]["escape_bound"] is None and "escape_rate" not in run.metrics
    write_class_folders(tmp_path / "new", 25, (64, 64), seed=5)
    (tmp_path / "new/good").rename(tmp_path / "new/ok")
    assert {result.verdict for result in run.model.predict_many(tmp_path / "new")} == {"pass", "review"}
    evaluation = blemish.evaluate(run, tmp_path / "new")
    assert evaluation.figures["escape_rate"] <= 0.1 and evaluation.promise.good_pass_rate >= 0.6
