"""Escape, overkill and review rates, with exact bounds counted in independent parts."""

from collections.abc import Sequence

from blemish.data.dataset import FEW_EXAMPLES
from blemish.evaluation.outcome import Evaluation, Promise
from blemish.evaluation.parts import JudgedPart, evidence_of, good_and_defective, independent
from blemish.metrics.intervals import exact_bound, exact_interval, parts_to_promise
from blemish.runtime.model_file import Card


def score_verdicts(evaluation: Evaluation, card: Card, parts: Sequence[JudgedPart]) -> None:
    if strange := sum(not part.is_familiar for part in parts):
        evaluation.notes.append(f"{strange} of {len(parts)} are unlike the training images, and go to review for that.")
    if card.task == "classify" and card.good_class is None:
        return
    good, defective = good_and_defective(parts)
    evaluation.risks, evaluation.promise = evidence_of(parts), _promise(card.thresholds.max_escape, good, defective)
    if not good:
        return
    if independent(good) < FEW_EXAMPLES:
        evaluation.notes.append(f"The overkill rate means little: there are only {independent(good)} good parts here.")
    rates = {"escape_rate": (defective, "pass"), "overkill_rate": (good, "fail"), "review_rate": (parts, "review")}
    for name, (among, verdict) in rates.items():
        if among:
            evaluation.figures[name] = rate = _share(among, verdict)
            evaluation.intervals[name] = exact_interval(rate, independent(among))


def _share(parts: Sequence[JudgedPart], verdict: str) -> float:
    return sum(part.verdict == verdict for part in parts) / len(parts)


def _promise(target: float, good: Sequence[JudgedPart], defective: Sequence[JudgedPart]) -> Promise:
    count, aim = independent(defective), f"{100 * target:g}%"
    rate = _share(defective, "pass") if defective else 0.0
    bound, more = exact_bound(rate, count) if defective else None, parts_to_promise(target, rate * count, count)
    if bound is None:
        statement = (
            "No defective part was tested, so the escape rate is unknown. "
            f"Promising {aim} takes {more} of them, none escaping."
        )
    else:
        statement = (
            f"{rate:.1%} escaped among {count} independent defective parts, "
            f"so with 95% confidence the escape rate is below {bound:.1%}. "
        )
        if not more:
            statement += f"That meets the target of {aim}."
        elif exact_interval(rate, count)[0] > target:
            statement += f"The target of {aim} is missed. Set the thresholds again on parts like these."
        else:
            statement += f"The target of {aim} is not shown: that takes {more} more defective parts, none escaping."
    return Promise(target, count, independent(good), _share(good, "pass") if good else None, bound, more, statement)
