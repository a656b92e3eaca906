"""Sorting a model's mistakes by what they cost, and finding its weakest class."""

from typing import NamedTuple

from blemish.data.dataset import FEW_EXAMPLES
from blemish.evaluation.result import Evaluation
from blemish.inference.model import Model
from blemish.report.names import FIGURE_NAMES
from blemish.report.pages import Thumbnail
from blemish.report.thumbnails import Subject, thumbnails
from blemish.tasks.base import Mistake

_KINDS = {
    (True, "pass"): "escape",
    (False, "fail"): "overkill",
    (False, "review"): "good part in review",
    (True, "review"): "defect in review",
    (True, "fail"): "right verdict",
    (False, "pass"): "right verdict",
}
"""The kind of a mistake, by whether the image shows a defect and by its verdict. The costliest comes first."""


class ShownMistake(NamedTuple):
    """A mistake as the report shows it."""

    kind: str
    classes: list[str]
    """The classes that the labels or the model name."""
    picture: Thumbnail


def shown_mistakes(evaluation: Evaluation, model: Model) -> list[ShownMistake]:
    """Return every mistake with its picture: escapes first, then overkill. Within a kind, the worst is first."""

    def outcome(mistake: Mistake) -> tuple[bool, str]:
        return mistake.sample.has_dropped_shapes or model.task.is_defective(mistake.sample), mistake.result.verdict

    ranked = sorted(evaluation.mistakes, key=lambda mistake: list(_KINDS).index(outcome(mistake)))
    pictures = thumbnails([Subject(each.sample, each.summary, each.result) for each in ranked], model.bit_depth)
    return [
        ShownMistake(_KINDS[outcome(mistake)], _classes(mistake, evaluation.classes, bool(evaluation.per_kind)), shown)
        for mistake, shown in zip(ranked, pictures, strict=True)
    ]


def _classes(mistake: Mistake, known: tuple[str, ...], by_kind: bool) -> list[str]:
    sample, result = mistake.sample, mistake.result
    own = [sample.source_label] if sample.source_label and (by_kind or sample.label not in known) else sample.labels
    predicted = [] if by_kind else [result.label, *(found.label for found in result.detections)]
    return list(dict.fromkeys(filter(None, (*own, *predicted))))


def weakest_class(evaluation: Evaluation, model: Model) -> str | None:
    """Say which class of defect the model does worst on. Return None if there is only one, or all do equally well."""
    task = model.task
    if evaluation.per_kind:
        rows, unit, figure = evaluation.per_kind, "images", "recall"
    else:
        rows = {name: row for name, row in evaluation.per_class.items() if name != model.card.good_class}
        unit, figure = task.unit, next((n for n in task.class_figures if n.endswith("f1")), task.class_figures[0])
    values = {name: value for name, row in rows.items() if row[unit] and (value := row[figure]) is not None}
    if len(set(values.values())) < 2:
        return None
    name = min(values, key=values.__getitem__)
    count = int(rows[name][unit] or 0)
    doubt = ", which is too few to be sure" * (count < FEW_EXAMPLES)
    return f"The weakest class is {name}: {FIGURE_NAMES[figure]} {values[name]:.1%} on {count} {unit}{doubt}."
