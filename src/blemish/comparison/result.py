"""The result of a comparison."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from blemish.core.results import VERDICTS, Result, Verdict
from blemish.data.dataset import Problem, Sample
from blemish.evaluation.answer import Answer
from blemish.metrics.intervals import Interval

CHANGE_KINDS = ("new escape", "new overkill", "worse", "passes unchecked", "unchecked", "escape caught", "better")
"""What a changed verdict can mean, the costliest first."""


class Difference(msgspec.Struct, frozen=True):
    """One rate under both models, on the same independent parts. For every rate, lower is better."""

    parts: int
    """How many independent parts the rate is a share of."""
    old: float
    new: float
    difference: float
    """The new rate less the old one."""
    interval: Interval
    """The 95% interval of the difference."""
    only_old: int
    """How many parts count in the rate under the old model alone."""
    only_new: int
    """How many parts count in the rate under the new model alone."""

    @property
    def is_better(self) -> bool:
        return self.interval[1] < 0

    @property
    def is_worse(self) -> bool:
        return self.interval[0] > 0

    @property
    def finding(self) -> str:
        """What the interval shows, in words."""
        return "better" if self.is_better else "worse" if self.is_worse else "no clear change"


class Change(msgspec.Struct, frozen=True):
    """An image that the two models give different verdicts."""

    image: str
    """Its path relative to the data set, or its name in the log."""
    old: Verdict
    new: Verdict
    defective: bool | None
    """What its labels or its reviewer say. None if nobody has said."""
    counted: bool
    """False for an image that set a model's thresholds, and so counts in no rate."""
    inspection: int | None
    """Its id in the log, or None for an image of a data set."""

    @property
    def kind(self) -> str:
        """One of `CHANGE_KINDS`."""
        if self.defective is None:
            return "passes unchecked" if self.new == "pass" else "unchecked"
        if self.new == ("pass" if self.defective else "fail"):
            return "new escape" if self.defective else "new overkill"
        if self.defective and self.old == "pass":
            return "escape caught"
        is_stricter = VERDICTS.index(self.new) > VERDICTS.index(self.old)
        return "better" if is_stricter == self.defective else "worse"


class Contender(msgspec.Struct, frozen=True):
    """One of the two models."""

    name: str
    path: str
    checksum: str
    task: str
    images_per_second: float
    """Its speed on these images, decoding included."""


@dataclass(kw_only=True)
class Comparison:
    """Two models on the same images. `to_dict()` gives it as `blemish compare --json` does."""

    answer: Answer
    """Whether to switch: the `decision`, with a `headline`, `reasons` and a `next_step`."""
    old: Contender
    """The old model's `name`, `path`, `checksum`, `task` and `images_per_second`."""
    new: Contender
    """The same for the new model."""
    images: int
    """How many images count in the rates."""
    groups: int
    """How many independent groups they form."""
    trained_on: int
    """How many images are left out because a model trained on them, on a copy or on another shot of the part."""
    calibrated_on: int
    """How many others count in no rate because they set a model's thresholds, in the same sense."""
    differences: dict[str, Difference]
    """Each rate that these images can show, by name: `old`, `new`, their `difference` and its `interval`."""
    changed: list[Change]
    """Every image whose verdict changed, with `image`, `old` and `new`. The costliest changes come first."""
    unreadable: list[Problem]
    """The images that could not be read."""
    notes: list[str]
    """Cautions for whoever reads the figures."""
    evidence: list[tuple[Sample, Result, Result]] = field(default_factory=list, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as plain values that can be written as JSON."""
        document: dict[str, Any] = msgspec.to_builtins({k: v for k, v in vars(self).items() if k != "evidence"})
        return document
