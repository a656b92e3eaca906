import shutil

import pytest
from conftest import RUN_FILES, put

import blemish
from blemish import BlemishError
from blemish.models.base import constant


def test_export_replaces_only_a_model_that_is_no_runs_own(detector, classifier, tmp_path):
    for target in (put(tmp_path / "other.onnx", b"another program's"), classifier.model_file):
        before = target.read_bytes()
        with pytest.raises(BlemishError, match="Choose another"):
            blemish.export(detector, target)
        assert target.read_bytes() == before
    assert [blemish.export("pavement", tmp_path / "m.onnx") for _ in range(2)] == [tmp_path / "m.onnx"] * 2


@pytest.mark.slow
def test_a_run_is_exported_where_its_data_has_moved(small, tmp_path):
    run = blemish.train(shutil.copytree(small["detect"], tmp_path / "a"), tmp_path / "run", epochs=1, export=False)
    (tmp_path / "a").rename(tmp_path / "b")
    constant.cache_clear()  # as in a process that has not trained
    with pytest.raises(BlemishError, match="--data"):
        blemish.export(run)
    assert blemish.load(blemish.export(run, tmp_path / "m.onnx")).card.precision == "float"
    blemish.export(run, data=tmp_path / "b")
    assert {path.name for path in run.folder.iterdir()} == RUN_FILES
