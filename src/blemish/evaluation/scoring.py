"""Running a model over labelled images, and turning what it finds into figures with intervals."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from blemish.calibration.escape_bound import score_verdicts
from blemish.calibration.parts import JudgedPart, judged_parts, part_name, under_rules
from blemish.core.arrays import Floats, Ints
from blemish.core.boxes import Boxes
from blemish.core.card import Card
from blemish.core.results import Result
from blemish.core.threads import map_in_runs
from blemish.data.classes import named, sounds_good
from blemish.data.dataset import FEW_EXAMPLES, Dataset, Problem, Sample, Split
from blemish.evaluation.result import Evaluation, Mistake
from blemish.inference.model import Model
from blemish.inference.scores import box_chances
from blemish.inference.verdicts import Finding, judge
from blemish.metrics import classification, detection
from blemish.metrics.intervals import bootstrap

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

    @cached_property
    def groups(self) -> Ints:
        return np.unique([sample.group or sample.name for sample in self.samples], return_inverse=True)[1]

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    def only(self, is_kept: Callable[[Sample], bool]) -> "_Observed":
        kept = [index for index, sample in enumerate(self.samples) if is_kept(sample)]
        return _Observed(self.card, [self.samples[i] for i in kept], [self.results[i] for i in kept])


@dataclass(frozen=True)
class Selection:
    """The images to score, and what is known about them."""

    dataset: Dataset
    """Readable images under the model's class names. A defect of any other class sets `has_dropped_shapes`."""
    split: str
    seen: Mapping[str, Split]
    """The groups that the model trained on (`train`), or that set its thresholds (`val`)."""
    data_classes: tuple[str, ...] = ()
    """The data's own class names, which its folders may bear."""
    unreadable: Sequence[Problem] = ()
    left_out: Sequence[str] = ()
    """Classes of defects whose images may be missing from `dataset`."""


def seen_groups(dataset: Dataset, known: Mapping[str, Split]) -> dict[str, Split]:
    """Find the groups of which a model has seen any image. `known` gives the split of each digest."""
    uses: tuple[Split, ...] = ("val", "train")
    return {sample.group: use for use in uses for sample in dataset.samples if known.get(sample.digest) == use}


def score(model: Model, selection: Selection) -> Evaluation:
    """Run the model over the selected images, and compute every figure."""
    card, dataset = model.card, selection.dataset
    samples = [under_rules(card, sample) for sample in dataset.samples]
    find_all(model, samples[:2])  # compiling the network is no part of its speed
    started = time.perf_counter()
    findings = find_all(model, samples)
    seconds = time.perf_counter() - started
    results = [judge(card, f, s.name) for s, f in zip(samples, findings, strict=True)]
    observed = _Observed(card, samples, results)
    evaluation = Evaluation(card.task, selection.split, card.classes, len(samples), observed.group_count)
    evaluation.images_per_second, evaluation.unreadable = len(samples) / seconds, list(selection.unreadable)
    uses = Counter(selection.seen.get(sample.group) for sample in samples)
    evaluation.trained_on, evaluation.calibrated_on = uses["train"], uses["val"]
    if card.task == "classify":
        _score_classes(evaluation, observed, dataset.classes)
    else:
        _score_boxes(evaluation, observed, [cast(Boxes, finding.prediction) for finding in findings], dataset.classes)
    evaluation.mistakes[:0] = [
        Mistake(sample, result, "a defect of another class, passed")
        for sample, result in zip(samples, results, strict=True)
        if sample.has_dropped_shapes and not sample.labels and result.verdict == "pass"
    ]
    parts = judged_parts(card, samples, findings, selection.data_classes)
    score_verdicts(evaluation, card, parts, _unread_parts(card, selection), _caveat(evaluation, selection))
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


def _caveat(evaluation: Evaluation, selection: Selection) -> str | None:
    """Say why these images cannot vouch for new parts, if they cannot."""
    if evaluation.trained_on:
        return f"the model trained on {evaluation.trained_on} of these images, or on others of the same parts"
    if evaluation.calibrated_on:
        return f"the thresholds were set on {evaluation.calibrated_on} of these images, or on others of the same parts"
    if selection.split == "train":
        return "this is the training split"
    if selection.left_out:
        return f"--classes left out {', '.join(selection.left_out)}, which `blemish evaluate` counts as defects"
    return None


def _unread_parts(card: Card, selection: Selection) -> list[JudgedPart]:
    """An unreadable image sends its part to review. It is taken for a good one unless its folder names a defect."""
    if not selection.unreadable:
        return []
    groups = {part_name(card, s.name, selection.data_classes): s.group for s in selection.dataset.samples}
    defects = [name for name in selection.data_classes if card.source_classes.get(name, name) != card.good_class]
    parts = []
    for image in (problem.file for problem in selection.unreadable):
        part = part_name(card, image, selection.data_classes) or image
        is_defective = any(named(folder, defects) and not sounds_good(folder) for folder in image.split("/")[:-1])
        parts.append(JudgedPart(is_defective, math.nan, "review", True, groups.get(part, part)))
    return parts


def _score_classes(evaluation: Evaluation, observed: _Observed, scored: Sequence[str]) -> None:
    classes, observed = evaluation.classes, observed.only(lambda sample: sample.label in scored)
    if not observed.samples:
        return
    truth = np.array([classes.index(sample.labels[0]) for sample in observed.samples])
    predicted = np.array([classes.index(str(result.label)) for result in observed.results])

    def figures(weights: Floats | None = None) -> dict[str, float]:
        return classification.overall_figures(classification.confusion_matrix(truth, predicted, len(classes), weights))

    confusion = classification.confusion_matrix(truth, predicted, len(classes))
    evaluation.figures, evaluation.intervals = figures(), bootstrap(figures, observed.groups, observed.group_count)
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
