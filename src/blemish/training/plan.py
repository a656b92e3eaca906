"""What was decided about a training run. A plan has a value for every setting that a config may leave open."""

from typing import Any, NamedTuple

import msgspec

from blemish.core.arrays import Size, Window
from blemish.core.card import Rules
from blemish.inference.tiling import tile_shaped_like
from blemish.training.config import Optimiser, RuleSettings, SharedAugmentation, SharedSettings


class Augmentation(SharedAugmentation, kw_only=True, frozen=True):
    """The random changes to training images. `AugmentationConfig` explains the fields."""

    brightness: float = 0.25
    contrast: float = 0.25
    saturation: float = 0.0
    zoom: float = 0.25
    rotation: float
    marks: float


class Framing(NamedTuple):
    """How images are cut before the network sees them. Each task uses the field that applies to it."""

    tile: Size | None = None
    region: Window | None = None


class DataPlan(SharedSettings, kw_only=True, frozen=True):
    """The decisions that come before the data is split. `Config` explains the fields."""

    model: str
    size: Size
    tile: int
    augmentation: Augmentation
    max_escape: float
    max_overkill: float | None = None
    """None if the user chose no target, in which case a good-only model fails no part."""
    rules: Rules

    @property
    def framing(self) -> Framing:
        """The tile size and the region of interest."""
        return Framing(tile_shaped_like(self.size, self.tile) if self.tile else None, self.rules.region)


class Plan(DataPlan, kw_only=True, frozen=True):
    """Every decision about a run. The trainer sees only this, and a run's `config.toml` records it."""

    frozen_stages: int
    batch: int
    optimiser: Optimiser
    learning_rate: float
    keep_best: bool
    label_smoothing: float

    def budget_in_words(self) -> str:
        """Return the budget as text, such as "10 epochs" or "3 minutes"."""
        return f"{self.epochs} epochs" if self.epochs else f"{self.minutes:g} minute{'s' * (self.minutes != 1)}"

    def to_toml(self) -> bytes:
        """Return the plan as a config file that asks for exactly this run."""
        # An absent rule is written as an empty one, or a repeat would take it from the starting model again.
        settings = msgspec.to_builtins(self) | {"rules": msgspec.to_builtins(RuleSettings().over(self.rules))}
        return msgspec.toml.encode(without_none(settings))


def without_none(value: Any) -> Any:
    """Return nested tables and lists without the entries whose value is None."""
    if isinstance(value, dict):
        return {key: without_none(entry) for key, entry in value.items() if entry is not None}
    return [without_none(entry) for entry in value] if isinstance(value, list) else value
