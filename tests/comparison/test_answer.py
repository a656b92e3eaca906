import pytest

from blemish.comparison.answer import switch_answer
from blemish.comparison.rates import differences
from blemish.comparison.result import Change

RATES = {
    "escape_rate": ({True}, {"pass"}),
    "overkill_rate": ({False}, {"fail"}),
    "review_rate": ({True, False, None}, {"review"}),
    "held_rate": ({False}, {"review", "fail"}),
}


def decided(parts):
    """`parts` lists kinds of part, each as its count, its truth, and its old and new verdicts."""
    truths = {"bad": True, "good": False, "unknown": None}
    kinds = [kind.split() for kind in parts.split(", ")]
    rows = [Change("", old, new, truths[truth], True, None) for n, truth, old, new in kinds for _ in range(int(n))]
    old, new = (
        {
            name: {n: getattr(row, side) in verdicts for n, row in enumerate(rows) if row.defective in among}
            for name, (among, verdicts) in RATES.items()
        }
        for side in ("old", "new")
    )
    changed = [row for row in rows if row.old != row.new]
    return switch_answer(differences(old, new), changed, 0.05, (True, True)).decision


@pytest.mark.parametrize(
    ("parts", "decision"),
    [
        ("20 bad pass fail, 50 good pass pass", "switch"),
        ("20 bad pass review, 50 good pass pass", "switch"),
        ("60 bad fail fail, 50 good pass pass, 20 good review pass", "switch"),
        ("5 bad fail fail, 50 good pass pass, 20 good review pass", "undecided"),
        ("200 bad fail fail, 1 bad fail pass, 50 good review pass", "undecided"),
        ("3 bad pass fail, 50 good pass pass", "undecided"),
        ("60 bad fail fail, 50 good pass pass", "undecided"),
        ("50 good review pass", "undecided"),
        ("20 bad pass fail", "undecided"),
        ("20 bad pass fail, 2 good pass fail", "undecided"),
        ("20 bad pass fail, 50 good pass pass, 1 unknown fail pass", "undecided"),
        ("60 bad fail fail, 20 good review pass, 40 unknown pass fail", "undecided"),
        ("50 unknown review fail", "undecided"),
        ("8 bad fail pass, 50 good review pass", "keep"),
        ("20 bad pass fail, 50 good pass fail", "keep"),
        ("60 bad fail fail, 50 good pass pass, 10 good pass fail", "keep"),
        ("20 bad pass fail, 50 good pass pass, 10 good pass fail", "trade-off"),
    ],
)
def test_a_switch_needs_a_gain_and_evidence_that_escapes_do_not_rise(parts, decision):
    assert decided(parts) == decision
