"""From what the network found to pass, review or fail."""

from blemish.core.arrays import Floats, Size
from blemish.core.boxes import Boxes
from blemish.core.results import Detection, Result
from blemish.runtime.model_file import Card

Finding = Floats | Boxes
"""A classifier's probabilities, or a detector's boxes with the strongest first."""


def judge(card: Card, finding: Finding, image: str | None, size: Size, min_score: float) -> Result:
    """`min_score` decides which boxes are listed, and nothing else."""
    result = Result(image=image, width=size[0], height=size[1], verdict="fail", reason="defect found")
    if isinstance(finding, Boxes):
        rows = zip(finding.classes.tolist(), finding.scores.tolist(), finding.corners.round(2).tolist(), strict=True)
        result.detections = [
            Detection(card.classes[index], round(score, 6), tuple(box))
            for index, score, box in rows
            if score >= min_score
        ]
        if len(finding) and finding.scores[0] >= card.score_threshold:
            result.label, result.score = card.classes[finding.classes[0]], round(float(finding.scores[0]), 6)
        else:
            result.verdict, result.reason = "pass", "no defect found"
    else:
        index = int(finding.argmax())
        result.label, result.score = card.classes[index], round(float(finding[index]), 6)
        if result.label == card.good_class:
            result.verdict, result.reason = "pass", "good class"
    return result


def unreadable(image: str | None, error: Exception) -> Result:
    return Result(image=image, verdict="review", reason="unreadable image", error=str(error))
