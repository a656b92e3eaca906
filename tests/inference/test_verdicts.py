import numpy as np
from conftest import CARD

from blemish.core.boxes import Boxes
from blemish.core.card import Thresholds
from blemish.inference.verdicts import Finding, judge
from blemish.tasks import task_for


def test_the_three_verdicts():
    card = CARD.changed(classes=("pit", "good", "dent"), thresholds=Thresholds(pass_below=0.1, fail_from=0.7))

    def verdicts(card, *chances, objection=None):
        return [
            judge(task_for(card), Finding(np.array([c, 1 - c, 0]), (9, 9), objection), None).verdict for c in chances
        ]

    assert verdicts(card, 0.09, 0.1, 0.69, 0.7) == ["pass", "review", "review", "fail"]
    assert verdicts(card, 0.0, 1.0, objection="dark") == ["review", "review"]
    assert verdicts(CARD.changed(classes=card.classes, good_class=None), 0.0, 1.0) == ["fail", "fail"]
    faint = Finding(Boxes(np.array([[1.0, 1, 5, 5]]), np.array([0]), np.array([0.15])), (9, 9))
    result = judge(task_for(card.changed(task="detect", good_class=None)), faint, None)
    assert (result.verdict, [d.score for d in result.detections]) == ("review", [0.15])
