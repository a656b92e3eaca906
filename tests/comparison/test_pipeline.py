import json
import shutil

import numpy as np
import pytest
from conftest import FORMAT_1, csv_rows, put, run_cli, snapshot, surface, voc_xml
from dark_spots import plate, write_model

import blemish
from blemish import BlemishError
from blemish.comparison.pipeline import run_comparison
from blemish.core.card import Rules, Thresholds
from blemish.core.results import Result
from blemish.data.dataset import content_digest
from blemish.inference.model_file import with_metadata
from blemish.serve.log import Box, Entry, Log, Review


def spot(n):
    """A place of its own for each part's spot, or the parts would be taken for copies."""
    x, y = ((0, 0), (8, 0), (16, 0), (24, 0), (8, 8), (16, 8), (24, 8), (16, 16), (24, 16), (24, 24))[n]
    return x, y, x + 8, y + 8


def changed(model, path, known=(), **changes):
    """A copy of a model with another card, which has seen the given (file, split) pairs."""
    images = {content_digest(file.read_bytes()): split for file, split in known}
    graph = model.content[: model.card.graph_bytes]
    return blemish.load(put(path, with_metadata(graph, model.card.changed(**changes), images)))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """An anomaly model that lets faint spots pass, and a classifier that does not."""
    folder = tmp_path_factory.mktemp("models")
    lax = write_model(folder / "lax.onnx", thresholds=Thresholds(pass_below=0.45, fail_from=0.5), familiar=None)
    return lax, write_model(folder / "strict.onnx", "classify", good_only=True, familiar=None)


@pytest.fixture
def data(tmp_path):
    for n in range(10):
        put(tmp_path / f"data/good/{n}.png", plate(n))
        put(tmp_path / f"data/faint/p{n}_0.png", plate(10 + n, spots=[spot(n)], shade=100))
    return tmp_path / "data"


@pytest.mark.slow
def test_the_command_opens_with_its_answer_and_lists_each_changed_verdict(models, data, tmp_path):
    put(data / "good/torn.png", b"torn")
    before, paths = snapshot(data), [model.path for model in models]
    done = run_cli("compare", *paths, data, "--out", tmp_path / "out")
    assert done.returncode == 1 and done.stdout.startswith("Switch") and snapshot(data) == before
    found = json.loads((tmp_path / "out/compare.json").read_bytes())
    expected = [(f"faint/p{n}_0.png", "pass", "review") for n in range(10)]
    for rows in (found["changed"], csv_rows(tmp_path / "out/changed.csv")):
        assert [(row["image"], row["old"], row["new"]) for row in rows] == expected
    assert found["differences"]["escape_rate"]["difference"] == -1 and found["old"]["images_per_second"] > 0
    assert found["differences"]["overkill_rate"]["interval"][1] > 0.3 and "good/torn.png" in done.stderr
    assert run_comparison(*models[::-1], data, tmp_path / "out").answer.decision == "keep"


def test_parts_count_as_in_evaluate_and_those_that_either_model_saw_do_not(models, data, tmp_path):
    for n in range(10):
        put(data / f"faint/p{n}_1.png", plate(30 + n, spots=[spot(n)], shade=130 if n == 9 else 20))
    old, new = (changed(m, tmp_path / m.path.name, group_pattern=r"(p\d)_") for m in models)
    rates = run_comparison(old, new, data).differences
    for side, model in (("old", old), ("new", new)):
        evaluation = blemish.evaluate(model, data)
        for name in ("escape_rate", "overkill_rate", "review_rate"):
            assert getattr(rates[name], side) == evaluation.figures[name]
    assert (rates["escape_rate"].parts, rates["escape_rate"].new) == (10, 0.1)

    shutil.copy(data / "good/0.png", data / "good/copy.png")
    old = changed(old, tmp_path / "a.onnx", [(data / "faint/p0_1.png", "train"), (data / "faint/p1_0.png", "val")])
    new = changed(new, tmp_path / "b.onnx", [(data / "good/0.png", "train"), (data / "good/1.png", "test")])
    found = run_comparison(old, new, data)
    assert (found.trained_on, found.calibrated_on, found.images, found.groups) == (4, 2, 25, 17)
    assert found.notes[0].startswith("4 images are left out")
    counted = {row.image: row.counted for row in found.changed}
    assert "faint/p0_0.png" not in counted and not counted["faint/p1_0.png"] and counted["faint/p2_0.png"]
    everything = changed(old, tmp_path / "c.onnx", [(path, "train") for path in data.rglob("*.png")])
    with pytest.raises(BlemishError, match="trained on every image"):
        run_comparison(everything, new, data)


