"""Running a model over labelled images, and turning what it finds into figures with intervals."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from blemish.calibration.escape_bound import score_verdicts
from blemish.calibration.parts import JudgedPart, evidence_of, judged_parts, part_name, under_rules
from blemish.calibration.selection import Selection
from blemish.core.card import Card
from blemish.core.results import Result
from blemish.data.classes import named, sounds_good
from blemish.data.dataset import FEW_EXAMPLES
from blemish.evaluation.pixels import add_pixel_auroc
from blemish.evaluation.result import Evaluation
from blemish.inference.model import Model
from blemish.inference.verdicts import judge
from blemish.metrics.roc import auroc, auroc_with_interval
from blemish.tasks.base import Mistake, Scored


def score(model: Model, selection: Selection) -> Evaluation:
    """Run the model over the selected images, and compute every figure."""
    card, task, dataset = model.card, model.task, selection.dataset
    samples = [under_rules(card, sample) for sample in dataset.samples]
    model.find_all(samples[:2])  # the time that compiling the network takes is not its speed
    started = time.perf_counter()
    findings = model.find_all(samples)
    seconds = time.perf_counter() - started
    images = [Scored(s, f.prediction, judge(task, f, s.name)) for s, f in zip(samples, findings, strict=True)]
    uses = Counter(selection.seen.get(sample.group) for sample in samples)
    evaluation = Evaluation(
        **vars(task.score(images, dataset.classes)),
        task=card.task,
        split=selection.split,
        classes=card.classes,
        images=len(samples),
        groups=len({sample.group or sample.name for sample in samples}),
        images_per_second=len(samples) / seconds,
        thresholds=card.thresholds,
        trained_on=uses["train"],
        calibrated_on=uses["val"],
        unreadable=list(selection.unreadable),
    )
    evaluation.mistakes[:0] = [
        Mistake(sample, result, "a defect of another class, passed")
        for sample, _, result in images
        if sample.has_dropped_shapes and not sample.labels and result.verdict == "pass"
    ]
    parts, unread = judged_parts(card, samples, findings, selection.data_classes), _unread_parts(card, selection)
    if task.can_pass:  # without a good class, every risk is 1
        _add_auroc(evaluation, parts)
    add_pixel_auroc(evaluation, images, card.good_class)
    if task.catch_all_class:
        evaluation.per_kind = _per_kind(images, card.good_class)
    evaluation.parts, evaluation.caveat = [*parts, *unread], _caveat(evaluation, selection)
    evaluation.promise = score_verdicts(evaluation, card, parts, unread, evaluation.caveat)
    evaluation.risks = evidence_of(parts)
    if tiled := sum(finding.tiles > 0 for finding in findings):
        evaluation.notes.append(f"{tiled} of the images were cut into tiles.")
    counts = {name: n for name, n in dataset.counts().items() if n or name != task.catch_all_class}
    if few := ", ".join(f"{name} ({n})" for name, n in counts.items() if n < FEW_EXAMPLES):
        evaluation.notes.append(f"Figures mean little for classes with under {FEW_EXAMPLES} {task.unit} here: {few}.")
    return evaluation


def _add_auroc(evaluation: Evaluation, parts: Sequence[JudgedPart]) -> None:
    """Add how well the risk tells defective parts from good ones, if there are both."""
    risks, is_defective = np.array([part.risk for part in parts]), np.array([part.is_defective for part in parts])
    groups = np.unique([part.group for part in parts], return_inverse=True)[1]
    if found := auroc_with_interval(risks, is_defective, groups):
        evaluation.figures["auroc"], evaluation.intervals["auroc"] = found


def _per_kind(images: Sequence[Scored[Any]], good_class: str | None) -> dict[str, dict[str, float | None]]:
    """Return the figures of each kind of defect, under the data's own class names."""
    good = [image.result.risk for image in images if image.sample.label == good_class]
    kinds: dict[str, list[Result]] = defaultdict(list)
    for sample, _, result in images:
        if sample.label != good_class and (kind := sample.source_label or sample.label):
            kinds[kind].append(result)
    figures: dict[str, dict[str, float | None]] = {}
    for kind, results in sorted(kinds.items()):
        risks = np.array([*good, *(result.risk for result in results)])
        figures[kind] = {
            "images": len(results),
            "recall": sum(result.verdict != "pass" for result in results) / len(results),
            "auroc": auroc(risks, np.arange(len(risks)) >= len(good)),
        }
    return figures


def _caveat(evaluation: Evaluation, selection: Selection) -> str | None:
    """Say why these images cannot vouch for new parts, if they cannot."""
    if evaluation.trained_on:
        return f"the model trained on {evaluation.trained_on} of these images, or on others of the same parts"
    if evaluation.calibrated_on:
        return f"the thresholds were set on {evaluation.calibrated_on} of these images, or on others of the same parts"
    if selection.has_leak:
        return "the weights have learned from some of these images, or from copies of them"
    if selection.split == "train":
        return "this is the training split"
    if selection.left_out:
        return f"--classes left out {', '.join(selection.left_out)}, which `blemish evaluate` counts as defects"
    return None


def _unread_parts(card: Card, selection: Selection) -> list[JudgedPart]:
    """Return a part in review for each unreadable image. It is taken as good unless its folder names a defect."""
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
