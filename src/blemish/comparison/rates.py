"""Both models' rates on the same independent parts, and their differences."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from blemish.calibration.parts import by_part
from blemish.calibration.selection import name_in_model
from blemish.comparison.result import Difference
from blemish.core.results import Result, Verdict, worst
from blemish.data.dataset import Sample
from blemish.inference.model import Model
from blemish.metrics.paired import paired_interval

Outcomes = dict[str, bool]
"""For each independent part that a rate is a share of, whether it counts in the rate."""


class _Part(NamedTuple):
    """What gets one verdict on the line: an image, or the shots that the part pattern joins."""

    group: str
    verdict: Verdict
    is_defective: bool


def outcomes(
    model: Model,
    images: Sequence[tuple[Sample, Result]],
    truth: Mapping[str, bool | None],
    data_classes: Sequence[str],
) -> dict[str, Outcomes]:
    """Return one model's outcomes for each rate. `truth` says by name which images are defective, where it is known."""

    def parts(chosen: Sequence[tuple[Sample, Result]]) -> list[_Part]:
        return [
            _Part(
                shots[0][0].group or shots[0][0].name,
                worst(*(result.verdict for _, result in shots)),
                any(truth[sample.name] for sample, _ in shots),
            )
            for shots in by_part(model.card, chosen, data_classes)
        ]

    labelled = parts([image for image in images if truth[image[0].name] is not None])
    good, defective = ([part for part in labelled if part.is_defective is kind] for kind in (False, True))
    return {
        "escape_rate": _any_shot(defective, "pass"),
        "overkill_rate": _any_shot(good, "fail"),
        "review_rate": _any_shot(parts(images), "review"),
        "held_rate": _any_shot(good, "review", "fail"),
        "class_error_rate": _class_errors(model, images),
    }


def differences(old: Mapping[str, Outcomes], new: Mapping[str, Outcomes]) -> dict[str, Difference]:
    """Pair two models' outcomes part by part. A rate with no part in common is left out."""
    found = {}
    for name in old:
        if pairs := [(hit, new[name][group]) for group, hit in old[name].items() if group in new[name]]:
            count, both = len(pairs), pairs.count((True, True))
            only_old, only_new = pairs.count((True, False)), pairs.count((False, True))
            rates = (both + only_old) / count, (both + only_new) / count, (only_new - only_old) / count
            found[name] = Difference(count, *rates, paired_interval(only_new, only_old, count), only_old, only_new)
    return found


def _any_shot(parts: Sequence[_Part], *verdicts: str) -> Outcomes:
    return dict.fromkeys((p.group for p in parts), False) | {p.group: True for p in parts if p.verdict in verdicts}


def _class_errors(model: Model, images: Sequence[tuple[Sample, Result]]) -> Outcomes:
    """Return which parts a classifier gives a wrong class, among those of classes that it knows."""
    errors: Outcomes = {}
    if model.card.task == "classify" and not model.task.catch_all_class:
        for sample, result in images:
            if sample.label and (wanted := name_in_model(sample.label, model.card)):
                errors[sample.group] = errors.get(sample.group, False) or result.label != wanted
    return errors
