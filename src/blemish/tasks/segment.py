"""Segmentation: an outline and measurements for each defect. A prediction is a `Segmentation`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from blemish.core.arrays import Floats, Size, Window
from blemish.core.boxes import Boxes
from blemish.core.card import NEUTRAL_CALIBRATION, Card, Rules
from blemish.core.errors import BlemishError
from blemish.core.polygons import simplified
from blemish.core.results import Allowance, Detection, Result
from blemish.data.class_maps import class_map
from blemish.data.dataset import Sample
from blemish.data.suspects import Suspect
from blemish.metrics.segmentation import pixel_confusion, pixel_figures
from blemish.tasks.allowances import allowance, exceeds, pixel_limits, plausible, width_error, with_chains_in_doubt
from blemish.tasks.base import Minimiser, Outline, Scored, Scores, Task
from blemish.tasks.mask_scoring import CLASS_FIGURES, labelled_defects, mask_suspects, score_masks
from blemish.tasks.probability_maps import Defect, Maps, joined_tiles
from blemish.tasks.segmentation import Segmentation

_SURE = 0.5
_IN_DOUBT = 0.45
"""The risk of a defect that is too near a limit to tell. It can neither pass nor fail."""
_FAINT_LEVELS = {0.25: _IN_DOUBT, 0.1: 0.1, 0.03: 0.03}
"""Allowed defects are measured again at each probability, in case they go on faintly. One then over has that risk."""
_ALLOWED_RISK = 0.002
_OUTLINED_SHARE = 0.7
_MOST_DEFECTS = 500


class SegmentTask(Task[Segmentation]):
    """A model that outlines and measures each defect. A part is good if all its defects are within the limits."""

    title = "segmentation"
    risk_meaning = "the score of the strongest defect that is not within the limits"
    unit = "defects"
    metric = "pixel_f1"
    class_figures = CLASS_FIGURES
    study_figures = ("pixel_f1", "miou", "images_per_second")
    least_agreement = 0.95
    has_mask = True
    highest_pass = _IN_DOUBT

    @property
    def decision_boundary(self) -> float:
        return _SURE

    def check_rules(self, rules: Rules) -> None:
        if rules.min_size:
            raise BlemishError("A segmenter measures each defect. Use --allow, as in pit.length=6, not --min-size.")

    def decode(self, outputs: Sequence[Floats], size: Size, min_score: float, is_tile: bool) -> Segmentation:
        defect, classes = outputs
        if np.isnan(defect.max()) or np.isnan(classes.max()):  # what was not understood never passes
            defect, classes = np.ones_like(defect), np.full_like(classes, 1 / len(classes))
        return Segmentation(size, Maps(size, defect, classes))

    def merge_tiles(self, tiles: Sequence[tuple[Segmentation, Window]], size: Size, scale: Floats) -> Segmentation:
        width, height = np.divide(size, scale).round().astype(int).tolist()
        views = [(found.maps, window) for found, window in tiles if found.maps]
        return Segmentation(size, joined_tiles(views, size, (width, height)))

    def calibrate(self, prediction: Segmentation) -> Segmentation:
        """Find and measure the defects, and judge them by the rules. The network's scores are taken as they are."""
        maps = prediction.maps
        assert maps is not None
        pieces = sorted(maps.pieces(_SURE, self.card.rules.region), key=lambda piece: -piece.score)
        sure = [maps.measured(piece) for piece in pieces[:_MOST_DEFECTS] if piece.score >= _SURE]
        judged = [(defect, self._allowance(defect, maps)) for defect in sure]
        if any(standing == "within" for _, standing in judged):
            judged = with_chains_in_doubt(self.card, judged)
        judged.sort(key=_risk_of, reverse=True)
        risk = max(map(_risk_of, judged), default=0.0)
        if len(pieces) > _MOST_DEFECTS:  # the others were not measured
            risk = max(risk, _IN_DOUBT)
        faint, risk = (None, risk) if risk else self._faint_defect(maps)
        return Segmentation(maps.size, None, tuple(judged), faint, risk)

    def _allowance(self, defect: Defect, maps: Maps) -> Allowance:
        card = self.card
        own, *rivals = (pixel_limits(card, card.classes[index]) for index in (defect.index, *defect.rivals))
        smallest, largest = plausible(defect, maps.size)
        # A smaller image than usual may be a shrunken copy, to which the model's scale does not apply.
        shrunk = max(1.0, float(np.divide(card.image_size or maps.size, maps.size).min()))
        return allowance(smallest, largest.scaled(shrunk), own, rivals)

    def _faint_defect(self, maps: Maps) -> tuple[Defect | None, float]:
        """Return the strongest sign of a defect that is not allowed, and its risk, in an image that has no sure one."""
        region = self.card.rules.region
        highest, score = maps.peak(region)
        if highest < min(_FAINT_LEVELS):
            return None, score
        if not self.card.rules.allow:
            strongest = max(maps.pieces(min(_SURE, _OUTLINED_SHARE * highest), region), key=lambda piece: piece.score)
            return maps.measured(strongest), strongest.score
        for level, risk_if_over in _FAINT_LEVELS.items():
            for piece in sorted(maps.pieces(level, region), key=lambda piece: -piece.score)[:_MOST_DEFECTS]:
                defect = maps.measured(piece)
                limits = pixel_limits(self.card, self.card.classes[defect.index])
                if exceeds(defect.dimensions, limits):
                    risk = min(defect.score, risk_if_over if limits else _IN_DOUBT)
                    return replace(defect, score=risk), risk
        return None, _ALLOWED_RISK * score

    def risk(self, prediction: Segmentation) -> float:
        return prediction.risk

    def describe(self, prediction: Segmentation, result: Result, passes: bool, min_score: float | None) -> None:
        listed = [pair for pair in prediction.defects if pair[0].score >= (min_score or 0)]
        # By default, an image that does not pass shows what stopped it.
        if (faint := prediction.faint) and (not passes if min_score is None else faint.score >= min_score):
            listed.insert(0, (faint, "near"))
        result.detections = [self._detection(*pair) for pair in listed]
        result.extras = result.extras._replace(outlines=prediction.outlines)
        worst = faint or next((defect for defect, _ in prediction.defects), None)
        if not passes and worst:
            result.label, result.score = self.card.classes[worst.index], round(prediction.risk, 6)
            result.reason = (
                "too near a limit to tell" if prediction.risk == _IN_DOUBT and prediction.defects else result.reason
            )
        elif result.verdict == "pass" and prediction.defects:
            result.reason = "within the limits"

    def _detection(self, defect: Defect, standing: Allowance) -> Detection:
        name, scale, size = self.card.classes[defect.index], self.card.rules.mm_per_pixel, defect.dimensions
        in_mm = size.scaled(scale) if scale else None
        return Detection(
            name,
            round(defect.score, 6),
            defect.box,
            outline=simplified(defect.polygon),
            area_px=round(size.area, 1),
            length_px=round(size.length, 2),
            width_px=round(size.width, 2),
            total_length_px=round(size.total_length, 2),
            area_mm2=in_mm and _significant(in_mm.area),
            length_mm=in_mm and _significant(in_mm.length),
            width_mm=in_mm and _significant(in_mm.width),
            allowance=standing if name in self.card.rules.allow else None,
        )

    def located(self, prediction: Segmentation) -> tuple[Boxes, list[Outline]]:
        defects = [defect for defect, _ in prediction.defects]
        corners = np.reshape([defect.box for defect in defects], (-1, 4))
        boxes = Boxes(corners, np.array([d.index for d in defects], int), np.array([d.score for d in defects]))
        return boxes, [Outline(defect.polygon, defect.dimensions.width, width_error(defect)) for defect in defects]

    def is_defective(self, sample: Sample) -> bool:
        """Return whether a labelled defect, measured as a predicted one is, exceeds the limits of its class."""
        can_measure = all(shape.outline and shape.label in self.card.classes for shape in sample.shapes)
        if not (can_measure and sample.shapes and (self.card.rules.allow or self.card.rules.region)):
            return super().is_defective(sample)
        found = labelled_defects(sample, self.card)
        return any(
            exceeds(defect.dimensions, pixel_limits(self.card, self.card.classes[defect.index])) for defect in found
        )

    def score(self, images: Sequence[Scored[Segmentation]], classes: Sequence[str]) -> Scores:
        return score_masks(self.card, images, classes, self.is_defective)

    def suspects(self, sample: Sample, original: Sample, prediction: Segmentation) -> Iterator[Suspect]:
        return mask_suspects(self.card, sample, original, prediction)

    def fit_calibration(
        self, samples: Sequence[Sample], predictions: Sequence[Segmentation], minimise: Minimiser
    ) -> tuple[Card, list[Segmentation]]:
        classes = self.card.classes
        pairs = zip(samples, predictions, strict=True)
        counts = sum(pixel_confusion(class_map(s, classes), found.class_map(), len(classes)) for s, found in pairs)
        validation = pixel_figures(np.asarray(counts))
        return self.card.changed(calibration=NEUTRAL_CALIBRATION, score_threshold=_SURE, validation=validation), list(
            predictions
        )

    def agreement(self, reference: Sequence[Segmentation], other: Sequence[Segmentation]) -> float:
        """Return the other network's pixel F1, with this model's masks standing in for labels."""
        pairs, count = zip(reference, other, strict=True), len(self.card.classes)
        counts = sum(pixel_confusion(own.class_map(), theirs.class_map(), count) for own, theirs in pairs)
        return pixel_figures(np.asarray(counts)).get(self.metric, 0.0)


def _risk_of(judged: tuple[Defect, Allowance]) -> float:
    defect, standing = judged
    return {"within": 0.0, "near": _IN_DOUBT, "over": defect.score}[standing]


def _significant(value: float) -> float:
    return float(f"{value:.5g}")
