"""Whether an audited data set is ready to train on."""

from blemish.data.audit import Audit
from blemish.data.audit_advice import CHECK, DOUBTED_LABELS, FIX, NOTE, need_of, remedies
from blemish.evaluation.answer import Answer

_SUSPECTS = "labels that the model doubts"


def audit_answer(audit: Audit) -> Answer:
    """Decide between `fix`, `check` and `ready`, by the most pressing problem."""
    found = {kind: (need_of(kind), len(each), remedies(each)) for kind, each in audit.by_kind().items()}
    if audit.suspects:
        found[_SUSPECTS] = CHECK, len(audit.suspects), DOUBTED_LABELS
    reasons = [
        f"To {wanted}: {listed}."
        for wanted in (FIX, CHECK, NOTE)
        if (listed := ", ".join(f"{kind} ({count})" for kind, (need, count, _) in found.items() if need == wanted))
    ]
    for wanted, headline in (
        (FIX, "Fix this data before you train on it"),
        (CHECK, "Check some things before you train"),
    ):
        for kind, (need, _, remedy) in found.items():
            if need == wanted:
                return Answer(wanted, headline, reasons, f"Start with {kind}. {remedy}")
    if not audit.dataset.samples:
        return Answer(FIX, "No image can be used", reasons, "Label the images.")
    return Answer("ready", "Ready to train" if found else "No problems found", reasons, "Run `blemish train`.")
