import numpy as np
import pytest
from roads import exact_model

from blemish.core.boxes import Boxes
from blemish.core.card import Rules
from blemish.tasks.box_rules import rescored


def test_the_pieces_of_a_crack_are_measured_together():
    model = exact_model(256, rules=Rules(min_size={"transverse": 100}))

    def verdict(*spans):
        pixels = np.full((256, 256, 3), 150, np.uint8)
        for start, end in spans:
            pixels[99:102, start:end] = 0
        return model.predict(pixels).verdict

    assert verdict((10, 70), (85, 145)) == verdict((10, 50), (55, 95), (100, 140)) == "fail"
    assert verdict((10, 70)) == verdict((10, 70), (180, 240)) == verdict((10, 50), (55, 95)) == "pass"


@pytest.mark.parametrize("seed", range(10))
def test_weaker_pieces_never_change_what_stronger_ones_amount_to(seed):
    rng, card = np.random.default_rng(seed), exact_model(rules=Rules(min_size={"transverse": 60})).card
    corners = rng.uniform(0, 200, (40, 2))
    boxes = Boxes(np.hstack((corners, corners + rng.uniform(2, 40, (40, 2)))), np.ones(40, int), rng.random(40))
    scores, strong = rescored(card, boxes), boxes.scores >= 0.5
    assert (scores <= boxes.scores).all() and scores.any()
    assert np.array_equal(rescored(card, boxes[strong]), np.where(scores >= 0.5, scores, 0)[strong])
