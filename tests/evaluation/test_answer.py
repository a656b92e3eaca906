import math
from dataclasses import replace

import pytest
from conftest import CARD

from blemish.calibration.escape_bound import score_verdicts
from blemish.calibration.parts import JudgedPart
from blemish.core.card import Thresholds
from blemish.evaluation.answer import trade_off
from blemish.evaluation.result import Evaluation

PARTS = {
    "passed": (False, 0.1, "pass", True),
    "held": (False, 0.55, "review", True),
    "unfamiliar": (False, 0.1, "review", False),
    "scrapped": (False, 0.9, "fail", True),
    "caught": (True, 0.9, "fail", True),
    "strange": (True, 0.01, "review", False),
    "escaped": (True, 0.4, "pass", True),
    "invisible": (True, 0.05, "pass", True),
}


def evaluated(caveat=None, notes=(), shots=1, unread=(), fail_from=0.6, **counts):
    parts = [JudgedPart(*PARTS[kind], f"{kind}{n}") for kind, count in counts.items() for n in range(count)] * shots
    evaluation = Evaluation(task="classify", split="test", classes=CARD.classes, images=len(parts), groups=0)
    evaluation.parts, evaluation.caveat, evaluation.notes = [*parts, *unread], caveat, list(notes)
    evaluation.thresholds = Thresholds(fail_from=fail_from)
    evaluation.promise = score_verdicts(evaluation, CARD, parts, unread, caveat)
    return evaluation


@pytest.mark.parametrize(
    ("case", "decision", "step"),
    [
        ({"passed": 149, "caught": 59}, "automatic", "later day"),
        ({"passed": 148, "caught": 59}, "screening", "1 more good parts"),
        ({"passed": 149, "caught": 59, "fail_from": None}, "screening", "so that it can fail"),
        ({"passed": 120, "held": 30, "caught": 59}, "screening", "held back"),
        ({"passed": 140, "scrapped": 9, "caught": 59}, "screening", "calibrate"),
        ({"passed": 149, "caught": 58}, "not yet", "1 more defective parts"),
        ({"passed": 149, "caught": 10, "shots": 6}, "not yet", "49 more defective parts"),
        ({"passed": 149}, "not yet", "59 defective parts"),
        ({"caught": 200}, "not yet", "Add good parts"),
        ({"passed": 10, "unfamiliar": 140, "caught": 59}, "not yet", "unfamiliar"),
        ({"passed": 149, "caught": 59, "escaped": 9}, "not yet", "would pass 100%"),
        ({"passed": 149, "caught": 59, "invisible": 9}, "not yet", "No threshold"),
        ({"passed": 149, "caught": 59, "caveat": "the model trained on them"}, "not yet", "new to the model"),
    ],
)
def test_the_answer_follows_the_bounds_on_new_independent_parts(case, decision, step):
    answer = evaluated(**case).to_dict()["answer"]
    assert answer["decision"] == decision and step in answer["next_step"]
    assert ("meets the target of 5%" in " ".join(answer["reasons"])) == (decision != "not yet")


def test_the_models_own_rates_lie_on_the_trade_off_curve():
    lost = JudgedPart(False, math.nan, "review", True, "lost")
    unread = [lost, replace(lost, is_defective=True, group="torn")]
    evaluation = evaluated(passed=9, held=2, unfamiliar=4, caught=5, strange=3, escaped=2, unread=unread)
    own = evaluation.figures["escape_rate"], evaluation.promise.good_pass_rate
    assert own == (2 / 10, 9 / 16) and own in zip(*trade_off(evaluation), strict=True)
