"""Comparing a detector's boxes with labelled ones: figures, mistakes, and labels that look wrong."""

from collections.abc import Iterator, Sequence

import numpy as np

from blemish.core.boxes import Boxes, pairwise_iou
from blemish.core.card import Card
from blemish.data.dataset import Sample
from blemish.data.suspects import Suspect
from blemish.metrics import detection
from blemish.metrics.intervals import bootstrap
from blemish.tasks.base import Mistake, Scored, Scores, group_numbers

_TOUCHING, _SAME_BOX = 0.1, 0.5
_UNSEEN_WEIGHT = 0.5
"""A model misses real defects more often than it invents them, so a box that it cannot see ranks lower."""


def score_boxes(card: Card, images: Sequence[Scored[Boxes]], scored: Sequence[str], voc_score: float) -> Scores:
    """Score the boxes of the classes in `scored`, by COCO's rules, and by Pascal VOC's at `voc_score`."""
    classes, threshold = card.classes, card.score_threshold
    is_scored = np.array([name in scored for name in classes])
    found = [boxes[is_scored[boxes.classes]] for _, boxes, _ in images]
    samples = [image.sample for image in images]
    truth = [sample.boxes(classes) for sample in samples]
    difficult = [np.array([shape.difficult for shape in sample.shapes], bool) for sample in samples]
    coco = detection.rank_coco(found, truth, len(classes))
    voc = detection.rank_voc(found, truth, difficult, len(classes))
    listed = [boxes[boxes.scores >= threshold] for boxes in found]
    scores = Scores(
        box_confusion=detection.box_confusion(listed, truth, len(classes)).tolist(),
        figures=detection.coco_figures(coco, threshold),
        voc=detection.voc_figures(voc, voc_score) or None,
        mistakes=_mistakes(images, coco, threshold),
    )
    if scores.figures:
        scores.intervals = bootstrap(
            lambda weights: detection.coco_figures(coco, threshold, weights),
            group_numbers(images),
            sum(map(len, truth)),
        )
    else:
        scores.notes.append("These images have no labelled boxes, so there is no precision or recall to give.")
    for name, by_coco, by_voc in zip(classes, coco, voc, strict=True):
        if name not in scored:
            continue
        figures = detection.coco_figures([by_coco], threshold)
        figures |= {f"voc_{key}": value for key, value in detection.voc_figures([by_voc], voc_score).items()}
        scores.per_class[name] = {
            "boxes": int(by_coco.truths.sum()),
            **{key.replace("map", "ap"): value for key, value in figures.items()},
        }
        if by_coco.truths.any():
            scores.curves[name] = detection.precision_curve(by_coco)
    return scores


def _mistakes(
    images: Sequence[Scored[Boxes]], rankings: Sequence[detection.Ranking], threshold: float
) -> list[Mistake]:
    count = len(images)
    missed, false = np.zeros(count, int), np.zeros(count, int)
    for ranking in rankings:
        listed, hit = ranking.scores >= threshold, ranking.hits[:, 0]
        missed += ranking.truths - np.bincount(ranking.images[listed & hit], minlength=count)
        false += np.bincount(ranking.images[listed & ~hit], minlength=count)
    escaped = (missed > 0) & np.array([image.result.verdict == "pass" for image in images])
    return [
        Mistake(
            images[i].sample, images[i].result, f"{missed[i]} missed, {false[i]} false{', passed' * int(escaped[i])}"
        )
        for i in np.argsort(-(missed + false + 2 * escaped), kind="stable")
        if missed[i] + false[i]
    ]


def box_suspects(card: Card, sample: Sample, original: Sample, found: Boxes) -> Iterator[Suspect]:
    """Yield the boxes that seem to be missing, to have the wrong class, or to hold nothing."""
    truth = sample.boxes(card.classes)
    overlap = pairwise_iou(found.corners, truth.corners)
    # Boxes of classes that the model lacks are labels all the same.
    drawn = original.boxes(original.labels).corners
    is_unlabelled = pairwise_iou(found.corners, drawn).max(1, initial=0) < _TOUCHING
    missing = found[is_unlabelled & (found.scores >= card.score_threshold)]
    for (x0, y0, x1, y1), index, score in zip(
        missing.corners.round(1).tolist(), missing.classes, missing.scores.tolist(), strict=True
    ):
        message = f"the model sees {card.classes[index]} ({score:.2f}) where no box is drawn"
        yield Suspect("missing-label", sample.name, round(score, 4), message, (x0, y0, x1, y1))
    for column, shape in enumerate(sample.shapes):
        own = found.classes == truth.classes[column]
        support = float(found.scores[own & (overlap[:, column] >= _TOUCHING)].max(initial=0))
        rival = found[~own & (overlap[:, column] >= _SAME_BOX)][:1]
        if len(rival) and rival.scores[0] >= max(card.score_threshold, 2 * support):
            message = f"a {shape.label} box looks like {card.classes[rival.classes[0]]} ({rival.scores[0]:.2f})"
            yield Suspect(
                "wrong-label", sample.name, round(float(rival.scores[0]) - support, 4), message, shape.corners
            )
        elif not (overlap[:, column] >= _TOUCHING).any():
            score = round(_UNSEEN_WEIGHT * card.score_threshold, 4)
            yield Suspect(
                "unseen-box", sample.name, score, f"the model sees nothing in a {shape.label} box", shape.corners
            )
