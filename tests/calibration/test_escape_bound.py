import pytest
from conftest import CARD

import blemish
from blemish.calibration.escape_bound import score_verdicts
from blemish.calibration.parts import JudgedPart
from blemish.evaluation.result import Evaluation
from blemish.metrics.intervals import exact_bound


def scored(defective, good, caveat=None):
    """Each argument lists, for each independent part, the verdicts of its shots."""
    parts = [
        JudgedPart(kind is defective, 0.0, verdict, True, f"{kind is good}{number}")
        for kind in (defective, good)
        for number, shots in enumerate(kind)
        for verdict in shots
    ]
    evaluation = Evaluation(task="classify", split="test", classes=CARD.classes, images=len(parts), groups=0)
    evaluation.promise = score_verdicts(evaluation, CARD, parts, caveat=caveat)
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
