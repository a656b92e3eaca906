"""Setting where parts pass and fail, and checking the factory's rules."""

from collections import defaultdict

import msgspec

from blemish.core.card import Card, Evidence, Limits, Rules, Thresholds
from blemish.core.errors import BlemishError
from blemish.core.files import matched
from blemish.data.classes import model_class
from blemish.metrics.intervals import parts_to_promise
from blemish.metrics.thresholds import expected_high_cut, high_cut, low_cut
from blemish.tasks import task_for

_GOOD_ONLY_REVIEW = 0.05
"""The share of good parts that are held back for the sake of defects that nobody has seen yet."""
_EVEN = 0.5


def with_thresholds(card: Card, evidence: Evidence, max_escape: float, max_overkill: float) -> Card:
    """Set both thresholds so that the targets are ceilings, or as cautiously as the evidence allows."""
    for name, rate in (("escape", max_escape), ("overkill", max_overkill)):
        if not 0 < rate < 1:
            raise BlemishError(f"The {name} rate must lie between 0 and 1, not {rate:g}. For 5%, give 0.05.")
    task, has_overkill_target = task_for(card), card.thresholds.has_overkill_target
    # Whatever escapes are allowed, nothing passes that the model itself takes for a defect.
    boundary = [] if task.decision_boundary is None else [task.decision_boundary]
    pass_limits, fail_limits = [*boundary], [*boundary]
    escape_ceiling = overkill_ceiling = None
    if evidence.good:
        cut, overkill_ceiling = high_cut(evidence.good, evidence.good_groups, max_overkill)
        fail_limits.append(cut)
    if evidence.defective:
        cut, escape_ceiling = low_cut(evidence.defective, evidence.defective_groups, max_escape)
        pass_limits.append(cut)
    # Known defects, however obvious, say nothing about other kinds. A lower threshold keeps the ceiling on escapes.
    if evidence.good and (task.is_good_only or not evidence.defective):
        # A ceiling on reviews would raise the threshold, and let more unseen defects pass.
        pass_limits.append(expected_high_cut(evidence.good, _GOOD_ONLY_REVIEW))
    if evidence.under_other_rules:
        escape_ceiling = overkill_ceiling = None
    pass_below = min(min(pass_limits, default=_EVEN), task.highest_pass)
    can_fail = bool(fail_limits) and (not task.is_good_only or bool(evidence.defective) or has_overkill_target)
    thresholds = Thresholds(
        pass_below=pass_below,
        fail_from=max(pass_below, *fail_limits) if can_fail else None,
        max_escape=max_escape,
        max_overkill=max_overkill,
        has_overkill_target=has_overkill_target,
        escape_ceiling=escape_ceiling,
        overkill_ceiling=overkill_ceiling if can_fail else 0.0,
        more_defective_parts=parts_to_promise(max_escape, 0, evidence.defective_groups),
        more_good_parts=parts_to_promise(max_overkill, 0, evidence.good_groups) if can_fail else 0,
        evidence=evidence,
    )
    return card.changed(thresholds=thresholds)


def ceilings_in_words(card: Card) -> list[str]:
    """Say what the validation parts guarantee about each threshold, and how many more a target needs."""
    limits, evidence = card.thresholds, card.thresholds.evidence
    if not task_for(card).can_pass:
        return []
    if evidence.under_other_rules:
        return ["The thresholds were set under other rules, so no ceiling holds. Run `blemish calibrate` with DATA."]
    if limits.more_defective_parts is None:
        return ["The thresholds aim at their targets only on average. `blemish calibrate` makes them ceilings."]

    def said(threshold: str, rate: str, kind: str, count: int, target: float, ceiling: float | None, more: int) -> str:
        source = task_for(card).defects_tested_by if kind == "defective" else "validation"
        aim, start = f"{100 * target:g}%", f"The {threshold} threshold rests on {count or 'no'} {kind} {source} parts"
        need = f"The target of {aim} needs {more} more."
        if ceiling is None:
            return f"{start}, so no ceiling on {rate} is known. {need}"
        if more:
            return f"{start}, which support a ceiling of only {ceiling:.1%} on {rate}. {need}"
        return f"{start}, which support the ceiling of {aim} on {rate}."

    escapes = (evidence.defective_groups, limits.max_escape, limits.escape_ceiling, limits.more_defective_parts)
    overkill = (evidence.good_groups, limits.max_overkill, limits.overkill_ceiling, limits.more_good_parts or 0)
    lines = [said("pass", "escapes", "defective", *escapes)]
    if task_for(card).is_good_only and not evidence.defective:
        lines = [
            f"The pass threshold rests on {evidence.good_groups} good parts and no defective ones, so the escape rate "
            f"is unknown. The target of {100 * limits.max_escape:g}% needs {limits.more_defective_parts} of those."
        ]
    if limits.fail_from is not None:
        lines.append(said("fail", "overkill", "good", *overkill))
    else:
        lines.append("No part fails until `blemish calibrate` is given defective parts, or --max-overkill.")
    if limits.pass_below <= min(evidence.good, default=0):
        lines.append("No good validation part would pass: the model does not tell them from defects. Train it further.")
    return lines


def checked_rules(rules: Rules, card: Card) -> Rules:
    """Validate the rules, and return them with class names spelled as in the model."""
    matched(rules.part_pattern, "")  # raises if it is no pattern
    if (region := rules.region) and not (region[0] < region[2] and region[1] < region[3]):
        raise BlemishError(f"The region {list(region)} is empty. Give x0,y0,x1,y1 in pixels.")
    task_for(card).check_rules(rules)
    if empty := [name for name, limits in rules.allow.items() if limits == Limits()]:
        raise BlemishError(f"The class {empty[0]} is allowed with no limit. Give its length, width or area.")
    allow: dict[str, dict[str, float]] = defaultdict(dict)
    for name, limits in rules.allow.items():
        allow[model_class(name, card.classes)] |= msgspec.to_builtins(limits)
    sizes = {model_class(name, card.classes): size for name, size in rules.min_size.items()}
    return rules.changed({"min_size": sizes, "allow": dict(allow)})
