"""From what the network found to pass, review or fail."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from blemish.core.arrays import Floats, Size, Window
from blemish.core.boxes import Boxes
from blemish.core.card import Card
from blemish.core.results import VERDICTS, Detection, Result
from blemish.inference.rules import counted as counted
from blemish.inference.rules import part_of as part_of

UNFAMILIAR = "unfamiliar image"


@dataclass(frozen=True, slots=True)
class Finding:
    prediction: Floats | Boxes
    """A classifier's probabilities, or a detector's boxes with the strongest first."""
    size: Size
    ood_reason: str | None = None
    """What makes the image unfamiliar."""
    tiles: int = 0
    novelty: float = 0.0
    """The distance of its strangest view from the training images, where 1 is the limit."""
    unseen: tuple[Window, ...] = ()
    """The areas that the objection is about, in the image's pixels."""
    seen_risk: float | None = None
    """Despite an objection: the risk of the views that could be judged, if most could."""
    page: int = 1


def risk(card: Card, found: Floats | Boxes) -> float:
    """The figure that the thresholds are set on."""
    if isinstance(found, Boxes):
        return float(found.scores[0]) if len(found) else 0.0
    return sum(chance for name, chance in zip(card.classes, found.tolist(), strict=True) if name != card.good_class)


def judge(card: Card, finding: Finding, image: str | None, min_score: float | None = None, root: str = "") -> Result:
    """`min_score` decides which boxes are listed, and nothing else."""
    found, limits, (width, height) = finding.prediction, card.thresholds, finding.size
    result = Result(image=image, width=width, height=height, verdict="review", reason="possible defect")
    result.tiles, result.part, result.page = finding.tiles, part_of(card, image, root), finding.page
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
    trusted = level if finding.ood_reason is None else finding.seen_risk
    if passes and finding.ood_reason is None:
        result.verdict, result.reason = "pass", "no defect found"
    elif names_a_defect and limits.fail_from is not None and trusted is not None and trusted >= limits.fail_from:
        result.verdict, result.reason = "fail", "defect found"
    elif finding.ood_reason is not None:
        result.reason = f"{UNFAMILIAR}: {finding.ood_reason}"
    return result


def worst_page(card: Card, pages: Sequence[Finding]) -> Finding:
    """Return the finding with the worst verdict, and among equals the highest risk, with its page number."""
    ranks = [(VERDICTS.index(judge(card, page, None).verdict), risk(card, page.prediction)) for page in pages]
    index = ranks.index(max(ranks))
    return replace(pages[index], page=index + 1)


def unreadable(card: Card, image: str | None, error: Exception, root: str = "") -> Result:
    part = part_of(card, image, root)
    return Result(image=image, verdict="review", reason="unreadable image", error=str(error), part=part)
