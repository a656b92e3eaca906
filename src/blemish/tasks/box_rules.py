"""The factory's rules on which boxes count as defects: the region of interest, and the smallest size."""

import numpy as np

from blemish.core.arrays import Flags, Floats
from blemish.core.boxes import Boxes
from blemish.core.card import Card

_LARGEST_GAP = 0.5
"""The largest gap between two pieces of one defect, as a share of the longer piece."""


def rescored(card: Card, boxes: Boxes) -> Floats:
    """Return each box's score under the rules, (N,), which is 0 for a box that does not count.

    Boxes of one class that nearly touch are pieces of one defect, and are measured together. Such a defect is only as
    sure as the weakest piece that it needs to reach the smallest size, so faint clutter cannot lengthen a small one.
    """
    scores, rules = boxes.scores.astype(float), card.rules
    for name, least in rules.min_size.items():
        own = np.flatnonzero(boxes.classes == card.classes.index(name))
        scores[own] = _scores_at_size(boxes[own], least)
    if rules.region is not None:
        scores *= (boxes.corners[:, 2:] > rules.region[:2]).all(1) & (boxes.corners[:, :2] < rules.region[2:]).all(1)
    return scores


def counted(card: Card, boxes: Boxes) -> Flags:
    """Return which of the labelled boxes the rules count."""
    return rescored(card, boxes) > 0


def apply_rules(card: Card, boxes: Boxes) -> Boxes:
    """Return the boxes that the rules count, strongest first."""
    if not (card.rules.region or card.rules.min_size):
        return boxes
    scores = rescored(card, boxes)
    return Boxes(boxes.corners, boxes.classes, scores)[scores > 0].strongest_first()


def _scores_at_size(pieces: Boxes, least: float) -> Floats:
    """Add the pieces strongest first. Each gets the score at which its defect became large enough."""
    low, high = pieces.corners[:, :2], pieces.corners[:, 2:]
    lengths, scores, defects = (high - low).max(1, initial=0), np.zeros(len(pieces)), np.full(len(pieces), -1)
    for index in np.argsort(-pieces.scores, kind="stable"):
        gaps = np.linalg.norm(np.maximum(low - high[index], low[index] - high).clip(0), axis=1)
        # A piece that is large enough alone reaches no further than one of the smallest size.
        is_near = (defects >= 0) & (gaps <= _LARGEST_GAP * np.maximum(lengths, lengths[index]).clip(max=least))
        joined = np.isin(defects, defects[is_near])
        joined[index] = True
        defects[joined] = index
        if (high[joined].max(0) - low[joined].min(0)).max() >= least:
            scores[joined & (scores == 0)] = pieces.scores[index]
    return scores
