import csv
import json

import numpy as np
import pytest
from conftest import put, run_cli, snapshot, surface
from scipy import stats
from sklearn.cluster import KMeans

import blemish
from blemish import BlemishError
from blemish.data.synthetic import DEFECTS, surface_with_defects, write_class_folders, write_voc
from blemish.metrics import anchors
from blemish.studies import runner
from blemish.studies.definition import shipped_studies
from blemish.studies.seeds import difference, mean_estimate
from blemish.studies.tables import Row, Table


def test_kmeans_equals_scikit_learn_from_the_same_start():
    points = np.random.default_rng(0).normal(size=(300, 2))
    start = anchors.first_centres(points, 5, "kmeans++", np.random.default_rng(3), anchors.euclidean)
    expected = KMeans(5, init=start, n_init=1, tol=0).fit(points).cluster_centers_
    assert anchors.cluster(points, 5, "kmeans++", 3) == pytest.approx(expected)


def test_kmeans_plus_plus_draws_by_squared_distance():
    points, rng = np.array([[0.0, 0], [1, 0], [3, 0]]), np.random.default_rng(0)
    draws = np.array([anchors.first_centres(points, 2, "kmeans++", rng, anchors.euclidean)[:, 0] for _ in range(1500)])
    assert np.mean(draws[draws[:, 0] == 0, 1] == 3) == pytest.approx(0.9, abs=0.04)


def test_anchors_recover_planted_shapes():
    shapes = np.array([(8, 8), (8, 40), (50, 8), (30, 30), (10, 200), (250, 10), (90, 90), (50, 300), (300, 300)])
    sides = shapes.repeat(40, 0) * np.random.default_rng(0).uniform(0.98, 1.02, (360, 2))
    assert anchors.fit_anchors(sides, "kmeans++", 0) == pytest.approx(shapes, rel=0.02)
    assert anchors.mean_best_iou(np.array([[10.0, 20], [30, 30]]), np.array([[20.0, 10], [30, 30]])) == pytest.approx(
        2 / 3
    )


def test_the_anchors_command(box_data, tmp_path):
    report = json.loads(run_cli("anchors", box_data, "--json", cwd=tmp_path).stdout)
    assert list(report["methods"]) == ["kmeans", "kmeans++"] and len(report["anchors"]) == 9
    assert 0.7 < report["mean_best_iou"] < 1 and (tmp_path / report["plot"]).exists()


@pytest.mark.parametrize("task", ["classify", "detect"])
def test_grad_cams_peak_falls_on_the_planted_defect(task, detector, tmp_path):
    run, size = detector, (128, 96)
    if task == "classify":
        write_class_folders(tmp_path / "data", 60, size)
        run = blemish.train(tmp_path / "data", tmp_path / "run", epochs=14, export=False)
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


def test_intervals_over_seeds_equal_scipys():
    first, second = [0.71, 0.75, 0.74], [0.60, 0.69, 0.62, 0.66]
    for ours, theirs in (
        (mean_estimate(first), stats.ttest_1samp(first, 0).confidence_interval()),
        (difference(first, second, 5), stats.ttest_ind(first, second, equal_var=False).confidence_interval(0.99)),
    ):
        assert (ours.value - ours.margin, ours.value + ours.margin) == pytest.approx(tuple(theirs))


def test_a_table_says_plainly_what_exceeds_the_noise_and_keeps_names_as_text(tmp_path):
    base = Row("=base", {"accuracy": [0.9, 0.9, 0.9]}, {"accuracy": 0.9882})
    others = {"one image_better": [0.905] * 3, "50% | <b>": [0.5, 0.51, 0.52], "single": [0.2]}
    table = Table(
        "T", ["accuracy"], [base, *(Row(n, {"accuracy": v}, {}, base) for n, v in others.items())], "M", grain=0.0025
    )
    assert [line.rpartition("which ")[2] for line in table.statements()] == [
        "is within the noise.",
        "exceeds the noise.",
        "cannot be judged from one seed.",
    ]
    table.write(tmp_path)
    assert "'=base,3,0.9," in (tmp_path / "table.csv").read_text("utf-8")
    assert r"| 50% \| \<b\> | 51.0 ± 2.5 | – |" in (tmp_path / "table.md").read_text("utf-8")
    assert r"one image\_better & 90.5 $\pm$ 0.0 & -- \\" in (tmp_path / "table.tex").read_text("utf-8")


