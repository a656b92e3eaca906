"""What the user asked of a training run. A `--config` file and a run's `config.toml` hold these fields."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import msgspec
from msgspec import Meta

from blemish.core.card import MAX_OVERKILL, Limits, Rules, Thresholds
from blemish.core.errors import BlemishError
from blemish.core.results import TaskName
from blemish.data.documents import read_toml
from blemish.models.registry import Options

SHIPPED = Path(__file__).with_name("configs")

Optimiser = Literal["muon", "adamw", "adam"]

_Struct = TypeVar("_Struct")
_NO_RULES: dict[str, Any] = {"region": (), "min_size": {}, "part_pattern": "", "mm_per_pixel": 0, "allow": {}}

_Fraction = Annotated[float, Meta(ge=0, le=1)]
_Positive = Annotated[float, Meta(gt=0, lt=1e9)]
_Rate = Annotated[float, Meta(gt=0, lt=1)]
_Count = Annotated[int, Meta(ge=1)]
_Side = Annotated[int, Meta(ge=32, le=4096)]
# Not `tuple[_Side, _Side]`: msgspec 0.23 crashes on a fixed tuple in a union with a constrained number.
_Sides = Annotated[tuple[_Side, ...], Meta(min_length=2, max_length=2)]


class _Settings(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    pass


class SharedAugmentation(_Settings, kw_only=True, frozen=True):
    """The augmentation settings whose defaults are the same for every task."""

    flip: Literal["none", "horizontal", "both"] = "both"
    aspect: _Fraction = 0.1
    hue: _Fraction = 0.0
    mosaic: _Fraction = 0.5
    """The share of detection images pieced together from four."""
    focus: _Fraction = 0.8
    """The share of detection images, and of a mosaic's pieces, that are placed so as to show one of their defects."""
    mixup: _Fraction = 0.0
    """The share of detection images with a second one laid over them, which helps only in very long runs."""
    quarter_turns: dict[str, str] | None = None
    """If set, detection images are turned by quarters, and each pair of classes here swaps names when turned."""


class AugmentationConfig(SharedAugmentation, kw_only=True, frozen=True):
    """The random changes to training images, as they were asked for."""

    brightness: _Fraction | None = None
    contrast: _Fraction | None = None
    saturation: _Fraction | None = None
    zoom: Annotated[float, Meta(ge=0, le=0.9)] | None = None
    rotation: Annotated[float, Meta(ge=0, le=180)] | None = None
    """The largest rotation, in degrees either way. A quarter turn would change a crack's class."""
    marks: _Fraction | None = None
    """The share of a classifier's good images that get a synthetic defect."""


class Copies(_Settings, kw_only=True, frozen=True):
    """The RepVGG-CBAM paper's augmentation: a fixed set of changed copies, in place of fresh changes every epoch."""

    made: Literal["after-split", "before-split"] = "after-split"
    """When the copies are made. Before the split, as in the paper, copies of a test image are trained on."""
    multipliers: dict[str, _Count] = {}
    """Images per original, by class. Other classes grow to about 1.5 times the largest."""


class RuleSettings(_Settings, kw_only=True, frozen=True):
    """The factory's rules as they were asked for. None keeps the starting model's rule; an empty value removes it."""

    region: tuple[int, ...] | None = None
    min_size: dict[str, float] | None = None
    part_pattern: str | None = None
    mm_per_pixel: float | None = None
    allow: dict[str, Limits] | None = None

    def over(self, inherited: Rules) -> "RuleSettings":
        """Return these settings with each one that was not given taken from `inherited`."""
        rules = msgspec.structs.asdict(self._applied_to(inherited))
        return RuleSettings(**{name: value or _NO_RULES[name] for name, value in rules.items()})

    def in_force(self) -> Rules:
        """Return the rules as a model file holds them."""
        return self._applied_to(Rules())

    def _applied_to(self, rules: Rules) -> Rules:
        given = {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}
        return rules.changed({name: value or getattr(Rules(), name) for name, value in given.items()})


