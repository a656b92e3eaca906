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
    """One class's detections over all images, strongest first."""

    scores: Floats
    """(N,)"""
    images: Ints
    """(N,)"""
    hits: Flags
    """(N, IoU thresholds)"""
    truths: Ints
    """(images,): labelled boxes in each."""


def match_coco(found: Floats, truth: Floats, thresholds: Floats = COCO_IOUS) -> Ints:
    """(N, thresholds): the truth that each detection takes, or -1. Strongest first, each takes the best unused one."""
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
    """At IoU 0.5 with inclusive pixel corners. A detection has one try, at its best truth, even if that is used."""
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


def _ranking(scores: Sequence[Floats], hits: Sequence[Flags], truths: Sequence[int]) -> Ranking:
    joined = np.concatenate(scores)
    order = np.argsort(-joined, kind="stable")
    images = np.repeat(np.arange(len(scores)), [len(part) for part in scores])
    return Ranking(joined[order], images[order], np.concatenate(hits)[order], np.array(truths))


def _envelope(ranking: Ranking, threshold: int, weights: Floats) -> tuple[Floats, Floats]:
    """Recall at each hit, and the best precision at that recall or beyond."""
    at_hits = np.flatnonzero(ranking.hits[:, threshold])
    counted = weights[ranking.images[: at_hits.max(initial=0) + 1]]
    found = counted[at_hits].cumsum()
    precision = found / np.maximum(counted.cumsum()[at_hits], 1e-12)
    return found / max(float(weights @ ranking.truths), 1e-12), np.maximum.accumulate(precision[::-1])[::-1]


def precision_curve(ranking: Ranking, threshold: int = 0, weights: Floats | None = None) -> Floats:
    """Precision at `RECALL_STEPS`, whose mean is COCO's average precision. `weights` count each image."""
    recall, precision = _envelope(ranking, threshold, np.ones(len(ranking.truths)) if weights is None else weights)
    return np.append(precision, 0.0)[np.searchsorted(recall, RECALL_STEPS)]


def all_point_ap(ranking: Ranking) -> float:
    recall, precision = _envelope(ranking, 0, np.ones(len(ranking.truths)))
    return float(np.diff(recall, prepend=0) @ precision)


def _means_at(rankings: Sequence[Ranking], score: float, weights: Floats) -> dict[str, float]:
    """At IoU 0.5, for detections of at least `score`; each figure is a mean over the classes."""
    counts = []
    for ranking in rankings:
        counted = weights[ranking.images] * (ranking.scores >= score)
        counts.append((counted @ ranking.hits[:, 0], counted.sum(), weights @ ranking.truths))
    precision, recall, f1 = precision_recall_f1(*np.array(counts).T)
    return {"precision": float(precision.mean()), "recall": float(recall.mean()), "f1": float(f1.mean())}


def coco_figures(rankings: Sequence[Ranking], score: float, weights: Floats | None = None) -> dict[str, float]:
    """Means over the classes that have labelled boxes; empty if none has."""
    weights = np.ones(len(rankings[0].truths)) if weights is None else weights
    present = [ranking for ranking in rankings if weights @ ranking.truths > 0]
    if not present:
        return {}
    ap = np.array([[precision_curve(r, t, weights).mean() for t in range(len(COCO_IOUS))] for r in present])
    return {"map50": float(ap[:, 0].mean()), "map50_95": float(ap.mean()), **_means_at(present, score, weights)}


def voc_figures(rankings: Sequence[Ranking], score: float) -> dict[str, float]:
    """As `coco_figures`, with the area under the whole curve as average precision."""
    present = [ranking for ranking in rankings if ranking.truths.any()]
    if not present:
        return {}
    mean_ap = float(np.mean([all_point_ap(ranking) for ranking in present]))
    return {"map": mean_ap, **_means_at(present, score, np.ones(len(present[0].truths)))}


def best_f1_score(rankings: Sequence[Ranking], fallback: float = 0.25) -> float:
    """The score threshold with the best F1 over all boxes; of those within a point of it, the middle one."""
    scores = np.concatenate([ranking.scores for ranking in rankings])
    hits = np.concatenate([ranking.hits[:, 0] for ranking in rankings])
    candidates = np.arange(2, 96) / 100
    kept = scores >= candidates[:, None]
    truths = np.full(len(candidates), sum(float(ranking.truths.sum()) for ranking in rankings))
    f1 = precision_recall_f1((kept & hits).sum(1), kept.sum(1), truths)[2]
    near_best = candidates[f1 >= f1.max() - 0.01]
    return float(near_best[(len(near_best) - 1) // 2]) if f1.max() > 0 else fallback
