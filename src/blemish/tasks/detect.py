"""Detection: a box around each defect. A prediction is `Boxes`, with the strongest first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from blemish.core.arrays import Flags, Floats, Size, Window
from blemish.core.boxes import Boxes
from blemish.core.card import NEUTRAL_CALIBRATION, Calibration, Card
from blemish.core.nms import LOWEST_SCORE, nms
from blemish.core.results import Detection, Result
from blemish.core.tile_merging import MERGED_FROM, View, merge_views
from blemish.data.dataset import Sample
from blemish.data.suspects import Suspect
from blemish.metrics.detection import best_f1_score, coco_figures, rank_coco
from blemish.tasks.base import Minimiser, Outline, Scored, Scores, Task
from blemish.tasks.box_rules import apply_rules
from blemish.tasks.box_scoring import box_suspects, score_boxes

_PAPER_SCORE = 0.5
"""The uncalibrated score at which the YOLOv4-CBAM paper gives precision and recall."""
_FITTED_FROM = 0.02
_OFFSETS = (-3.0, 3.0)


class DetectTask(Task[Boxes]):
    """A model that finds each defect and its class. An image without boxes is a good part."""

    title = "detection"
    risk_meaning = "the score of the strongest box"
    unit = "boxes"
    metric = "map50"
    class_figures = ("ap50", "ap50_95", "precision", "recall", "f1")
    study_figures = ("map50", "map50_95", "images_per_second")
    least_agreement = 0.95

    @property
    def decision_boundary(self) -> float:
        return self.card.score_threshold

    def decode(self, outputs: Sequence[Floats], size: Size, min_score: float, is_tile: bool) -> Boxes:
        # The strongest box gives the risk, however weak it is. Under rules, any box may be the strongest that counts.
        has_rules = self.card.rules.region or self.card.rules.min_size
        strongest = LOWEST_SCORE if has_rules else float(outputs[1].max(initial=LOWEST_SCORE))
        least = min(raw_score_for(min_score, self.card.calibration), strongest)
        # A weak piece of a defect can still join a strong one in the next tile.
        return nms(outputs[0], outputs[1], size, min(least, MERGED_FROM) if is_tile else least, self.card.nms_iou)

    def merge_tiles(self, tiles: Sequence[tuple[Boxes, Window]], size: Size, scale: Floats) -> Boxes:
        boxes = merge_views([View(found.moved(*window[:2]), np.array(window, float)) for found, window in tiles])
        return replace(boxes, corners=boxes.corners * np.tile(scale, 2))

    def calibrate(self, prediction: Boxes) -> Boxes:
        if not len(prediction):
            return prediction
        scores = platt_scaled(prediction.scores, self.card.calibration)
        return apply_rules(self.card, Boxes(prediction.corners, prediction.classes, scores))

    def risk(self, prediction: Boxes) -> float:
        return float(prediction.scores[0]) if len(prediction) else 0.0

    def describe(self, prediction: Boxes, result: Result, passes: bool, min_score: float | None) -> None:
        classes, risk = self.card.classes, self.risk(prediction)
        # By default, an image that does not pass shows the box that stopped it.
        least = min(self.card.score_threshold, 1 if passes else risk) if min_score is None else min_score
        corners = prediction.corners.round(2).tolist()
        result.detections = [
            Detection(classes[index], round(score, 6), tuple(box))
            for index, score, box in zip(prediction.classes.tolist(), prediction.scores.tolist(), corners, strict=True)
            if score >= least
        ]
        if len(prediction) and not passes:
            result.label, result.score = classes[prediction.classes[0]], round(risk, 6)

    def located(self, prediction: Boxes) -> tuple[Boxes, list[Outline]]:
        return prediction, []

    def score(self, images: Sequence[Scored[Boxes]], classes: Sequence[str]) -> Scores:
        paper_score = float(platt_scaled(np.array(_PAPER_SCORE), self.card.calibration))
        scores = score_boxes(self.card, images, classes, paper_score)
        for name, row in scores.per_class.items():
            scores.per_class[name] = dict.fromkeys((self.unit, *self.class_figures)) | row
        return scores

    def suspects(self, sample: Sample, original: Sample, prediction: Boxes) -> Iterator[Suspect]:
        return box_suspects(self.card, sample, original, prediction)

    def fit_calibration(
        self, samples: Sequence[Sample], predictions: Sequence[Boxes], minimise: Minimiser
    ) -> tuple[Card, list[Boxes]]:
        classes = self.card.classes
        # The neutral calibration still lifts every score above the lowest one; take that out again.
        raw = [replace(boxes, scores=(boxes.scores - LOWEST_SCORE) / (1 - LOWEST_SCORE)) for boxes in predictions]
        rankings = rank_coco(raw, [sample.boxes(classes) for sample in samples], len(classes))
        scores, hits = np.concatenate([r.scores for r in rankings]), np.concatenate([r.hits[:, 0] for r in rankings])
        calibration = fit_platt(scores, hits, minimise)
        rankings = [replace(ranking, scores=platt_scaled(ranking.scores, calibration)) for ranking in rankings]
        listed = best_f1_score(rankings)
        card = self.card.changed(
            calibration=calibration, score_threshold=listed, validation=coco_figures(rankings, listed)
        )
        return card, [replace(boxes, scores=platt_scaled(boxes.scores, calibration)) for boxes in raw]

    def agreement(self, reference: Sequence[Boxes], other: Sequence[Boxes]) -> float:
        """Return the other network's mAP50, with the boxes that this model would list standing in for labels."""
        least = raw_score_for(self.card.score_threshold, self.card.calibration)
        listed = [boxes[boxes.scores >= least] for boxes in reference]
        return coco_figures(rank_coco(other, listed, len(self.card.classes)), 0).get(self.metric, 0.0)


def platt_scaled(scores: Floats, calibration: Calibration) -> Floats:
    """Return each box's chance of being real. None falls below the lowest listed score, so no box is lost."""
    hit = scores ** calibration[0] * math.exp(calibration[1])
    return cast(Floats, LOWEST_SCORE + (1 - LOWEST_SCORE) * hit / (hit + np.abs(1 - scores) ** calibration[0]))


def raw_score_for(chance: float, calibration: Calibration) -> float:
    """Return a network's score just below the one that `platt_scaled` turns into `chance`."""
    odds = (max(0.0, chance - LOWEST_SCORE) / max(1e-9, 1 - chance) / math.exp(calibration[1])) ** (1 / calibration[0])
    return max(LOWEST_SCORE, 0.999 * float(odds / (1 + odds)))


def fit_platt(scores: Floats, hits: Flags, minimise: Minimiser) -> Calibration:
    """Fit Platt scaling to boxes' scores, (N,), and whether each matched a label, (N,)."""
    scores, hits = scores[scores >= _FITTED_FROM], hits[scores >= _FITTED_FROM]
    if not hits.any():
        return NEUTRAL_CALIBRATION
    targets = np.where(hits, (hits.sum() + 1) / (hits.sum() + 2), 1 / (len(hits) - hits.sum() + 2))

    def loss(pair: Calibration) -> float:
        chances = platt_scaled(scores, pair)
        return -float(targets @ np.log(chances) + (1 - targets) @ np.log(1 - chances + 1e-12))

    return minimise(loss, _OFFSETS)
