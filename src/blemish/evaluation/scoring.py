"""Running a model over labelled images, and turning what it finds into figures with intervals."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from blemish.core.arrays import Floats, Ints
from blemish.core.boxes import Boxes
from blemish.core.results import Result
from blemish.core.threads import map_in_runs
from blemish.data.dataset import FEW_EXAMPLES, Dataset, Sample
from blemish.evaluation.outcome import Evaluation, Mistake
from blemish.evaluation.parts import judged_parts, under_rules
from blemish.evaluation.promise import score_verdicts
from blemish.metrics import classification, detection
from blemish.metrics.intervals import bootstrap
from blemish.runtime.model import Model
from blemish.runtime.model_file import Card
from blemish.runtime.scores import box_chances
from blemish.runtime.verdicts import Finding, judge

_PAPER_SCORE = 0.5


def find_all(model: Model, samples: Sequence[Sample]) -> list[Finding]:
    def find_run(run: list[Sample]) -> list[Finding]:
        return list(map(model.find, model.read_in_stages(sample.content() for sample in run)))

    return list(map_in_runs(find_run, samples))


@dataclass(frozen=True)
class _Observed:
    card: Card
    samples: Sequence[Sample]
    results: list[Result]
    groups: Ints


def score(model: Model, dataset: Dataset, split: str) -> Evaluation:
    """Every sample must be readable, and the data's classes must be among the model's."""
    card = model.card
    samples = [under_rules(card, sample) for sample in dataset.samples]
    find_all(model, samples[:2])  # compiling the network is no part of its speed
    started = time.perf_counter()
    findings = find_all(model, samples)
    seconds = time.perf_counter() - started
    results = [judge(card, f, s.name) for s, f in zip(samples, findings, strict=True)]
    groups = np.unique([sample.group or sample.name for sample in samples], return_inverse=True)[1]
    observed = _Observed(card, samples, results, groups)
    evaluation = Evaluation(card.task, split, card.classes, len(samples), int(groups.max()) + 1)
    evaluation.images_per_second = len(samples) / seconds
    if card.task == "classify":
        _score_classes(evaluation, observed)
    else:
        _score_boxes(evaluation, observed, [cast(Boxes, finding.found) for finding in findings], dataset.classes)
    score_verdicts(evaluation, card, judged_parts(card, samples, findings))
    if tiled := sum(finding.tiles > 0 for finding in findings):
        evaluation.notes.append(f"{tiled} of the images were cut into tiles.")
    unit = "images" if card.task == "classify" else "boxes"
    if few := [
        f"{name} ({n})" for name, n in dataset.counts().items() if n < FEW_EXAMPLES and (n or not card.good_only)
    ]:
        evaluation.notes.append(
            f"Figures mean little for classes with under {FEW_EXAMPLES} {unit} here: {', '.join(few)}."
        )
    return evaluation


def _score_classes(evaluation: Evaluation, observed: _Observed) -> None:
    classes = evaluation.classes
    truth = np.array([classes.index(sample.labels[0]) for sample in observed.samples])
    predicted = np.array([classes.index(str(result.label)) for result in observed.results])

    def figures(weights: Floats | None = None) -> dict[str, float]:
        return classification.overall_figures(classification.confusion_matrix(truth, predicted, len(classes), weights))

    confusion = classification.confusion_matrix(truth, predicted, len(classes))
    evaluation.figures, evaluation.intervals = figures(), bootstrap(figures, observed.groups, evaluation.groups)
    evaluation.confusion = confusion.astype(int).tolist()
    for name, row, precision, recall, f1 in zip(
        classes, confusion, *classification.class_figures(confusion), strict=True
    ):
        values = {"precision": float(precision), "recall": float(recall), "f1": float(f1)}
        evaluation.per_class[name] = {"images": int(row.sum()), **(values if row.any() else dict.fromkeys(values))}
    wrong = [(s, r) for s, r in zip(observed.samples, observed.results, strict=True) if s.label != r.label]
    # An escape is the worst mistake; after those, the surest.
    wrong.sort(key=lambda pair: (pair[1].verdict != "pass", -(pair[1].score or 0)))
    evaluation.mistakes = [Mistake(s, r, f"{s.label}, taken for {r.label} ({r.score:.2f})") for s, r in wrong]


def _score_boxes(evaluation: Evaluation, observed: _Observed, found: list[Boxes], scored: Sequence[str]) -> None:
    classes, threshold = evaluation.classes, observed.card.score_threshold
    paper_score = float(box_chances(np.array(_PAPER_SCORE), observed.card.calibration))  # the paper's is uncalibrated
    is_scored = np.array([name in scored for name in classes])
    found = [boxes[is_scored[boxes.classes]] for boxes in found]
    truth = [sample.boxes(classes) for sample in observed.samples]
    difficult = [np.array([shape.difficult for shape in sample.shapes], bool) for sample in observed.samples]
    coco, voc = (
        detection.rank_coco(found, truth, len(classes)),
        detection.rank_voc(found, truth, difficult, len(classes)),
    )
    evaluation.figures = detection.coco_figures(coco, threshold)
    if evaluation.figures:
        box_count = sum(map(len, truth))
        evaluation.intervals = bootstrap(
            lambda w: detection.coco_figures(coco, threshold, w), observed.groups, box_count
        )
    else:
        evaluation.notes.append("These images have no labelled boxes, so there is no precision or recall to give.")
    for name, by_coco, by_voc in zip(classes, coco, voc, strict=True):
        if name not in scored:
            continue
        values = {
            key.replace("map", "ap"): value for key, value in detection.coco_figures([by_coco], threshold).items()
        }
        values |= {
            f"voc_{key.replace('map', 'ap')}": value
            for key, value in detection.voc_figures([by_voc], paper_score).items()
        }
        blank = dict.fromkeys(("ap50", "ap50_95", "precision", "recall", "f1"))
        evaluation.per_class[name] = {"boxes": int(by_coco.truths.sum()), **blank, **values}
        if by_coco.truths.any():
            evaluation.curves[name] = detection.precision_curve(by_coco)
    evaluation.voc = detection.voc_figures(voc, paper_score) or None
    evaluation.mistakes = _box_mistakes(observed, coco)


def _box_mistakes(observed: _Observed, rankings: Sequence[detection.Ranking]) -> list[Mistake]:
    count = len(observed.samples)
    missed, false = np.zeros(count, int), np.zeros(count, int)
    for ranking in rankings:
        listed, hit = ranking.scores >= observed.card.score_threshold, ranking.hits[:, 0]
        missed += ranking.truths - np.bincount(ranking.images[listed & hit], minlength=count)
        false += np.bincount(ranking.images[listed & ~hit], minlength=count)
    escaped = (missed > 0) & np.array([result.verdict == "pass" for result in observed.results])
    return [
        Mistake(
            observed.samples[i],
            observed.results[i],
            f"{missed[i]} missed, {false[i]} false{', passed' * int(escaped[i])}",
        )
        for i in np.argsort(-(missed + false + 2 * escaped), kind="stable")
        if missed[i] + false[i]
    ]
