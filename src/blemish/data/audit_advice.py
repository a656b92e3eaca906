"""How pressing each kind of problem is, and what to do about it."""

from collections.abc import Iterable

from blemish.data.audit_checks import HARMLESS_COPIES
from blemish.data.dataset import REFUSED, UNREADABLE_IMAGE, Problem

FIX, CHECK, NOTE = "fix", "check", "note"
DOUBTED_LABELS = "Look before you change one, and never delete a label on the model's word: it misses real defects too."

_TO_FIX = (*REFUSED, "leak", UNREADABLE_IMAGE, "too-few-classes", "label-disagrees")
_TO_NOTE = ("class-imbalance", "class-spelling", "duplicate", "repeated-box")


def need_of(kind: str) -> str:
    """Return whether problems of a kind are to `fix` before training, to `check` by eye, or only to `note`."""
    return FIX if kind in _TO_FIX else NOTE if kind in _TO_NOTE else CHECK


def in_order_of_need(problems: Iterable[Problem]) -> list[Problem]:
    """Sort problems with the most pressing kinds first. Within a kind, those that need nothing come last."""

    def rank(problem: Problem) -> tuple[int, bool]:
        place = _TO_FIX.index(problem.kind) if problem.kind in _TO_FIX else len(_TO_FIX) + (problem.kind in _TO_NOTE)
        return place, problem.remedy == HARMLESS_COPIES

    return sorted(problems, key=rank)


def remedies(problems: Iterable[Problem]) -> str:
    """Join the different remedies of some problems. That nothing is needed is said only if it holds for all."""
    distinct = dict.fromkeys(problem.remedy for problem in problems)
    return " ".join(remedy for remedy in distinct if remedy != HARMLESS_COPIES or len(distinct) == 1)