class SharedSettings(_Settings, kw_only=True, frozen=True):
    """The settings that have the same type in a config and in a plan. docs/training.md explains each."""

    data: str = ""
    task: TaskName | None = None
    format: str | None = None
    start: str | None = None
    """A run folder, Darknet `.weights` or a `.safetensors` state whose layers are taken where they fit."""
    pretrained: bool = True
    network: Options = msgspec.field(default_factory=Options)
    anchors: Literal["kmeans++", "kmeans", "keep"] | None = None

    classes: dict[str, str] | None = None
    good: str | None = None
    bit_depth: Literal[8, 10, 12, 14, 16] | None = None
    group_pattern: str | None = None
    split: Literal["auto", "paper"] = "auto"
    seed: Annotated[int, Meta(ge=0, lt=2**63 - 1)] = 0
    split_seed: int | None = None
    """A separate seed for the split, which holds it still while `seed` varies."""

    minutes: _Positive | None = None
    epochs: _Count | None = None
    device: str | None = None
    weight_decay: _Fraction = 0.02
    schedule: Literal["linear", "constant", "exponential"] = "linear"
    """Linear warms up and then falls to nothing; exponential multiplies by 0.94 each epoch."""
    averaging: bool = True
    balance: bool = True
    anchor_match: _Fraction = 0.213
    """YOLOv4: a box trains its best anchor, and every other whose shape has more than this IoU with it."""
    ignore_iou: _Fraction = 0.7
    """YOLOv4: a candidate that overlaps a box by more is not taught to be background."""
    copies: Copies | None = None
    precision: Literal["auto", "int8", "float"] = "auto"

    def changed(self, **changes: Any) -> Self:
        """Return a copy with some fields replaced."""
        return msgspec.structs.replace(self, **changes)


class Config(SharedSettings, kw_only=True, frozen=True):
    """A request for a training run. The planner chooses every field below that is None."""

    model: str | None = None
    size: _Side | _Sides | None = None
    """The input's long side, or its width and height; rounded to a multiple of 32, and at least 64."""
    tile: Annotated[int, Meta(ge=0, le=16384)] | None = None
    """A tile's long side in the images' own pixels; 0 for no tiles."""
    frozen_stages: Annotated[int, Meta(ge=0, le=5)] | None = None
    """How many of a compact network's first stages keep their weights."""
    batch: Annotated[int, Meta(ge=2)] | None = None
    optimiser: Optimiser | None = None
    learning_rate: _Positive | None = None
    keep_best: bool | None = None
    """Keep the weights that did best on validation images, in place of the last ones."""
    label_smoothing: _Fraction | None = None
    augmentation: AugmentationConfig = msgspec.field(default_factory=AugmentationConfig)
    max_escape: _Rate | None = None
    max_overkill: _Rate | None = None
    rules: RuleSettings = msgspec.field(default_factory=RuleSettings)

    def with_targets(self, limits: Thresholds, rules: Rules) -> "Config":
        """Fill in each target and rule that was not given."""
        was_chosen = limits.has_overkill_target or limits.max_overkill != MAX_OVERKILL
        return self.changed(
            max_escape=self.max_escape or limits.max_escape,
            max_overkill=self.max_overkill or (limits.max_overkill if was_chosen else None),
            rules=self.rules.over(rules),
        )


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge layers of settings table by table, with later ones winning. Minutes and epochs replace each other."""
    merged: dict[str, Any] = {}
    for layer in layers:
        given = {key: value for key, value in layer.items() if value is not None}
        if given.keys() & {"minutes", "epochs"}:
            merged = {key: value for key, value in merged.items() if key not in ("minutes", "epochs")}
        for key, value in given.items():
            is_table = key != "classes" and isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = {**merged[key], **value} if is_table else value
    return merged


def read_settings(config: str | os.PathLike[str], shipped: Path = SHIPPED) -> dict[str, Any]:
    """Read settings from a TOML file, or from the shipped file of that name."""
    names = {path.stem: path for path in sorted(shipped.glob("*.toml"))}
    path = Path(config) if Path(config).is_file() else names.get(os.fspath(config).removesuffix(".toml"))
    if path is None:
        raise BlemishError(
            f"{config} is not a file. Give a TOML file or one of: {', '.join(n for n in names if n[0] != '_')}."
        )
    return read_toml(path, dict[str, Any])


def _converted(settings: Mapping[str, Any], kind: type[_Struct]) -> _Struct:
    try:
        return msgspec.convert(settings, kind)
    except msgspec.ValidationError as error:
        cause = str(error).replace("`$.", "`").replace("Object contains unknown field", "there is no setting")
        raise BlemishError(f"A setting is wrong: {cause}. Correct it; docs/training.md lists them all.") from error


def make_config(*layers: Mapping[str, Any]) -> Config:
    """Merge and check layers of settings. A rule that is given as None is removed."""
    settings = layered(*layers)
    if isinstance(rules := settings.get("rules"), Mapping):
        settings["rules"] = {name: _NO_RULES.get(name) if value is None else value for name, value in rules.items()}
    config = _converted(settings, Config)
    config.rules.in_force()  # raises if one is malformed
    if config.minutes is not None and config.epochs is not None:
        raise BlemishError("Both minutes and epochs are set. Give one of them.")
    return config
