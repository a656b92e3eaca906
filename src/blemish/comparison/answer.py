"""Whether to switch models. A switch needs a gain that is beyond chance, and evidence that escapes do not rise."""

from collections.abc import Mapping, Sequence

from blemish.calibration.escape_bound import LEAST_GOOD_PASS_RATE
from blemish.comparison.result import Change, Difference
from blemish.evaluation.answer import Answer
from blemish.metrics.intervals import exact_bound, parts_to_promise
from blemish.metrics.paired import paired_interval
from blemish.report.names import FIGURE_NAMES, format_points

SWITCH, KEEP, TRADE_OFF, UNDECIDED = "switch", "keep", "trade-off", "undecided"

_MOST_HELD = 1 - LEAST_GOOD_PASS_RATE
_HEADLINES = {
    SWITCH: "Switch: the new model is better",
    KEEP: "Keep the old model: the new one is worse",
    TRADE_OFF: "A trade-off: the new model is better in one way and worse in another",
    UNDECIDED: "Undecided: these images do not show that switching is both safe and better",
}
_MORE_PARTS = "Compare them on more labelled parts, good and defective, that neither model has seen."


def switch_answer(
    rates: Mapping[str, Difference], changed: Sequence[Change], max_escape: float, can_pass: tuple[bool, bool]
) -> Answer:
    """Decide between `switch`, `keep`, `trade-off` and `undecided`. `can_pass` is for the old and the new model."""
    if not rates:
        return _answer(UNDECIDED, ["Every image trained a model or set its thresholds, so none counts."], _MORE_PARTS)
    escapes, held = rates.get("escape_rate"), rates.get("held_rate")
    shown = {name: rate for name, rate in rates.items() if rate.is_better or rate.difference > 0 or rate is escapes}
    reasons = [_in_words(name, rate) for name, rate in shown.items()]
    reasons.append(f"Images whose verdict changed: {len(changed)}.")
    is_better, is_worse = any(r.is_better for r in rates.values()), _has_a_cost(rates)
    is_labelled = bool(escapes or held)
    # A log's reviewers saw the old model's doubts. The new one's own errors hide among the changes that nobody saw.
    if unchecked := [change.new for change in changed if change.defective is None]:
        reasons.append(
            f"Nobody has judged {len(unchecked)} of them, and the new model passes {unchecked.count('pass')} of those."
        )

    if escapes and escapes.is_worse and can_pass[0]:
        return _answer(KEEP, reasons, "Look at the new escapes, and train or calibrate the new model on such defects.")
    if (can_pass[0] and not can_pass[1]) or (held and held.is_worse and held.new > _MOST_HELD):
        reasons.append("The new model holds back most good parts, and one that passes nothing has no escapes either.")
        return _answer(KEEP, reasons, "Train the new model with more good parts like these.")
    if unchecked or not is_labelled:
        step = "Review or label the images whose verdict changed, and compare again."
        return _answer(UNDECIDED, reasons, step if unchecked else _MORE_PARTS)
    if is_worse:
        if is_better:
            return _answer(
                TRADE_OFF, reasons, "Weigh the costs of the two, or move the balance with `blemish calibrate`."
            )
        return _answer(KEEP, reasons, "Look at the verdicts that changed for the worse, and train on such parts.")
    if not is_better:
        return _answer(UNDECIDED, [*reasons, "No difference is beyond chance."], _MORE_PARTS)
    if can_pass[1] and (doubt := _doubt(escapes, held, max_escape)):
        return _answer(UNDECIDED, [*reasons, doubt[0]], doubt[1])
    if can_pass[1] and escapes and _bound(escapes) > max_escape:
        reasons.append(
            f"Better is not yet good enough: its escape rate may be as high as {_bound(escapes):.1%}, against a target "
            f"of {100 * max_escape:g}%."
        )
        return _answer(SWITCH, reasons, "Serve the new model, but let a person check what it passes for now.")
    return _answer(SWITCH, reasons, "Serve the new model, and keep the old file in case you must go back.")


def _answer(decision: str, reasons: list[str], next_step: str) -> Answer:
    return Answer(decision, _HEADLINES[decision], reasons, next_step)


def _has_a_cost(rates: Mapping[str, Difference]) -> bool:
    """Return whether any rate is worse beyond chance. Reviewing a part that used to escape is no cost."""
    reviews, caught = rates["review_rate"], rates["escape_rate"].only_old if "escape_rate" in rates else 0
    more_reviews = paired_interval(max(0, reviews.only_new - caught), reviews.only_old, reviews.parts)[0] > 0
    return more_reviews or any(rate.is_worse for rate in rates.values() if rate is not reviews)


def _doubt(escapes: Difference | None, held: Difference | None, max_escape: float) -> tuple[str, str] | None:
    """Say why a gain does not yet make a switch safe, and what would. Return None if it does."""
    if escapes is None:
        return "No defective part was tested, so escapes are unknown.", _MORE_PARTS
    if held is None:
        return "No good part was tested, and a model that passes nothing would have no escapes.", _MORE_PARTS
    if held.new > max(held.old, _MOST_HELD):
        return "The new model held back most of the good parts.", _MORE_PARTS
    if escapes.difference > 0:
        return "More defective parts escaped the new model, though that may be chance.", _MORE_PARTS
    if escapes.is_better or min(escapes.interval[1], _bound(escapes)) <= max_escape:
        return None
    doubt = f"Its escape rate may still be {100 * escapes.interval[1]:.1f} points above the old model's."
    if escapes.new:
        return doubt, _MORE_PARTS
    more = parts_to_promise(max_escape, 0, escapes.parts)
    return doubt, f"Add {more} more defective parts that neither model has seen, and compare again."


def _bound(escapes: Difference) -> float:
    """Return the upper bound on the new model's escape rate."""
    return exact_bound(round(escapes.new * escapes.parts), escapes.parts)


def _in_words(name: str, rate: Difference) -> str:
    low, high = map(format_points, rate.interval)
    return (
        f"{FIGURE_NAMES[name]}: from {rate.old:.1%} to {rate.new:.1%} of {rate.parts} parts, which is "
        f"{rate.finding} ({low} to {high} points)."
    )
