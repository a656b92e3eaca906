"""Escape, overkill and review rates, each with one exact upper bound, counted in independent parts."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from blemish.calibration.parts import JudgedPart, good_and_defective
from blemish.core.card import Card
from blemish.data.dataset import FEW_EXAMPLES
from blemish.metrics.intervals import exact_bound, parts_to_promise
from blemish.tasks import task_for
from blemish.tasks.base import Scores

LEAST_GOOD_PASS_RATE = 0.5
"""A model that holds back most good parts has few escapes without telling good from bad."""


class EscapeBound(msgspec.Struct, frozen=True):
    """What an evaluation shows about the escape rate, which is the share of defective parts that pass.

    Every count and rate is of independent parts: duplicates and shots of one part count once.
    """

    max_escape: float
    """The model's target for the escape rate, between 0 and 1."""
    defective_parts: int
    """How many defective parts were scored."""
    good_parts: int
    """How many good parts were scored."""
    good_pass_rate: float | None
    """The share of good parts that passed. None if no good part was scored."""
    escape_bound: float | None
    """With 95% confidence, the escape rate is at most this. None if no defective part was scored."""
    more_defective_parts: int
    """How many more defective parts must be tested, none escaping, to bring the bound down to `max_escape`."""
    statement: str
    """The finding in plain sentences, as the report shows it."""
    meets_target: bool
    """Whether the bound is within `max_escape`, on parts new to the model, while at least half the good parts pass."""


class _Count(NamedTuple):
    hits: int
    total: int

    @property
    def rate(self) -> float:
        return self.hits / self.total


def _count(parts: Sequence[JudgedPart], *verdicts: str) -> _Count:
    """Count the independent parts in which any shot got one of the verdicts."""
    return _Count(len({part.group for part in parts if part.verdict in verdicts}), len({part.group for part in parts}))


def score_verdicts(
    scores: Scores,
    card: Card,
    parts: Sequence[JudgedPart],
    unread: Sequence[JudgedPart] = (),
    caveat: str | None = None,
) -> EscapeBound | None:
    """Add the three rates to `scores`, and return the bound on escapes, or None for a model that cannot pass a part.

    `unread` parts go to review. They count wherever that makes a figure worse, and nowhere else.
    A `caveat` says why these parts cannot vouch for new ones, and takes the place of any claim about the target.
    """
    if ood_count := sum(not part.is_in_distribution for part in parts):
        scores.notes.append(f"{ood_count} of {len(parts)} are unlike the training images, and go to review for that.")
    if not task_for(card).can_pass:
        return None
    good, defective = good_and_defective(parts)
    escapes, overkill, reviews = _count(defective, "pass"), _count(good, "fail"), _count([*parts, *unread], "review")
    held = _count([*good, *good_and_defective(unread)[0]], "review", "fail")
    good_pass_rate = (held.total - held.hits) / held.total if good else None
    bound = _escape_bound(card.thresholds.max_escape, escapes, overkill.total, good_pass_rate, caveat)
    if escapes.total + overkill.total < len(parts):
        scores.notes.append(
            "Rates count related images, such as a burst, as one part. It escapes if any of its defective images "
            "passes, is overkill if any good one fails, and is reviewed if any is."
        )
    if not good:
        return bound
    if overkill.total < FEW_EXAMPLES:
        scores.notes.append(f"The overkill rate means little: there are only {overkill.total} good parts here.")
    for name, count in (("escape_rate", escapes), ("overkill_rate", overkill), ("review_rate", reviews)):
        if count.total:
            scores.figures[name], scores.intervals[name] = count.rate, (0.0, exact_bound(*count))
    return bound


def _escape_bound(
    target: float, escapes: _Count, good: int, good_pass_rate: float | None, caveat: str | None
) -> EscapeBound:
    """Compute the exact bound on the escape rate, and state in words whether it meets the target."""
    bound, more = exact_bound(*escapes) if escapes.total else None, parts_to_promise(target, *escapes)
    aim, seen = f"{100 * target:g}%", f"{escapes.hits} of {escapes.total} independent defective parts escaped"
    is_met = False
    if bound is None:
        statement = (
            "No defective part was tested, so the escape rate is unknown. "
            f"Promising {aim} takes {more} of them, none escaping."
        )
    elif caveat:
        statement = f"{seen}. That promises nothing for new parts: {caveat}."
    else:
        statement = f"{seen}, so with 95% confidence the escape rate is at most {bound:.1%}. "
        if 1 - exact_bound(escapes.total - escapes.hits, escapes.total) > target:
            statement += f"The target of {aim} is missed. Set the thresholds again on parts like these."
        elif more:
            statement += f"The target of {aim} is not shown: that takes {more} more defective parts, none escaping."
        elif good_pass_rate is None:
            statement += "No good part was tested, and a model that passes nothing would do as well. Add good parts."
        elif good_pass_rate < LEAST_GOOD_PASS_RATE:
            statement += "But most good parts do not pass either, and a model that passes nothing would do as well."
        else:
            statement, is_met = f"{statement}That meets the target of {aim}.", True
    return EscapeBound(target, escapes.total, good, good_pass_rate, bound, more, statement, is_met)
