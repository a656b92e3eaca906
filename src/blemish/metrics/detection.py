"""Matching detections to labelled boxes, and average precision, by COCO's rules and by Pascal VOC's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from blemish.core.arrays import Flags, Floats, Ints
from blemish.core.boxes import Boxes, pairwise_iou
from blemish.metrics.classification import precision_recall_f1

COCO_IOUS = np.linspace(0.5, 0.95, 10)
RECALL_STEPS = np.linspace(0, 1, 101)
_COCO_MOST_PER_CLASS = 100


@dataclass(frozen=True)
class Ranking:
    """The N detections of one class over all images, strongest first, and whether each is correct."""

    scores: Floats
    """(N,): each detection's score."""
    images: Ints
    """(N,): the index of each detection's image."""
    hits: Flags
    """(N, IoU thresholds): whether each detection is a true positive."""
    truths: Ints
    """(images,): the number of labelled boxes in each image."""


def match_coco(found: Floats, truth: Floats, thresholds: Floats = COCO_IOUS) -> Ints:
    """Match (N, 4) detections, sorted strongest first, to (M, 4) labelled boxes by COCO's rule.

    Each detection takes the best box that is still free. Return that box's index, or -1, as (N, thresholds).
    """
    taken_by = np.full((len(found), len(thresholds)), -1)
    if not len(found) or not len(truth):
        return taken_by
    ious = pairwise_iou(found, truth)
    free = np.ones((len(thresholds), len(truth)), bool)
    rows = np.arange(len(thresholds))
    for index in np.flatnonzero(ious.max(1) >= thresholds.min()):
        offered = np.where(free, ious[index], -1)
        best = len(truth) - 1 - offered[:, ::-1].argmax(1)  # COCO gives a tie to the later box
        matched = offered[rows, best] >= thresholds
        taken_by[index, matched] = best[matched]
        free[rows[matched], best[matched]] = False
    return taken_by


def rank_coco(found: Sequence[Boxes], truth: Sequence[Boxes], class_count: int) -> list[Ranking]:
    """Match each image's detections to its labelled boxes by COCO's rules, and return a ranking for each class."""
    rankings = []
    for index in range(class_count):
        kept = [boxes[boxes.classes == index].strongest_first()[:_COCO_MOST_PER_CLASS] for boxes in found]
        labelled = [boxes.corners[boxes.classes == index] for boxes in truth]
        hits = [match_coco(boxes.corners, corners) >= 0 for boxes, corners in zip(kept, labelled, strict=True)]
        rankings.append(_ranking([boxes.scores for boxes in kept], hits, [len(corners) for corners in labelled]))
    return rankings


def rank_voc(
    found: Sequence[Boxes], truth: Sequence[Boxes], difficult: Sequence[Flags], class_count: int
) -> list[Ranking]:
    """Match each image's detections to its labelled boxes by Pascal VOC's rules, and return a ranking for each class.

    The IoU threshold is 0.5, with inclusive pixel corners. A detection is compared only with the box that it overlaps
    most, and is wrong if that box is taken. Difficult boxes, and detections of them, are not counted.
    """
    inclusive = np.array([0, 0, 1, 1])
    rankings = []
    for index in range(class_count):
        scores, hits, counts = [], [], []
        for boxes, labelled, is_difficult in zip(found, truth, difficult, strict=True):
            boxes, own = boxes[boxes.classes == index].strongest_first(), labelled.classes == index
            hit, counted = np.zeros(len(boxes), bool), np.ones(len(boxes), bool)
            if own.any() and len(boxes):
                ious = pairwise_iou(boxes.corners + inclusive, labelled.corners[own] + inclusive)
                best, close = ious.argmax(1), np.flatnonzero(ious.max(1) >= 0.5)
                hit[close[np.unique(best[close], return_index=True)[1]]] = True
                counted[close] = ~is_difficult[own][best[close]]
            scores.append(boxes.scores[counted])
            hits.append(hit[counted, None])
            counts.append(int((own & ~is_difficult).sum()))
        rankings.append(_ranking(scores, hits, counts))
    return rankings


def box_confusion(found: Sequence[Boxes], truth: Sequence[Boxes], class_count: int) -> Ints:
    """Count boxes by their true class, in rows, and the class that they were given. Both have a last one for none.

    Boxes are matched at IoU 0.5, first within each class, so that the diagonal holds COCO's true positives.
    """
    counts = np.zeros((class_count + 1, class_count + 1), np.int64)
    for boxes, labelled in zip(found, truth, strict=True):
        boxes = boxes.strongest_first()
        given, is_free = np.full(len(labelled), class_count), np.ones(len(boxes), bool)
        for classes in (*np.unique(labelled.classes), np.arange(class_count)):
            offered = np.flatnonzero(is_free & np.isin(boxes.classes, classes))
            wanted = np.flatnonzero((given == class_count) & np.isin(labelled.classes, classes))
            taken = match_coco(boxes.corners[offered], labelled.corners[wanted], COCO_IOUS[:1])[:, 0]
            matched = offered[taken >= 0]
            given[wanted[taken[taken >= 0]]], is_free[matched] = boxes.classes[matched], False
        np.add.at(counts, (labelled.classes, given), 1)
        np.add.at(counts[class_count], boxes.classes[is_free], 1)
    return counts


