"""The result of an evaluation."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from blemish.calibration.escape_bound import EscapeBound
from blemish.calibration.parts import JudgedPart
from blemish.core.card import Evidence, Thresholds
from blemish.data.dataset import Problem
from blemish.evaluation.answer import Answer, answer_for
from blemish.tasks.base import Scores


@dataclass(kw_only=True)
class Evaluation(Scores):
    """A model's figures on labelled images. `to_dict()` gives them as `blemish evaluate --json` does."""

    task: str
    """The model's task, such as `classify` or `detect`."""
    split: str
    """The images that were scored: `train`, `val`, `test`, or `all` for a whole folder."""
    classes: tuple[str, ...]
    """The model's classes, in the order of the confusion matrix."""
    images: int
    """How many images were scored."""
    groups: int
    """How many independent groups the images form. Duplicates, and shots of one part, count once."""
    promise: EscapeBound | None = None
    """The bound on the escape rate. None for a classifier without a good class."""
    risks: Evidence | None = None
    """The risks of the scored parts, listed separately for good and defective ones."""
    per_kind: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """For a model with one class for all defects: the `images`, `recall` and `auroc` of each kind in the data.

    The recall is the share of a kind's images that do not pass.
    """
    images_per_second: float = 0.0
    """The speed while scoring, decoding included."""
    trained_on: int = 0
    """How many scored images the model trained on, either directly or through another image of their group."""
    calibrated_on: int = 0
    """How many of the other scored images were used to set its thresholds, in the same sense."""
    unreadable: list[Problem] = field(default_factory=list)
    """The images that could not be read."""
    caveat: str | None = None
    """Why these images cannot vouch for new parts, or None if they can."""
    thresholds: Thresholds = field(default_factory=Thresholds, repr=False)
    parts: list[JudgedPart] = field(default_factory=list, repr=False)

    @property
    def answer(self) -> Answer:
        """Whether the model can go on the line: its `decision`, with a `headline`, `reasons` and a `next_step`."""
        return answer_for(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain values that can be written as JSON."""
        optional = {
            "confusion": self.confusion,
            "box_confusion": self.box_confusion,
            "voc": self.voc,
            "promise": self.promise,
            "per_kind": self.per_kind or None,
        }
        document: dict[str, Any] = msgspec.to_builtins(
            {
                "task": self.task,
                "answer": self.answer,
                "split": self.split,
                "images": self.images,
                "groups": self.groups,
                "classes": list(self.classes),
                **self.figures,
                "intervals": {name: list(interval) for name, interval in self.intervals.items()},
                "per_class": self.per_class,
                **{name: value for name, value in optional.items() if value is not None},
                "images_per_second": round(self.images_per_second, 1),
                "trained_on": self.trained_on,
                "calibrated_on": self.calibrated_on,
                "unreadable": self.unreadable,
                "notes": self.notes,
            }
        )
        return document
