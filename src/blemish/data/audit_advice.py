"""How pressing each kind of problem is, and advice that cannot turn a defect into a good part."""

from collections.abc import Iterable

import msgspec

from blemish.data.audit_checks import HARMLESS_COPIES
from blemish.data.dataset import BROKEN_LABEL, REFUSED, UNREADABLE_IMAGE, Problem

FIX, CHECK, NOTE = "fix", "check", "note"
DOUBTED_LABELS = "Look before you change one, and never delete a label on the model's word: it misses real defects too."

_TO_FIX = (*REFUSED, "leak", UNREADABLE_IMAGE, "too-few-classes", "label-disagrees")
_TO_NOTE = ("class-imbalance", "class-spelling", "duplicate", "repeated-box")
_KEEP = "An image without its label counts as a good part."
_INSTEAD_OF_REMOVING = {
    BROKEN_LABEL: f"Correct the file, or export it again. If it is lost, take its images out too. {_KEEP}",
    "missing-image": "Put the image back, or correct its name. The label may belong to an image that was renamed.",
    "empty-box": "Draw it again, large enough to hold the defect. Until then, that defect counts as sound surface.",
    "labelled-twice": "Compare the two, and put every real defect in one of them before you move the other away.",
}


def need_of(kind: str) -> str:
    """Return whether problems of a kind are to `fix` before training, to `check` by eye, or only to `note`."""
    return FIX if kind in _TO_FIX else NOTE if kind in _TO_NOTE else CHECK


def in_order_of_need(problems: Iterable[Problem]) -> list[Problem]:
    """Sort problems with the most pressing kinds first. Within a kind, those that need nothing come last."""

    def rank(problem: Problem) -> tuple[int, bool]:
        place = _TO_FIX.index(problem.kind) if problem.kind in _TO_FIX else len(_TO_FIX) + (problem.kind in _TO_NOTE)
        return place, problem.remedy == HARMLESS_COPIES

    return sorted(problems, key=rank)


def with_safe_remedy(problem: Problem) -> Problem:
    """Replace a reader's advice to remove a label, since the label is usually right and its file or name is not."""
    if "remove" not in problem.remedy.lower():
        return problem
    stray = f"Rename the image or its label, so that they match. {_KEEP}" if "Rename" in problem.remedy else None
    return msgspec.structs.replace(problem, remedy=_INSTEAD_OF_REMOVING.get(problem.kind, stray or problem.remedy))


def remedies(problems: Iterable[Problem]) -> str:
    """Join the different remedies of some problems. That nothing is needed is said only if it holds for all."""
    distinct = dict.fromkeys(problem.remedy for problem in problems)
    return " ".join(remedy for remedy in distinct if remedy != HARMLESS_COPIES or len(distinct) == 1)
