"""Targets are ceilings, counted in independent parts, and claimed only where they are shown."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import put, run_cli, surface, voc_xml
from scipy.stats import beta, binom, norm

import blemish
from blemish.calibration.escape_bound import score_verdicts
from blemish.calibration.parts import JudgedPart, evidence_of, part_name
from blemish.calibration.thresholds import ceilings_in_words, with_thresholds
from blemish.core.card import Card, Evidence, Rules
from blemish.data.synthetic import write_class_folders
from blemish.evaluation.result import Evaluation
from blemish.metrics.intervals import exact_bound, parts_to_promise
from blemish.metrics.thresholds import expected_high_cut, high_cut, low_cut

CARD = Card(task="classify", network="", classes=("good", "dent"), input_size=(64, 64), good_class="good")
FORMAT_1 = Path(__file__).parents[1] / "format-1" / "run"


@pytest.mark.parametrize(("hits", "count"), [(0, 12), (1, 9), (7, 200), (120, 3000)])
def test_the_bound_equals_scipys(hits, count):
    assert exact_bound(hits, count) == pytest.approx(beta.ppf(0.95, hits + 1, count - hits))


def test_parts_needed_for_a_promise():
    assert [parts_to_promise(target, 0, 0) for target in (0.02, 0.01, 0.001)] == [149, 299, 2995]
    assert [parts_to_promise(*case) for case in ((0.02, 0, 100), (0.02, 0, 149), (0.05, 1, 20))] == [49, 0, 73]


@pytest.mark.parametrize(("parts", "target"), [(59, 0.05), (200, 0.03), (1000, 0.02), (40, 0.3)])
def test_a_cut_is_the_highest_order_statistic_that_keeps_the_target(parts, target):
    below, ceiling = low_cut(range(parts), parts, target)
    assert binom.cdf(below, parts, target) <= 0.05 < binom.cdf(below + 1, parts, target) and ceiling <= target


@pytest.mark.parametrize(("parts", "shots", "target"), [(200, 1, 0.03), (60, 5, 0.1), (8, 20, 0.05)])
@pytest.mark.parametrize("correlation", [0.5, 1.0])
def test_true_rates_stay_under_the_ceilings_in_simulation(parts, shots, target, correlation):
    rng, held = np.random.default_rng(0), []
    for _ in range(150):
        # Each shot's risk is uniform, so a threshold's true rates are known exactly.
        latent = correlation**0.5 * rng.normal(size=(2, parts, 1))
        risks = norm.cdf(latent + (1 - correlation) ** 0.5 * rng.normal(size=(2, parts, shots)))
        judged = [JudgedPart(bool(k), r, "review", True, f"{k}-{p}") for (k, p, _), r in np.ndenumerate(risks)]
        limits = with_thresholds(CARD, evidence_of(judged), target, target).thresholds
        by_image = low_cut(risks[1].ravel().tolist(), parts, target)  # as format-1 files hold it
        assert min(0.5, by_image.threshold) <= limits.pass_below
        held.append((limits.pass_below <= limits.escape_ceiling, 1 - limits.fail_from <= limits.overkill_ceiling))
    assert (np.mean(held, 0) >= 0.9).all()
    assert (limits.escape_ceiling <= target) == (parts > 8) == (limits.more_defective_parts == 0)


def test_tied_risks_never_pass_more_than_is_allowed():
    assert low_cut([0.0] * 30 + [0.9] * 170, 200, 0.05).threshold == 0
    assert high_cut([0.7] * 200, 200, 0.05).threshold > 0.7
    card = with_thresholds(CARD, Evidence([0.0] * 9, [0.0] * 30 + [0.9] * 170, 9, 200), 0.05, 0.02)
    assert "No good validation part would pass" in ceilings_in_words(card)[-1]


def test_a_model_without_defects_reviews_its_share_of_good_parts():
    draws = np.random.default_rng(0).random((1500, 39)).tolist()
    assert np.mean([expected_high_cut(risks, 0.05) for risks in draws]) == pytest.approx(0.95, abs=0.004)


def test_too_few_parts_give_the_ceiling_that_holds_and_the_parts_that_lack(tmp_path):
    done = run_cli("calibrate", FORMAT_1, "--out", tmp_path / "m.onnx")
    limits = blemish.load(tmp_path / "m.onnx").card.thresholds
    assert limits.pass_below == min(limits.evidence.defective)
    assert limits.escape_ceiling == pytest.approx(1 - 0.05 ** (1 / 6))
    assert (limits.more_defective_parts, limits.more_good_parts) == (59 - 6, 149 - 2)
    assert "only 39.3% on escapes. The target of 5% needs 53 more" in done.stdout


def test_new_rules_void_the_ceilings_until_parts_are_judged_under_them(tmp_path):
    blemish.calibrate(FORMAT_1, tmp_path / "a.onnx", min_size={"pit": 30})
    assert blemish.calibrate(tmp_path / "a.onnx", tmp_path / "b.onnx").card.thresholds.escape_ceiling is None


def scored(defective, good, caveat=None):
    """Each argument lists, for each independent part, the verdicts of its shots."""
    parts = [
        JudgedPart(kind is defective, 0.0, verdict, True, f"{kind is good}{number}")
        for kind in (defective, good)
        for number, shots in enumerate(kind)
        for verdict in shots
    ]
    evaluation = Evaluation("classify", "test", CARD.classes, len(parts), 0)
    score_verdicts(evaluation, CARD, parts, caveat=caveat)
    return evaluation


def test_a_group_counts_once_by_its_worst_shot():
    evaluation = scored([["fail"] * 19 + ["pass"], ["fail"], ["review"], ["fail"]], [["pass", "fail"], ["pass"] * 9])
    assert evaluation.figures == {"escape_rate": 1 / 4, "overkill_rate": 1 / 2, "review_rate": 1 / 6}
    assert evaluation.intervals["escape_rate"][1] == evaluation.promise.escape_bound == exact_bound(1, 4)
    assert evaluation.promise.good_pass_rate == 1 / 2


@pytest.mark.parametrize(
    ("passing", "held", "caveat", "is_met"),
    [(9, 1, None, True), (0, 10, None, False), (1, 9, None, False), (0, 0, None, False), (9, 1, "seen", False)],
)
def test_the_target_is_met_only_by_a_model_that_passes_good_parts(passing, held, caveat, is_met):
    promise = scored([["fail"]] * 60, [["pass"]] * passing + [["review"]] * held, caveat).promise
    assert promise.meets_target == ("meets the target" in promise.statement) == is_met


def test_no_promise_rests_on_images_that_the_model_has_seen(classifier, class_data, tmp_path):
    model = blemish.calibrate(classifier, tmp_path / "m.onnx", max_escape=0.5)
    met = {
        s: blemish.evaluate(model, class_data, split=s).promise.meets_target for s in ("train", "val", "all", "test")
    }
    assert met == {"train": False, "val": False, "all": False, "test": True}


def test_defects_of_an_unknown_class_count_and_unreadable_images_flatter_nothing(classifier, tmp_path):
    data = tmp_path / "data"
    write_class_folders(data, 5, (64, 64), seed=8)
    (data / "good").rename(data / "OK")
    for seed in range(12):  # labelled defects that the model cannot see
        put(data / "dent" / f"{seed}.png", surface(500 + seed, (64, 64), 0))
    passed = [
        r.verdict == "pass" for r in classifier.model.predict_many(data) if "/OK/" not in Path(r.image).as_posix()
    ]
    whole = blemish.evaluate(classifier, data, out=tmp_path / "report")
    assert whole.figures["escape_rate"] == np.mean(passed) > 0.2 and whole.promise.good_parts == 5
    assert blemish.evaluate(classifier, data, classes="pit").figures["escape_rate"] == np.mean(passed)
    assert blemish.evaluate(classifier, data, classes="dent=good").promise.defective_parts == 20
    assert blemish.calibrate(classifier, tmp_path / "m.onnx", data).card.thresholds.evidence.defective_groups == 32
    for name in ("OK/empty.jpg", "dent/empty.jpg"):
        put(data / name, b"")
    unread = blemish.evaluate(classifier, data)
    assert unread.intervals["escape_rate"] == whole.intervals["escape_rate"]
    assert unread.figures["review_rate"] == pytest.approx((37 * whole.figures["review_rate"] + 2) / 39)
    assert unread.promise.good_pass_rate == pytest.approx(whole.promise.good_pass_rate * 5 / 6)
    shutil.copytree(data / "dent", tmp_path / "only/dent")
    assert (
        " of 12 independent"
        in run_cli("evaluate", classifier.folder, tmp_path / "only", "--out", tmp_path / "r").stdout
    )


def test_unknown_boxes_count_unless_they_lie_outside_the_region(detector, tmp_path):
    for number, box in enumerate([("dent", 5, 5, 20, 20), ("dent", 100, 70, 120, 90), ("pit", 5, 5, 9, 9)]):
        put(tmp_path / f"data/{number}.png", surface(number, (128, 96), 0))
        put(tmp_path / f"data/{number}.xml", voc_xml(box, size=(128, 96), filename=f"{number}.png"))
    cropped = blemish.calibrate(detector, tmp_path / "m.onnx", region=[0, 0, 64, 64])
    assert [blemish.evaluate(m, tmp_path / "data").promise.defective_parts for m in (detector, cropped)] == [3, 2]
    assert blemish.evaluate(detector, tmp_path / "data", classes="dent=good").promise.defective_parts == 1


def test_a_class_that_training_left_out_still_counts(small, tmp_path):
    run = blemish.train(small["classify"], tmp_path, epochs=1, classes="good,pit", precision="float")
    assert "left out" in run.metrics["promise"]["statement"]
    counted = blemish.evaluate(run, small["classify"]).promise.defective_parts
    assert counted == run.metrics["promise"]["defective_parts"] + 15


def test_class_and_split_folders_do_not_divide_a_part_but_days_do(classifier, tmp_path):
    card = CARD.changed(rules=Rules(part_pattern=r"(.+)_\d"))
    assert {part_name(card, name) for name in ("train/good/p7_1.jpg", "test/Dent/p7_2.jpg")} == {"p7"}
    for seed, name in enumerate(("day1/good/p7_1", "day1/rust/p7_2", "day2/good/p7_1", "day2/good/p7_2")):
        put(tmp_path / "data" / f"{name}.png", surface(seed, (64, 64), 0))
    put(
        tmp_path / "data/labels.csv",
        "image,label\n"
        + "".join(
            f"{p.relative_to(tmp_path / 'data').as_posix()},{p.parent.name}\n"
            for p in (tmp_path / "data").rglob("*.png")
        ),
    )
    model = blemish.calibrate(classifier, tmp_path / "m.onnx", part_pattern=r"(.+)_\d")
    evaluation = blemish.evaluate(model, tmp_path / "data")
    assert (evaluation.groups, evaluation.promise.defective_parts, evaluation.promise.good_parts) == (2, 1, 1)
