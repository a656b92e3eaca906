"""What every task must do. A new task needs a row in `WRITERS`, and is then held to all of it."""

import json
import shutil

import numpy as np
import pytest
from conftest import surface
from PIL import Image

import blemish
from blemish.data.synthetic import write_class_folders, write_voc
from blemish.data.synthetic_scratches import write_scratches
from blemish.inference.batch import predict_files
from blemish.tasks import TASKS
from blemish.training.tasks import TRAINING_TASKS

pytestmark = pytest.mark.slow

SIZE = (64, 64)


def write_good_parts(folder, seed):
    """Only the folder for testing has defects."""
    write_class_folders(folder, 24 if seed == 0 else 6, SIZE, seed)
    for other in list(folder.iterdir()):
        if seed == 0 and other.name != "good":
            shutil.rmtree(other)


WRITERS = {
    "classify": lambda folder, seed: write_class_folders(folder, 8, SIZE, seed),
    "detect": lambda folder, seed: write_voc(folder, 40, SIZE, seed),
    "anomaly": write_good_parts,
    "segment": lambda folder, seed: write_scratches(folder, 28, SIZE, (20, 50), (3, 6), seed),
}


def test_both_tables_name_the_same_tasks():
    assert TASKS.keys() == TRAINING_TASKS.keys() == WRITERS.keys()


@pytest.mark.parametrize("name", TASKS)
def test_a_task_goes_from_labelled_images_to_a_report(name, tmp_path):
    data, fresh = tmp_path / "data", tmp_path / "fresh"
    WRITERS[name](data, 0), WRITERS[name](fresh, 1)

    run = blemish.train(data, tmp_path / "run", epochs=2, export=False)
    assert np.isfinite([row["train_loss"] for row in run.history]).all() and not run.model_file.exists()

    model = blemish.load(blemish.export(run, precision="float"))
    task = model.task
    assert isinstance(task, TASKS[name]) and any(
        key.startswith("val_") for key in run.history[-1].keys() - {"val_loss"}
    )
    assert run.metrics["task"] == TRAINING_TASKS[name].labels == name

    results = list(model.predict_many(sorted(fresh.rglob("*.jpg"))))
    assert all(result.error is None and (result.width, result.height) == SIZE for result in results)
    assert not task.is_good_only or all(result.verdict != "fail" for result in results)
    for result in results[::5]:
        finding = model.find(result.image)
        risk = task.risk(finding.prediction)
        assert 0 <= risk <= 1 + 1e-6 and model.predict(result.image).verdict == result.verdict
        assert (result.verdict == "pass") == (risk < model.card.thresholds.pass_below and not finding.ood_reason)
    assert {model.predict(unseen).verdict for unseen in (b"", np.zeros((64, 64, 3), np.uint8))} == {"review"}
    assert blemish.load(run, tile=64).predict(surface(0, (160, 110))).tiles == 6

    predict_files(model, [results[0].image], lambda _: None, draw=tmp_path / "drawn")
    (drawn,) = (tmp_path / "drawn").iterdir()
    assert np.abs(np.asarray(Image.open(drawn), int) - np.asarray(Image.open(results[0].image))).max() > 60
    assert blemish.explainer(run).explain(results[0].image).fused.shape == SIZE

    evaluation = blemish.evaluate(model, fresh, out=tmp_path / "report")
    assert evaluation.images == len(results) and 0 <= evaluation.figures[task.metric] <= 1
    assert all(low <= evaluation.figures[key] <= high for key, (low, high) in evaluation.intervals.items())
    assert all({task.unit, *task.class_figures} <= row.keys() for row in evaluation.per_class.values())
    assert json.loads((tmp_path / "report" / "metrics.json").read_bytes())["promise"]["defective_parts"] > 10
    for page in (run.report, tmp_path / "report" / "report.html"):
        assert f"{task.title} report" in page.read_text("utf-8")
    assert {suspect.file for suspect in blemish.audit(fresh, model=run).suspects} <= {
        path.relative_to(fresh).as_posix() for path in fresh.rglob("*.jpg")
    }

    strict = blemish.calibrate(run, tmp_path / "strict.onnx", fresh, max_escape=0.01)
    assert type(strict.task) is type(task) and strict.card.thresholds.max_escape == 0.01
    assert blemish.evaluate(strict, fresh).figures["escape_rate"] == 0