@pytest.mark.parametrize("cpu", [False, True])
def test_every_shipped_study_plans_distinct_variants_that_start_alike(cpu):
    studies = shipped_studies()
    assert set(studies) == {
        "classifiers",
        "cbam-stages",
        "augmentation",
        "leakage",
        "anchors",
        "cbam-placement",
        "cbam-combinations",
        "clustering",
    }
    for study in (study for study in studies.values() if study.variants):
        recipes = runner._plan(study, cpu, {}).variants.values()
        assert len({recipe.to_toml() for recipe in recipes}) == len(study.variants) > 1
        assert {recipe.pretrained for recipe in recipes} == {study.task == "classify" and not cpu}


def test_the_clustering_study_needs_no_data(tmp_path):
    assert run_cli("study", "clustering", "--out", tmp_path, "--seeds", 5).returncode == 0
    rows = {row["variant"]: row for row in csv.DictReader((tmp_path / "table.csv").read_text("utf-8").splitlines())}
    # One centre at the origin leaves 4 per point, and twice each blob's variance.
    assert float(rows["K-means, k = 1"]["squared_error"]) == pytest.approx(4000 * 4.17, rel=0.02)
    assert len(rows) == 6 and (tmp_path / "clusters.png").exists()


def test_a_users_study_shares_one_base_and_resumes(tmp_path):
    write_voc(tmp_path / "data", 24, (64, 64))
    text = """
extends = "anchors"
seeds = 1
cpu_base = { model = "yolov4", epochs = 1, network = { width = 0.125 } }
variants = [{ name = "Plain", settings = { model = "yolov4" } }, { name = "Heads", settings = { model = "yolov4-3" } }]
"""
    study, out = put(tmp_path / "mine.toml", text), tmp_path / "out"
    blemish.study(study, tmp_path / "data", out, cpu=True, size=64, epochs=1, export=False)
    first = {path: path.stat().st_mtime_ns for path in out.rglob("*.safetensors")}
    table = blemish.study(study, tmp_path / "data", out, cpu=True, size=64, epochs=1, seeds=2)
    assert len(first) == 3 and all(path.stat().st_mtime_ns == time for path, time in first.items())
    assert [len(row.runs["voc_map"]) for row in table.rows] == [2, 2]
    assert {blemish.Run(folder).recipe.start for folder in out.glob("runs/*/*")} == {str(out / "base")}
    assert {"table.csv", "table.md", "table.tex", "val-map50.png", "detections.png", "gradcam.png"} <= {
        p.name for p in out.iterdir()
    }
    before = snapshot(out)
    with pytest.raises(BlemishError, match="other data or settings"):
        blemish.study(study, tmp_path / "data", out, cpu=True, size=64, epochs=2)
    assert snapshot(out) == before


@pytest.mark.parametrize("has_boxes", [False, True])
def test_only_copies_made_before_the_split_leak(tmp_path, has_boxes):
    (write_voc if has_boxes else write_class_folders)(tmp_path / "data", 60 if has_boxes else 12, (64, 64))
    blemish.study(
        "leakage", tmp_path / "data", tmp_path / "out", cpu=True, seeds=1, epochs=1, size=64, model="repvgg-cbam-s"
    )
    after, before = (blemish.Run(folder).metrics for folder in sorted((tmp_path / "out").glob("runs/*/seed-0")))
    assert after["trained_on"] == 0 and before["trained_on"] > before["images"] / 3
    assert "overstate" in " ".join(before["notes"])


def test_variants_may_not_start_differently(tmp_path):
    study = put(tmp_path / "a.toml", 'variants = [{ name = "A" }, { name = "B", settings = { pretrained = false } }]')
    with pytest.raises(BlemishError, match="all must share"):
        blemish.study(study, tmp_path, tmp_path / "out")
