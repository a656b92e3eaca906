"""Anomaly models from start to end, on generated metal."""

import shutil

import numpy as np
import pytest
from conftest import csv_rows, put, small_plan

import blemish
from blemish import BlemishError
from blemish.data.synthetic import surface_with_defects

SIZE = (64, 64)


def write(folder, counts, size=SIZE, seed=0):
    """`counts` has the number of images for each folder, whose last name is `good` or a kind of defect."""
    rng = np.random.default_rng(seed)
    for name, count in counts.items():
        kinds = [kind for kind in name.split("/")[-1:] if kind != "good"]
        for number in range(count):
            put(folder / name / f"{number}.png", surface_with_defects(size, kinds, rng)[0])
    return folder


@pytest.mark.parametrize(
    ("counts", "settings", "network"),
    [
        ({"good": 12}, {}, "repvgg-bank-s"),
        ({"train/good": 12, "test/good": 3, "test/pit": 30}, {}, "repvgg-bank-s"),
        ({"good": 40, "pit": 5, "crack": 5}, {}, "repvgg-bank-s"),
        ({"good": 40, "pit": 11}, {}, "repvgg-cbam-s"),
        ({"good": 12, "pit": 12}, {"task": "anomaly"}, "repvgg-bank-s"),
        ({"good": 40, "pit": 10}, {"task": "classify"}, "repvgg-cbam-s"),
        ({"good": 12}, {"model": "repvgg-a0", "pretrained": False, "epochs": 1}, "repvgg-a0"),
    ],
)
def test_the_task_follows_the_data_unless_one_is_asked_for(counts, settings, network, tmp_path):
    assert small_plan(write(tmp_path, counts), **settings)[0].model == network


def test_without_a_good_class_the_task_is_refused(tmp_path):
    with pytest.raises(BlemishError, match="--good"):
        small_plan(write(tmp_path, {"pit": 5, "crack": 5}), task="anomaly")


def test_few_defects_all_train_unless_the_user_held_them_out(tmp_path):
    data = small_plan(write(tmp_path / "a", {"good": 60, "pit": 10}))[1].dataset
    assert data.subset("train").counts()["anomaly"] == 10 and data.subset("val").counts()["good"] >= 15
    counts = {"train/good": 40, "train/pit": 4, "val/good": 3, "val/pit": 2}
    data = small_plan(write(tmp_path / "b", counts))[1].dataset
    assert (data.subset("train").counts()["anomaly"], len(data.subset("val").samples)) == (4, 5)


@pytest.mark.slow
def test_good_images_alone_make_a_model_that_shows_where_and_never_fails(tmp_path):
    shutil.move(write(tmp_path, {"good": 60}, (128, 96)) / "good", tmp_path / "OK")
    run = blemish.train(tmp_path / "OK", tmp_path / "run", epochs=6, precision="float")
    assert run.metrics["promise"]["escape_bound"] is None and run.model.card.thresholds.fail_from is None
    rng, hits = np.random.default_rng(5), []
    for kind in ["crack", "pit", "scratch", "stain"] * 5:
        pixels, (shape,) = surface_with_defects((128, 96), [kind], rng)
        result = run.model.predict(pixels)
        y, x = np.unravel_index(result.heat_map.argmax(), result.heat_map.shape)
        is_near = shape.x0 - 12 <= x <= shape.x1 + 12 and shape.y0 - 12 <= y <= shape.y1 + 12
        hits.append(is_near and (result.verdict, result.label) == ("review", "anomaly"))
    good = [run.model.predict(surface_with_defects((128, 96), 0, rng)[0]).verdict for _ in range(30)]
    assert np.mean(hits) >= 0.9 and good.count("pass") >= 22 and "fail" not in good


@pytest.mark.slow
def test_ten_defects_all_set_the_threshold_and_an_unseen_kind_is_still_held_back(tmp_path):
    """The strips are tiled, which cross-fitting must follow too."""
    data = write(tmp_path / "data", {"good": 40, "pit": 10}, (320, 64))
    run = blemish.train(data, tmp_path / "run", epochs=3, precision="float")
    limits = run.model.card.thresholds
    assert limits.evidence.defective_groups == 10 and limits.escape_ceiling == pytest.approx(1 - 0.05**0.1, abs=1e-3)
    assert {row["split"] for row in csv_rows(run.folder / "split.csv") if "pit" in row["image"]} == {"train"}
    new = write(tmp_path / "new", {"good": 20, "pit": 10, "scratch": 10, "stain": 10}, (320, 64), seed=1)
    results = {kind.name: list(run.model.predict_many(kind)) for kind in new.iterdir()}
    verdicts = {kind: [result.verdict for result in each] for kind, each in results.items()}
    assert results["pit"][0].tiles > 1 and verdicts["good"].count("pass") >= 14
    assert sum(result.risk >= limits.fail_from for result in results["pit"]) >= 9
    assert (verdicts["scratch"] + verdicts["stain"]).count("pass") <= 1
    fresh = np.median([result.risk for result in results["pit"]])
    assert np.median(limits.evidence.defective) == pytest.approx(fresh, abs=0.08)