def test_an_altered_copy_of_a_training_image_is_found_through_the_run(models, tmp_path):
    trained = [put(tmp_path / f"trained/good/{n}.png", surface(n, (128, 128), 0)) for n in range(3)]
    for n in range(3, 12):
        put(tmp_path / f"fresh/good/{n}.png", surface(n, (128, 128), 0))
    put(tmp_path / "fresh/good/flipped.jpg", surface(1, (128, 128), 0)[:, ::-1], quality=92)
    old = changed(models[0], tmp_path / "run/model.onnx", [(path, "train") for path in trained])
    assert "cannot be recognised" in " ".join(run_comparison(old, models[1], tmp_path / "fresh").notes)
    put(tmp_path / "run/config.toml", f"data = '{tmp_path / 'trained'}'")
    found = run_comparison(old, models[1], tmp_path / "fresh")
    assert (found.trained_on, found.images) == (1, 9) and "cannot be recognised" not in " ".join(found.notes)


def test_any_kind_of_labels_gives_one_truth_for_both_models(models, data, tmp_path):
    detector = blemish.load(FORMAT_1 / "run")
    assert run_comparison(detector, models[0], data).differences["escape_rate"].parts == 10
    for n, boxes in enumerate(([], [("unheard of", 2, 2, 12, 12)], [("dent", 40, 40, 60, 60)])):
        put(tmp_path / f"boxes/{n}.png", plate(n))
        put(tmp_path / f"boxes/{n}.xml", voc_xml(*boxes, size=(64, 64), filename=f"{n}.png"))
    corner = detector.changed(detector.card.changed(rules=Rules(region=(0, 0, 32, 32))))
    pairs = ((models[0], corner), (corner, corner), models)
    assert [run_comparison(*pair, tmp_path / "boxes").differences["escape_rate"].parts for pair in pairs] == [2, 1, 2]
    bare = run_comparison(*models, data / "faint")
    assert (bare.answer.decision, list(bare.differences), len(bare.changed)) == ("undecided", ["review_rate"], 10)


def test_classifiers_that_pass_nothing_are_compared_by_their_classes(models, data, tmp_path):
    for n in range(10):
        put(data / f"faint/p{n}_0.png", plate(10 + n, spots=[spot(n)]))
    (data / "good").rename(data / "matt")
    wrong, right = (
        changed(models[1], tmp_path / f"{names[0]}.onnx", classes=names, good_class=None, good_only=False)
        for names in (("faint", "matt"), ("matt", "faint"))
    )
    found = run_comparison(wrong, right, data)
    assert (found.answer.decision, found.differences["class_error_rate"].difference) == ("switch", -1)


def test_a_logs_truth_is_its_latest_reviews_and_reading_it_changes_nothing(models, tmp_path):
    log, faint = Log(tmp_path / "live"), [plate(n, spots=[spot(4 * n)], shade=100) for n in range(3)]
    log.register(models[0], models[0].checksum)
    rows = [
        (faint[0], Review("good")),
        (faint[0], Review("scratch")),
        (faint[1], Review(boxes=[Box("pit", spot(4))])),
        (faint[2], None),
        (plate(3), Review(boxes=[])),
        (faint[0], None),
        (None, None),
    ]
    for n, (pixels, review) in enumerate(rows):
        digest = "" if pixels is None else content_digest(put(log.folder / f"{n}.png", pixels).read_bytes())
        result = Result(image="frame.png", width=64, height=64, verdict="pass", reason="")
        entry = Entry(
            result, models[0].checksum, digest, f"{n}.png" if digest else None, 1, "kept" if digest else "evicted"
        )
        log.record([entry])
        if review:
            log.save_review(entry.id, review, True)
    killed = shutil.copytree(log.folder, tmp_path / "killed")  # its rows are still in the journal
    log.close()
    for folder in (killed, log.folder, shutil.copytree(FORMAT_1 / "log", tmp_path / "old")):
        before, found = snapshot(folder), run_comparison(*models, folder, tmp_path / "out")
        assert snapshot(folder) == before and found.images == (2 if folder.name == "old" else 4)
    found = run_comparison(*models[::-1], killed / "inspections.sqlite")
    assert [(row.inspection, row.kind) for row in found.changed] == [
        (2, "new escape"),
        (3, "new escape"),
        (4, "passes unchecked"),
    ]
    assert [found.differences[name].parts for name in ("escape_rate", "overkill_rate", "review_rate")] == [2, 1, 4]
    assert {row.image for row in found.changed} == {"frame.png"} and "1 inspections" in " ".join(found.notes)


def test_bad_input_is_refused_and_nothing_is_replaced(models, data, tmp_path):
    put(tmp_path / "theirs/changed.csv", "a year of work")
    put(tmp_path / "junk/inspections.sqlite", b"junk" * 99)
    put(tmp_path / "broken/1.png", np.zeros((8, 8), np.uint8))
    put(tmp_path / "broken/1.xml", "<annotation><obj")
    before = snapshot(tmp_path)
    for folder, out, cause in (
        (data, tmp_path / "theirs", "would be replaced"),
        (data, data / "out", "inside the data"),
        (tmp_path / "junk", None, r"junk.inspections.sqlite cannot be opened"),
        (tmp_path / "broken", None, "Broken label"),
        (tmp_path / "absent", None, "does not exist"),
    ):
        with pytest.raises(BlemishError, match=cause):
            run_comparison(*models, folder, out)
    assert snapshot(tmp_path) == before
