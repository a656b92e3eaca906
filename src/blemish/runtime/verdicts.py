"""From what the network found to pass, review or fail."""

from dataclasses import dataclass

import numpy as np

from blemish.core.arrays import Flags, Floats, Size
from blemish.core.boxes import Boxes
from blemish.core.files import matched
from blemish.core.results import Detection, Result
from blemish.runtime.model_file import Card

UNFAMILIAR = "unfamiliar image"


@dataclass(frozen=True, slots=True)
class Finding:
    found: Floats | Boxes
    """A classifier's probabilities, or a detector's boxes with the strongest first."""
    size: Size
    objection: str | None = None
    """What makes the image unfamiliar."""
    tiles: int = 0


def counted(card: Card, boxes: Boxes) -> Flags:
    """Which boxes the factory's rules count."""
    corners, rules = boxes.corners, card.rules
    least = np.array([rules.min_size.get(name, 0.0) for name in card.classes])
    counts: Flags = (corners[:, 2:] - corners[:, :2]).max(1, initial=0) >= least[boxes.classes]
    if rules.region is not None:
        counts &= (corners[:, 2:] > rules.region[:2]).all(1) & (corners[:, :2] < rules.region[2:]).all(1)
    return counts


def risk(card: Card, found: Floats | Boxes) -> float:
    """The figure that the thresholds are set on."""
    if isinstance(found, Boxes):
        return float(found.scores[0]) if len(found) else 0.0
    return sum(chance for name, chance in zip(card.classes, found.tolist(), strict=True) if name != card.good_class)


def judge(card: Card, finding: Finding, image: str | None, min_score: float | None = None) -> Result:
    """`min_score` decides which boxes are listed, and nothing else."""
    found, limits, (width, height) = finding.found, card.thresholds, finding.size
    result = Result(image=image, width=width, height=height, verdict="review", reason="possible defect")
    result.tiles, result.part = finding.tiles, part_of(card, image)
    level = risk(card, found)
    passes = level < limits.pass_below
    if isinstance(found, Boxes):
        rows = zip(found.classes.tolist(), found.scores.tolist(), found.corners.round(2).tolist(), strict=True)
        # By default, an image that does not pass shows the box that stopped it.
        least = min(card.score_threshold, 1 if passes else level) if min_score is None else min_score
        result.detections = [
            Detection(card.classes[index], round(score, 6), tuple(box)) for index, score, box in rows if score >= least
        ]
        if len(found) and not passes:
            result.label, result.score = card.classes[found.classes[0]], round(level, 6)
    else:
        index = int(found.argmax())
        result.label, result.score = card.classes[index], round(float(found[index]), 6)
    names_a_defect = result.label not in (None, card.good_class)
    if finding.objection is not None:
        result.reason = f"{UNFAMILIAR}: {finding.objection}"
    elif passes:
        result.verdict, result.reason = "pass", "no defect found"
    elif names_a_defect and limits.fail_from is not None and level >= limits.fail_from:
        result.verdict, result.reason = "fail", "defect found"
    return result


def part_of(card: Card, image: str | None) -> str | None:
    return matched(card.rules.part_pattern, image) if image else None


def unreadable(card: Card, image: str | None, error: Exception) -> Result:
    return Result(image=image, verdict="review", reason="unreadable image", error=str(error), part=part_of(card, image))
