"""Whether a model can go on the line, as what, why, and what to do next.

The answer follows the bounds, never the observed rates, and only on independent parts that are new to the model.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from blemish.calibration.escape_bound import LEAST_GOOD_PASS_RATE, EscapeBound
from blemish.calibration.parts import evidence_of
from blemish.metrics.intervals import parts_to_promise

if TYPE_CHECKING:
    from blemish.core.arrays import Floats
    from blemish.evaluation.result import Evaluation

AUTOMATIC, SCREENING, NOT_YET = "automatic", "screening", "not yet"

_NEARLY_ALL_GOOD_PARTS = 0.9
_COLLECT = "Collect {} parts that are new to the model, and run `blemish evaluate` on a folder of those and these."
_HEADLINES = {
    AUTOMATIC: "Automatic: it can pass and fail parts by itself",
    SCREENING: "Screening: it can pass parts, while a person checks all that it holds back",
    NOT_YET: "Not yet: a person must still check the parts that it passes",
}


class Answer(msgspec.Struct, frozen=True):
    """What a report opens with."""

    decision: str
    """A short, fixed name for the outcome."""
    headline: str
    reasons: list[str]
    next_step: str


def answer_for(evaluation: Evaluation) -> Answer:
    """Decide between `automatic`, `screening` and `not yet`."""
    if (bound := evaluation.promise) is None:
        reason = "The model has no class of good parts, so it passes nothing. It can only name a defect's kind."
        return _answer(NOT_YET, [reason], "Add a folder of good parts, and train again.")
    # The statement's own advice could contradict the next step, which is chosen from more evidence.
    reasons = [bound.statement.partition(" Set the thresholds")[0]]
    if bound.good_pass_rate is not None:
        reasons.append(
            f"{bound.good_pass_rate:.1%} of the good parts passed without review ({bound.good_parts} tested)."
        )
    if evaluation.caveat:
        step = "Run `blemish evaluate` on good and defective parts of all kinds that are new to the model."
        return _answer(NOT_YET, reasons, step)
    if not bound.meets_target:
        return _answer(NOT_YET, reasons, _step_to_screening(evaluation, bound))
    return _beyond_screening(evaluation, bound, reasons)


def trade_off(evaluation: Evaluation) -> tuple[Floats, Floats]:
    """Return the shares of defective and of good parts that pass, at each pass threshold from the lowest up.

    Parts are counted as the rates count them, so the model's own rates lie on this curve. An unfamiliar part passes at
    no threshold, nor does an unreadable good one. The evaluation must have parts of both kinds.
    """
    risks = evidence_of(
        [
            part if part.is_in_distribution and not math.isnan(part.risk) else replace(part, risk=math.inf)
            for part in evaluation.parts
            if not (part.is_defective and math.isnan(part.risk))
        ]
    )
    cuts = sorted({*risks.good, *risks.defective, math.inf})
    escaped, passed = (np.searchsorted(kind, cuts) / len(kind) for kind in (risks.defective, risks.good))
    return escaped, passed


def _answer(decision: str, reasons: list[str], next_step: str) -> Answer:
    return Answer(decision, _HEADLINES[decision], reasons, next_step)


def _step_to_screening(evaluation: Evaluation, bound: EscapeBound) -> str:
    """Name the first thing that stands between a model and its target for escapes."""
    if bound.good_pass_rate is None:
        return "Add good parts to the test, and run `blemish evaluate` again."
    if bound.good_pass_rate < LEAST_GOOD_PASS_RATE:
        return _step_to_pass_more(evaluation)
    if evaluation.figures.get("escape_rate", 0) <= bound.max_escape:
        more = f"{bound.more_defective_parts}{' more' * bool(bound.defective_parts)}"
        return _COLLECT.format(f"{more} defective")
    escaped, passed = trade_off(evaluation)
    if (kept := passed[escaped <= bound.max_escape].max()) >= LEAST_GOOD_PASS_RATE:
        return (
            f"Set the thresholds on {parts_to_promise(bound.max_escape, 0, 0)} or more defective parts with `blemish "
            f"calibrate`, and test on others. Here, a threshold strict enough would pass {kept:.0%} of the good parts."
        )
    kinds = Counter(
        label
        for sample in (mistake.sample for mistake in evaluation.mistakes if mistake.result.verdict == "pass")
        for label in ([sample.source_label] if sample.source_label else dict.fromkeys(sample.labels))
    )
    example = f", above all of the class {kinds.most_common(1)[0][0]}" if kinds else ""
    return (
        f"Train again with more defects like those that escaped{example}. "
        "No threshold that is strict enough passes even half of the good parts."
    )


def _step_to_pass_more(evaluation: Evaluation) -> str:
    held = [part for part in evaluation.parts if not part.is_defective and part.verdict != "pass"]
    if 2 * sum(not part.is_in_distribution for part in held) > len(held):
        return "Train again with good parts photographed like these. Most that were held back are unfamiliar."
    return "Train again with more examples, above all of good parts like those that were held back."


def _beyond_screening(evaluation: Evaluation, bound: EscapeBound, reasons: list[str]) -> Answer:
    """Decide whether a model that meets its target for escapes may also fail parts unattended."""
    limits = evaluation.thresholds
    if limits.fail_from is None:
        reasons.append("It fails no part: every suspect goes to review.")
        return _answer(SCREENING, reasons, "Give `blemish calibrate` some defective parts, so that it can fail parts.")
    rate, most = evaluation.figures["overkill_rate"], evaluation.intervals["overkill_rate"][1]
    failed, is_met = round(rate * bound.good_parts), most <= limits.max_overkill
    reasons.append(
        f"{failed} of the good parts failed, so the overkill rate is at most {most:.1%}. "
        f"That {'meets' if is_met else 'does not show'} the target of {100 * limits.max_overkill:g}%."
    )
    if rate > limits.max_overkill:
        step = "Set the thresholds on more good and defective parts with `blemish calibrate`, and test on others."
    elif (bound.good_pass_rate or 0) < _NEARLY_ALL_GOOD_PARTS:
        step = _step_to_pass_more(evaluation)
        reasons.append(f"Automatic use needs {_NEARLY_ALL_GOOD_PARTS:.0%} of the good parts to pass.")
    elif not is_met:
        more = parts_to_promise(limits.max_overkill, failed, bound.good_parts)
        step = _COLLECT.format(f"{more} more good")
    else:
        step = "Test on a later day's parts. These figures hold only while the product, camera and light stay the same."
        return _answer(AUTOMATIC, reasons, step)
    return _answer(SCREENING, reasons, step)
