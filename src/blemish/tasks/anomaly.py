"""Anomaly detection: a heat map of how unlike the good parts each place is. A prediction is `Anomalies`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from blemish.core.arrays import Floats, Size, Window
from blemish.core.card import NEUTRAL_CALIBRATION, Card, Rules
from blemish.core.errors import BlemishError
from blemish.core.heat_maps import HeatMap
from blemish.core.results import Detection, Result
from blemish.data.classes import ANOMALY
from blemish.data.dataset import Sample
from blemish.data.suspects import Suspect
from blemish.metrics.roc import auroc
from blemish.tasks.base import Minimiser, Mistake, Scored, Scores, Task
from blemish.tasks.class_scoring import CLASS_FIGURES, score_classes

_MOST_BOXES = 20
_OUTLINE = 0.8
"""A region that only just reaches the threshold is outlined at this share of the highest heat."""
_CORE = 0.5
"""A box surrounds what is at least this share of its own region's peak, since strong heat spreads beyond a defect."""
_HOT_BETWEEN = (0.3, 0.5)
"""Where the cells of good parts end, whatever the targets have made of the pass threshold."""
_LEAST_SPREAD = 0.02


class Anomalies(NamedTuple):
    """An image's anomaly score, which is near the highest value of its heat map."""

    score: float
    heat: HeatMap


class AnomalyTask(Task[Anomalies]):
    """A model that knows what good parts look like, and shows where an image departs from them."""

    title = "anomaly detection"
    risk_meaning = "the anomaly score, which is about the highest value of the heat map"
    unit = "images"
    metric = "auroc"
    class_figures = CLASS_FIGURES
    study_figures = ("auroc",)
    least_agreement = 0.95
    is_good_only = True
    has_heat_map = True
    defects_tested_by = "cross-fitted or validation"
    catch_all_class = ANOMALY

    @property
    def decision_boundary(self) -> None:
        return None

    def check_rules(self, rules: Rules) -> None:
        super().check_rules(rules)
        if rules.min_size:
            raise BlemishError("A heat map is too coarse to measure a defect. Train a detector to use --min-size.")

    def decode(self, outputs: Sequence[Floats], size: Size, min_score: float, is_tile: bool) -> Anomalies:
        cells, score = outputs[0], float(outputs[1])
        if math.isnan(score):  # what was not understood never passes
            cells, score = np.nan_to_num(cells, nan=1), 1.0
        return Anomalies(score, HeatMap(size, ((cells, (0, 0, *size)),)))

    def merge_tiles(self, tiles: Sequence[tuple[Anomalies, Window]], size: Size, scale: Floats) -> Anomalies:
        x, y = scale.tolist()
        grids = tuple((found.heat.tiles[0][0], (x0 * x, y0 * y, x1 * x, y1 * y)) for found, (x0, y0, x1, y1) in tiles)
        return Anomalies(max(found.score for found, _ in tiles), HeatMap(size, grids))

    def calibrate(self, prediction: Anomalies) -> Anomalies:
        """Apply the region. The network's scores are on one scale already, so they are not calibrated further."""
        if self.card.rules.region is None:
            return prediction
        heat = replace(prediction.heat, region=self.card.rules.region)
        inside, anywhere = (float(each.coarse().max()) for each in (heat, prediction.heat))
        return Anomalies(prediction.score * (inside / anywhere if anywhere else 1), heat)

    def risk(self, prediction: Anomalies) -> float:
        return prediction.score

    def describe(self, prediction: Anomalies, result: Result, passes: bool, min_score: float | None) -> None:
        risk = prediction.score
        if not passes:
            result.label, result.score = ANOMALY, round(risk, 6)
        elif result.verdict == "pass":  # a picture that cannot be judged is not called good
            result.label, result.score = self.card.good_class, round(1 - risk, 6)
        least = self.card.thresholds.pass_below if min_score is None else min_score
        if not passes or risk >= least:
            result.detections = hot_regions(prediction, least)

    def explains_novelty(self, prediction: Anomalies, novelty: float) -> bool:
        # A defect leaves most of the view cold. Another product does not.
        is_hot = prediction.heat.tiles[0][0] >= np.clip(self.card.thresholds.pass_below, *_HOT_BETWEEN)
        return bool(is_hot.mean() < 0.5) or super().explains_novelty(prediction, novelty)

    def heat_map(self, prediction: Anomalies) -> HeatMap:
        return prediction.heat

    def score(self, images: Sequence[Scored[Anomalies]], classes: Sequence[str]) -> Scores:
        scores = score_classes(self.card, images, classes)
        good, labelled = self.card.good_class, [image for image in images if image.sample.label in classes]
        missed = [image for image in labelled if image.sample.label != good and image.result.label != ANOMALY]
        flagged = [image for image in labelled if image.sample.label == good and image.result.label == ANOMALY]
        missed.sort(key=lambda image: (image.result.verdict != "pass", image.prediction.score))
        flagged.sort(key=lambda image: -image.prediction.score)
        scores.mistakes = [
            Mistake(
                sample, result, f"{sample.source_label or sample.label}: {result.verdict} at risk {found.score:.2f}"
            )
            for sample, found, result in (*missed, *flagged)
        ]
        return scores

    def suspects(self, sample: Sample, original: Sample, prediction: Anomalies) -> Iterator[Suspect]:
        excess = prediction.score - self.card.thresholds.pass_below
        if sample.label is not None and (sample.label == self.card.good_class) == (excess >= 0):
            looks = "anomalous" if excess >= 0 else "good"
            message = f"it is labelled {original.label or sample.label} but looks {looks} (risk {prediction.score:.2f})"
            yield Suspect("wrong-label", sample.name, round(abs(excess), 4), message)

    def fit_calibration(
        self, samples: Sequence[Sample], predictions: Sequence[Anomalies], minimise: Minimiser
    ) -> tuple[Card, list[Anomalies]]:
        is_defective = np.array([sample.label != self.card.good_class for sample in samples])
        value = auroc(np.array([found.score for found in predictions]), is_defective)
        validation = {} if value is None else {self.metric: value}
        return self.card.changed(calibration=NEUTRAL_CALIBRATION, validation=validation), list(predictions)

    def agreement(self, reference: Sequence[Anomalies], other: Sequence[Anomalies]) -> float:
        """Return the share of the variance in this model's scores that the other network's scores reproduce."""
        own, theirs = (np.array([found.score for found in each]) for each in (reference, other))
        return max(0.0, 1 - float(np.square(own - theirs).mean()) / max(float(own.var()), _LEAST_SPREAD**2))


