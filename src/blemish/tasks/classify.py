"""Classification: one class for the whole image. A prediction is the classes' probabilities, (classes,)."""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from blemish.core.arrays import Floats, Ints, Size, Window
from blemish.core.card import NEUTRAL_CALIBRATION, Calibration, Card, Rules
from blemish.core.errors import BlemishError
from blemish.core.results import Result
from blemish.data.classes import ANOMALY
from blemish.data.dataset import Sample
from blemish.data.suspects import Suspect
from blemish.tasks.base import Minimiser, Mistake, Scored, Scores, Task
from blemish.tasks.class_scoring import CLASS_FIGURES, score_classes


class ClassifyTask(Task[Floats]):
    """A model that sorts images into classes, of which one may be the good one."""

    title = "classification"
    risk_meaning = "the chance of any defect"
    unit = "images"
    metric = "accuracy"
    class_figures = CLASS_FIGURES
    study_figures = ("accuracy", "macro_f1")
    least_agreement = 0.99

    @property
    def can_pass(self) -> bool:
        return self.card.good_class is not None

    @property
    def crop(self) -> Window | None:
        return self.card.rules.region

    @property
    def decision_boundary(self) -> float:
        return 0.5

    def check_rules(self, rules: Rules) -> None:
        super().check_rules(rules)
        if rules.min_size:
            raise BlemishError("A classifier finds no boxes, so it has no smallest size. Train a detector for that.")
        if rules.region != self.card.rules.region:
            raise BlemishError("A classifier learns its region. Train again with --region.")

    def decode(self, outputs: Sequence[Floats], size: Size, min_score: float, is_tile: bool) -> Floats:
        return outputs[0]

    def merge_tiles(self, tiles: Sequence[tuple[Floats, Window]], size: Size, scale: Floats) -> Floats:
        return max((probabilities for probabilities, _ in tiles), key=lambda each: self.risk(self.calibrate(each)))

    def calibrate(self, prediction: Floats) -> Floats:
        return temperature_scaled(prediction, self.card.calibration)

    def risk(self, prediction: Floats) -> float:
        chances, good = zip(self.card.classes, prediction.tolist(), strict=True), self.card.good_class
        return sum(chance for name, chance in chances if name != good)

    def describe(self, prediction: Floats, result: Result, passes: bool, min_score: float | None) -> None:
        index = int(prediction.argmax())
        result.label, result.score = self.card.classes[index], round(float(prediction[index]), 6)

    def score(self, images: Sequence[Scored[Floats]], classes: Sequence[str]) -> Scores:
        scores = score_classes(self.card, images, classes)
        scores.mistakes = _mistakes([image for image in images if image.sample.label in classes])
        return scores

    def suspects(self, sample: Sample, original: Sample, prediction: Floats) -> Iterator[Suspect]:
        best, classes = int(prediction.argmax()), self.card.classes
        if sample.label not in (None, classes[best]):
            own, rival = float(prediction[classes.index(sample.labels[0])]), float(prediction[best])
            message = f"it is labelled {sample.label} ({own:.2f}) but looks like {classes[best]} ({rival:.2f})"
            yield Suspect("wrong-label", sample.name, round(rival - own, 4), message)

    def fit_calibration(
        self, samples: Sequence[Sample], predictions: Sequence[Floats], minimise: Minimiser
    ) -> tuple[Card, list[Floats]]:
        raw, truth = np.array(predictions), self._class_numbers(samples)
        calibration = fit_temperature(raw, truth, minimise) if len(set(truth)) > 1 else NEUTRAL_CALIBRATION
        validation = {self.metric: float((raw.argmax(1) == truth).mean())}
        card = self.card.changed(calibration=calibration, validation=validation)
        return card, list(temperature_scaled(raw, calibration))

    def agreement(self, reference: Sequence[Floats], other: Sequence[Floats]) -> float:
        return float(np.mean(np.argmax(reference, 1) == np.argmax(other, 1)))

    def _class_numbers(self, samples: Sequence[Sample]) -> Ints:
        return np.array([self.card.classes.index(sample.labels[0]) for sample in samples])


class GoodOnlyClassifyTask(ClassifyTask):
    """A classifier that learned from good parts and the defects that were painted on them."""

    is_good_only = True
    most_defect_novelty = 10  # a broken part reaches several times the limit of good ones
    catch_all_class = ANOMALY

    def describe(self, prediction: Floats, result: Result, passes: bool, min_score: float | None) -> None:
        super().describe(prediction, result, passes, min_score)
        if not passes:
            result.label, result.score = ANOMALY, round(self.risk(prediction), 6)


def temperature_scaled(probabilities: Floats, calibration: Calibration) -> Floats:
    """Return probabilities, (..., classes), with their logits multiplied by the calibration's slope."""
    powers = probabilities.astype(float) ** calibration[0]
    return cast(Floats, powers / powers.sum(-1, keepdims=True))


def fit_temperature(probabilities: Floats, truth: Ints, minimise: Minimiser) -> Calibration:
    """Fit temperature scaling. The targets are softened by one image, so a flawless result claims no certainty."""
    count, classes = probabilities.shape
    targets = (count * np.eye(classes)[truth] + 1 / classes) / (count + 1)
    return minimise(
        lambda pair: -float((targets * np.log(temperature_scaled(probabilities, pair) + 1e-12)).sum()), (0, 0)
    )


def _mistakes(images: Sequence[Scored[Floats]]) -> list[Mistake]:
    wrong = [(sample, result) for sample, _, result in images if sample.label != result.label]
    # An escape is the worst mistake; after those, the surest.
    wrong.sort(key=lambda pair: (pair[1].verdict != "pass", -(pair[1].score or 0)))
    return [Mistake(s, r, f"{s.label}, taken for {r.label} ({r.score:.2f})") for s, r in wrong]
