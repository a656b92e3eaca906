"""Fitting a model's score calibration, and then its thresholds, to validation images. This needs SciPy."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from scipy.optimize import minimize

from blemish.calibration.parts import JudgedPart, evidence_of, judged_parts, under_rules
from blemish.calibration.thresholds import with_thresholds
from blemish.core.card import NEUTRAL_CALIBRATION, Calibration, Card
from blemish.data.dataset import Sample
from blemish.inference.verdicts import Finding
from blemish.tasks import task_for

_SLOPES = (0.4, 2.5)


def calibrated(
    card: Card, samples: Sequence[Sample], findings: Sequence[Finding], cross_fitted: Sequence[float] = ()
) -> Card:
    """Return the card with calibrated scores and thresholds. `findings` were made under the neutral calibration.

    `cross_fitted` are the risks of further independent defective parts, each from a scorer that did not see it.
    """
    samples = [under_rules(card, sample) for sample in samples]
    card, predictions = task_for(card).fit_calibration(samples, [f.prediction for f in findings], minimise)
    # Classes that --classes left out were taught as sound surface, so no threshold could catch them.
    pairs = [
        (sample, replace(finding, prediction=prediction))
        for sample, finding, prediction in zip(samples, findings, predictions, strict=True)
        if not sample.has_dropped_shapes or task_for(card).is_defective(sample)
    ]
    parts = judged_parts(card, [sample for sample, _ in pairs], [finding for _, finding in pairs])
    parts += [
        JudgedPart(True, risk, "review", True, f"/cross-fitted/{index}") for index, risk in enumerate(cross_fitted)
    ]
    return with_thresholds(card, evidence_of(parts), card.thresholds.max_escape, card.thresholds.max_overkill)


def minimise(loss: Callable[[Calibration], float], offsets: tuple[float, float]) -> Calibration:
    """Return the slope, and the offset within `offsets`, that give the least loss."""
    best = minimize(lambda pair: loss(tuple(pair)), NEUTRAL_CALIBRATION, bounds=(_SLOPES, offsets), method="Powell")
    return round(float(best.x[0]), 3), round(float(best.x[1]), 3)
