"""Setting a model's calibration and thresholds on validation images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from scipy.optimize import minimize

from blemish.calibration.parts import evidence_of, has_known_defect, judged_parts, under_rules
from blemish.calibration.thresholds import with_thresholds
from blemish.core.arrays import Floats, Ints
from blemish.core.boxes import Boxes
from blemish.core.card import Card
from blemish.core.nms import LOWEST_SCORE
from blemish.data.dataset import Sample
from blemish.inference.scores import Calibration, box_chances, class_chances
from blemish.inference.verdicts import Finding
from blemish.metrics.detection import best_f1_score, coco_figures, rank_coco

_SLOPES, _OFFSETS = (0.4, 2.5), (-3.0, 3.0)
_FITTED_FROM = 0.02


def calibrated(card: Card, samples: Sequence[Sample], findings: Sequence[Finding]) -> Card:
    """`findings` are the validation samples', made with the neutral calibration."""
    samples = [under_rules(card, sample) for sample in samples]
    if card.task == "classify":
        raw = np.array([finding.prediction for finding in findings])
        truth = np.array([card.classes.index(sample.labels[0]) for sample in samples])
        calibration = _class_calibration(raw, truth) if len(set(truth)) > 1 else (1.0, 0.0)
        found: Sequence[Floats | Boxes] = list(class_chances(raw, calibration))
        card = card.changed(calibration=calibration, validation={"accuracy": float((raw.argmax(1) == truth).mean())})
    else:
        boxes, labelled = [cast(Boxes, f.prediction) for f in findings], [s.boxes(card.classes) for s in samples]
        boxes = [replace(b, scores=(b.scores - LOWEST_SCORE) / (1 - LOWEST_SCORE)) for b in boxes]
        rankings = rank_coco(boxes, labelled, len(card.classes))
        calibration = _box_calibration(
            np.concatenate([r.scores for r in rankings]), np.concatenate([r.hits[:, 0] for r in rankings])
        )
        found = [replace(b, scores=box_chances(b.scores, calibration)) for b in boxes]
        rankings = [replace(r, scores=box_chances(r.scores, calibration)) for r in rankings]
        listed = best_f1_score(rankings)
        card = card.changed(calibration=calibration, score_threshold=listed, validation=coco_figures(rankings, listed))
    # Classes that --classes left out were taught as sound surface, so no threshold could catch them.
    pairs = [
        (sample, replace(finding, prediction=new))
        for sample, finding, new in zip(samples, findings, found, strict=True)
        if has_known_defect(card, sample) or not sample.has_dropped_shapes
    ]
    parts = judged_parts(card, [sample for sample, _ in pairs], [finding for _, finding in pairs])
    return with_thresholds(card, evidence_of(parts), card.thresholds.max_escape, card.thresholds.max_overkill)


def _best(loss: Callable[[Calibration], float], offsets: tuple[float, float]) -> Calibration:
    slope, offset = minimize(lambda pair: loss(tuple(pair)), (1.0, 0.0), bounds=(_SLOPES, offsets), method="Powell").x
    return round(float(slope), 3), round(float(offset), 3)


def _class_calibration(probabilities: Floats, truth: Ints) -> Calibration:
    """Temperature scaling. The targets are softened by one image, so a flawless result claims no certainty."""
    count, classes = probabilities.shape
    targets = (count * np.eye(classes)[truth] + 1 / classes) / (count + 1)
    return _best(lambda pair: -float((targets * np.log(class_chances(probabilities, pair) + 1e-12)).sum()), (0, 0))


def _box_calibration(scores: Floats, hits: Floats) -> Calibration:
    """Platt scaling to the chance that a box is real."""
    scores, hits = scores[scores >= _FITTED_FROM], hits[scores >= _FITTED_FROM]
    if not hits.any():
        return 1.0, 0.0
    targets = np.where(hits, (hits.sum() + 1) / (hits.sum() + 2), 1 / (len(hits) - hits.sum() + 2))

    def loss(pair: Calibration) -> float:
        chances = box_chances(scores, pair)
        return -float(targets @ np.log(chances) + (1 - targets) @ np.log(1 - chances + 1e-12))

    return _best(loss, _OFFSETS)
