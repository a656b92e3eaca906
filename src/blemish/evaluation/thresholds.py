"""Setting where parts pass and fail, and checking the factory's rules."""

from blemish.core.errors import BlemishError
from blemish.core.files import matched
from blemish.data.classes import model_class
from blemish.metrics.thresholds import high_cut, low_cut
from blemish.runtime.model_file import Card, Evidence, Rules, Thresholds

_GOOD_ONLY_REVIEW = 0.05


def with_thresholds(card: Card, evidence: Evidence, max_escape: float, max_overkill: float) -> Card:
    for name, rate in (("escape", max_escape), ("overkill", max_overkill)):
        if not 0 < rate < 1:
            raise BlemishError(f"The {name} rate must lie between 0 and 1, not {rate:g}. For 5%, give 0.05.")
    # Whatever escapes are allowed, nothing passes that the model itself takes for a defect.
    pass_below = even = card.score_threshold if card.task == "detect" else 0.5
    fail_from: float | None = even
    if evidence.good:
        fail_from = max(even, high_cut(evidence.good, evidence.good_groups, max_overkill))
    if evidence.defective:
        pass_below = min(even, low_cut(evidence.defective, evidence.defective_groups, max_escape))
    elif evidence.good:
        pass_below = min(even, high_cut(evidence.good, evidence.good_groups, _GOOD_ONLY_REVIEW))
    thresholds = Thresholds(
        pass_below=pass_below,
        fail_from=None if card.good_only else fail_from,
        max_escape=max_escape,
        max_overkill=max_overkill,
        evidence=evidence,
    )
    return card.changed(thresholds=thresholds)


def checked_rules(rules: Rules, card: Card) -> Rules:
    """With each class spelled as the model has it."""
    matched(rules.part_pattern, "")  # raises if it is no pattern
    if (region := rules.region) and not (region[0] < region[2] and region[1] < region[3]):
        raise BlemishError(f"The region {list(region)} is empty. Give x0,y0,x1,y1 in pixels.")
    if rules.min_size and card.task == "classify":
        raise BlemishError("A classifier finds no boxes, so it has no smallest size. Train a detector for that.")
    sizes = {model_class(name, card.classes): size for name, size in rules.min_size.items()}
    return Rules(region=rules.region, min_size=sizes, part_pattern=rules.part_pattern)