def _ranking(scores: Sequence[Floats], hits: Sequence[Flags], truths: Sequence[int]) -> Ranking:
    joined = np.concatenate(scores)
    order = np.argsort(-joined, kind="stable")
    images = np.repeat(np.arange(len(scores)), [len(own) for own in scores])
    return Ranking(joined[order], images[order], np.concatenate(hits)[order], np.array(truths))


def _precision_envelope(ranking: Ranking, threshold: int, weights: Floats) -> tuple[Floats, Floats]:
    """Return the recall at each true positive, and the best precision at that recall or beyond."""
    at_hits = np.flatnonzero(ranking.hits[:, threshold])
    counted = weights[ranking.images[: at_hits.max(initial=0) + 1]]
    found = counted[at_hits].cumsum()
    precision = found / np.maximum(counted.cumsum()[at_hits], 1e-12)
    return found / max(float(weights @ ranking.truths), 1e-12), np.maximum.accumulate(precision[::-1])[::-1]


def precision_curve(ranking: Ranking, threshold: int = 0, weights: Floats | None = None) -> Floats:
    """Return the (101,) precisions at `RECALL_STEPS`, whose mean is COCO's average precision.

    `threshold` is an index into the IoU thresholds. `weights` (images,) say how often each image counts.
    """
    recall, precision = _precision_envelope(
        ranking, threshold, np.ones(len(ranking.truths)) if weights is None else weights
    )
    return np.append(precision, 0.0)[np.searchsorted(recall, RECALL_STEPS)]


def all_point_ap(ranking: Ranking) -> float:
    """Return the area under the whole precision-recall curve, which is Pascal VOC's average precision since 2010."""
    recall, precision = _precision_envelope(ranking, 0, np.ones(len(ranking.truths)))
    return float(np.diff(recall, prepend=0) @ precision)


def _means_at(rankings: Sequence[Ranking], score: float, weights: Floats) -> dict[str, float]:
    """Return precision, recall and F1 at IoU 0.5 for detections of at least `score`, as means over the classes."""
    counts = []
    for ranking in rankings:
        counted = weights[ranking.images] * (ranking.scores >= score)
        counts.append((counted @ ranking.hits[:, 0], counted.sum(), weights @ ranking.truths))
    precision, recall, f1 = precision_recall_f1(*np.array(counts).T)
    return {"precision": float(precision.mean()), "recall": float(recall.mean()), "f1": float(f1.mean())}


def coco_figures(rankings: Sequence[Ranking], score: float, weights: Floats | None = None) -> dict[str, float]:
    """Return mAP50, mAP50-95, and the precision, recall and F1 of the detections of at least `score`.

    Each is a mean over the classes that have labelled boxes. The result is empty if none has.
    """
    weights = np.ones(len(rankings[0].truths)) if weights is None else weights
    present = [ranking for ranking in rankings if weights @ ranking.truths > 0]
    if not present:
        return {}
    ap = np.array([[precision_curve(r, t, weights).mean() for t in range(len(COCO_IOUS))] for r in present])
    return {"map50": float(ap[:, 0].mean()), "map50_95": float(ap.mean()), **_means_at(present, score, weights)}


def voc_figures(rankings: Sequence[Ranking], score: float) -> dict[str, float]:
    """Return Pascal VOC's mAP, with precision, recall and F1 as `coco_figures` gives them."""
    present = [ranking for ranking in rankings if ranking.truths.any()]
    if not present:
        return {}
    mean_ap = float(np.mean([all_point_ap(ranking) for ranking in present]))
    return {"map": mean_ap, **_means_at(present, score, np.ones(len(present[0].truths)))}


def best_f1_score(rankings: Sequence[Ranking], fallback: float = 0.25) -> float:
    """Return the score threshold with the best F1 over all boxes, or `fallback` if no detection is correct.

    Of the thresholds whose F1 is within 0.01 of the best, the middle one is chosen.
    """
    scores = np.concatenate([ranking.scores for ranking in rankings])
    hits = np.concatenate([ranking.hits[:, 0] for ranking in rankings])
    candidates = np.arange(2, 96) / 100
    kept = scores >= candidates[:, None]
    truths = np.full(len(candidates), sum(float(ranking.truths.sum()) for ranking in rankings))
    f1 = precision_recall_f1((kept & hits).sum(1), kept.sum(1), truths)[2]
    near_best = candidates[f1 >= f1.max() - 0.01]
    return float(near_best[(len(near_best) - 1) // 2]) if f1.max() > 0 else fallback