def hot_regions(prediction: Anomalies, least: float) -> list[Detection]:
    """Return a box around the hottest region, and around each other that scores `least` or more, strongest first.

    The hottest region has the image's score, and the others have theirs in proportion to their peaks.
    """
    score, heat_map = prediction
    heat, bounds = heat_map.coarse(), heat_map.region or (0, 0, *heat_map.size)
    if (peak := float(heat.max())) <= 0 or score <= 0:
        return [Detection(ANOMALY, round(score, 6), (0, 0, *heat_map.size))]
    is_hot = heat >= peak * min(least / score, _OUTLINE)
    count, numbers, stats, _ = cv2.connectedComponentsWithStats(is_hot.view(np.uint8))
    peaks = np.zeros(count)
    np.maximum.at(peaks, numbers[is_hot].astype(int), heat[is_hot])
    scale, found = np.tile(np.divide(heat_map.size, heat.shape[::-1]), 2), list[Detection]()
    for number in 1 + np.argsort(-peaks[1:], kind="stable")[:_MOST_BOXES]:
        if (own := score * float(peaks[number]) / peak) < least and found:
            break
        left, top, width, height = stats[number, :4].tolist()
        area = np.s_[top : top + height, left : left + width]
        core = (numbers[area] == number) & (heat[area] >= _CORE * peaks[number])
        x, y, width, height = cv2.boundingRect(core.view(np.uint8))
        corners = scale * (left + x, top + y, left + x + width, top + y + height)
        x0, y0, x1, y1 = corners.clip(bounds[:2] * 2, bounds[2:] * 2).round(2).tolist()
        found.append(Detection(ANOMALY, round(own, 6), (x0, y0, x1, y1)))
    return found
