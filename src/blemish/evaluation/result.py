"""The result of an evaluation."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from blemish.core.arrays import Floats
from blemish.core.card import Evidence
from blemish.core.results import Result, Task
from blemish.data.dataset import Problem, Sample
from blemish.metrics.intervals import Interval


@dataclass(frozen=True)
class Mistake:
    sample: Sample
    result: Result
    summary: str


class EscapeBound(msgspec.Struct, frozen=True):
    """What the scored parts can and cannot show about escapes. Every count and rate is of independent parts."""

    max_escape: float
    defective_parts: int
    good_parts: int
    good_pass_rate: float | None
    escape_bound: float | None
    """With 95% confidence, the escape rate is at most this."""
    more_defective_parts: int
    """How many more must be tested, with none escaping, to bring the bound down to `max_escape`."""
    statement: str
    meets_target: bool
    """The bound is within `max_escape`, on parts new to the model, and at least half of the good parts pass."""


@dataclass
class Evaluation:
    task: Task
    split: str
    """`train`, `val`, `test`, or `all` for a whole folder."""
    classes: tuple[str, ...]
    images: int
    groups: int
    """How many of the images are independent of each other."""
    figures: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, Interval] = field(default_factory=dict)
    per_class: dict[str, dict[str, float | None]] = field(default_factory=dict)
    confusion: list[list[int]] | None = None
    """The truth in rows."""
    voc: dict[str, float] | None = None
    """The YOLOv4-CBAM paper's measures: all-point mAP, and precision, recall and F1 at score 0.5."""
    curves: dict[str, Floats] = field(default_factory=dict)
    mistakes: list[Mistake] = field(default_factory=list)
    """The worst first."""
    promise: EscapeBound | None = None
    risks: Evidence | None = None
    """Of the scored parts."""
    images_per_second: float = 0.0
    trained_on: int = 0
    """Scored images that the model trained on, itself or as a copy."""
    calibrated_on: int = 0
    """Other scored images that set its thresholds, likewise."""
    unreadable: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        optional = {"confusion": self.confusion, "voc": self.voc, "promise": self.promise}
        document: dict[str, Any] = msgspec.to_builtins(
            {
                "task": self.task,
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
