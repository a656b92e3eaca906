"""Settling every choice that the user left open, from the data, the network and the machine."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from blemish.calibration.thresholds import checked_rules
from blemish.core.arrays import Size
from blemish.core.card import MAX_ESCAPE, MAX_OVERKILL, Card, Rules, Thresholds
from blemish.core.errors import BlemishError
from blemish.core.files import matched
from blemish.core.results import Task
from blemish.data.classes import good_class, is_good_only, named
from blemish.data.dataset import Dataset
from blemish.data.sizes import (
    box_sides,
    head_strides,
    natural_size,
    natural_tile,
    smallest_defect,
    stepped,
    typical_size,
    with_long_side,
)
from blemish.inference.model_file import located
from blemish.inference.tiling import FAR_LARGER, check_tile
from blemish.metrics.anchors import fit_anchors
from blemish.models import registry
from blemish.models.registry import ModelSpec, Options
from blemish.training.config import Config
from blemish.training.hardware import Hardware
from blemish.training.offline_augment import settled
from blemish.training.optim import DEFAULT_RATES
from blemish.training.views import tile_size, views
from blemish.training.weights import RunMetadata, is_model_file

DEFAULT_MINUTES: dict[Task, float] = {"classify": 3.0, "detect": 15.0}

_RATE_FROM_A_RUN, _RATE_FROM_THE_BASE = 0.3, 0.6
_FROZEN_STAGES = 2
_SMALL_INPUT, _MANY_IMAGES = 128 * 128, 640
_CPU_BATCHES: dict[Task, int] = {"classify": 16, "detect": 8}
_GPU_BATCH, _LARGE_NETWORKS_BATCH = 64, 16
_MARKED_SHARE, _MARKED_SHARE_ALONE = 0.35, 0.6
"""Of good images: beside real defects, and without any."""
_Value = TypeVar("_Value")
_TASK_WORDS = {"classify": "classifies whole images", "detect": "finds boxes"}
_DATA_WORDS = {"classify": "has one class for each image", "detect": "is labelled with boxes"}


def with_start(recipe: Config) -> Config:
    """A `model` that is a path or a bundled model means: that run's network, from that run's weights.

    Only beside a model file, which may lack trainable weights, does `start` still say where they are.
    """
    if recipe.model is not None and not registry.is_network_name(recipe.model):
        if not located(recipe.model).exists() and not is_model_file(recipe.model):
            registry.entry(recipe.model)  # raises, with the nearest name
        recipe = recipe.changed(model=None, start=(is_model_file(recipe.model) and recipe.start) or recipe.model)
    if recipe.start is None or located(recipe.start) != Path(recipe.start):
        return recipe
    return recipe.changed(start=str(Path(recipe.start).resolve()))


def inherit(recipe: Config, dataset: Dataset, earlier: RunMetadata | None) -> Config:
    """Take each target and rule that was not given from the starting model, and likewise its way of grouping."""
    if earlier is None:
        return recipe.with_targets(Thresholds(), Rules())
    card = earlier.card
    sizes = {
        own: size
        for name, size in card.rules.min_size.items()
        if (own := named((recipe.classes or {}).get(name, name), dataset.classes) or named(name, dataset.classes))
    }
    # Version 0.1 stored the part pattern as the group pattern too.
    pattern = card.group_pattern if card.group_pattern != card.rules.part_pattern else None
    if recipe.group_pattern is None and any(matched(pattern, sample.name) for sample in dataset.samples):
        recipe = recipe.changed(group_pattern=pattern)
    return recipe.with_targets(card.thresholds, msgspec.structs.replace(card.rules, min_size=sizes))


def plan_network(recipe: Config, dataset: Dataset, earlier: RunMetadata | None) -> Config:
    """Settles what has to be known before the split: the network's name, its input size and the classes' roles."""
    name = recipe.model or (earlier.spec.name if earlier else registry.DEFAULTS[dataset.task])
    entry = registry.entry(name)
    if entry.task != dataset.task:
        raise BlemishError(
            f"{name} {_TASK_WORDS[entry.task]}, but {dataset.root} {_DATA_WORDS[dataset.task]}. "
            f"Leave out --model, or choose one such as {registry.DEFAULTS[dataset.task]}."
        )
    recipe = recipe.changed(tile=_tile(recipe, dataset, earlier, entry.is_compact))
    seen = views(dataset, recipe)
    size = recipe.size or (earlier.spec.input_size if earlier else None)
    if size is None:
        size = natural_size(seen) if entry.is_compact else (entry.side, entry.side)
    elif isinstance(size, int):
        size = with_long_side(seen, size) if entry.is_compact else (size, size)
    inherited_good = earlier.card.good_class if earlier and earlier.card.good_class in dataset.classes else None
    return recipe.changed(
        data=str(dataset.root.resolve()),
        model=name,
        size=(stepped(size[0]), stepped(size[1])),
        good=good_class(dataset, recipe.good or inherited_good),
        bit_depth=dataset.bit_depth or (earlier.card.bit_depth if earlier else None),
        copies=recipe.copies and settled(recipe.copies, dataset),
    )


def _tile(recipe: Config, dataset: Dataset, earlier: RunMetadata | None, chooses: bool) -> int:
    if recipe.tile and dataset.task == "classify":
        raise BlemishError("A class does not say which tile holds the defect. Label boxes, or leave out --tile.")
    check_tile(recipe.tile)
    if recipe.tile is not None or dataset.task == "classify":
        return recipe.tile or 0
    width, height = typical_size(dataset)
    if earlier and earlier.card.image_size and width * height >= (earlier.card.tile_from or math.inf):
        tile = max(earlier.card.image_size)
        if smallest_defect(dataset, (width, height)) < tile / 2:  # else it is the same scene in finer pixels
            return tile
    return natural_tile(dataset) if chooses and recipe.size is None else 0


def input_size(recipe: Config) -> Size:
    assert isinstance(recipe.size, tuple), "the recipe is not planned yet"
    return recipe.size[0], recipe.size[1]


def spec_of(recipe: Config, classes: Sequence[str]) -> ModelSpec:
    good = classes.index(recipe.good) if recipe.good else None
    return registry.completed(ModelSpec(str(recipe.model), len(classes), input_size(recipe), recipe.network, good))


def card_of(recipe: Config, training: Dataset) -> Card:
    """All that a model file will say, apart from what is measured after training."""
    tile, image_size = tile_size(recipe), typical_size(training)
    largest = max(math.prod(sample.size) for sample in training.samples)
    ratios = [round(s.size[0] / s.size[1], 3) for s in views(training, recipe).samples]
    tile_from = 1.5 * math.prod(tile) if tile else max(FAR_LARGER * math.prod(image_size), 1.5 * largest)
    card = Card(
        task=training.task,
        network=str(recipe.model),
        classes=training.classes,
        input_size=input_size(recipe),
        image_size=tile or image_size,
        aspect_ratios=(min(ratios), max(ratios)),
        tile_from=round(tile_from) if training.task == "detect" else None,
        bit_depth=recipe.bit_depth,
        good_class=recipe.good,
        good_only=is_good_only(training, recipe.good),
        thresholds=Thresholds(
            max_escape=recipe.max_escape or MAX_ESCAPE, max_overkill=recipe.max_overkill or MAX_OVERKILL
        ),
        source_classes=recipe.classes or {},
        group_pattern=recipe.group_pattern,
    )
    return card.changed(rules=checked_rules(recipe.rules.in_force(), card))


def plan_training(
    recipe: Config, training: Dataset, earlier: RunMetadata | None, hardware: Hardware, keeps_network: bool
) -> Config:
    """Settles the rest, from the training split alone. `keeps_network` continues with the earlier run's own options."""
    entry = registry.entry(str(recipe.model))
    training = views(training, recipe)
    options = _options(recipe, training, earlier, keeps_network)
    is_full_width = options.width in (None, 1)
    pretrained = (
        recipe.pretrained and recipe.start is None and (entry.has_pretrained or (entry.is_compact and is_full_width))
    )
    if pretrained and not is_full_width:
        raise BlemishError(f"The pretrained weights of {recipe.model} fit its full width only. Pass --no-pretrained.")
    optimiser = recipe.optimiser or (
        "muon" if entry.takes_muon and not (pretrained and entry.has_pretrained) else "adamw"
    )
    is_warm = recipe.start is not None or (pretrained and entry.is_compact)
    batch = _compact_batch(training, input_size(recipe), hardware) if entry.is_compact else _LARGE_NETWORKS_BATCH
    marks = _MARKED_SHARE if recipe.good and entry.is_compact else 0.0
    if is_good_only(training, recipe.good):
        marks = _MARKED_SHARE_ALONE
    augmentation = recipe.augmentation
    return recipe.changed(
        network=spec_of(recipe.changed(network=options), training.classes).options,
        pretrained=pretrained,
        minutes=recipe.minutes or (None if recipe.epochs else DEFAULT_MINUTES[training.task]),
        batch=recipe.batch or max(4, min(batch, len(training.samples) // 8)),
        optimiser=optimiser,
        learning_rate=recipe.learning_rate
        or DEFAULT_RATES[optimiser] * (_RATE_FROM_A_RUN if recipe.start else _RATE_FROM_THE_BASE if is_warm else 1),
        # Smoothing would level the low risks, which are the ones that the pass threshold must tell apart.
        label_smoothing=_either(recipe.label_smoothing, 0.0 if recipe.good else 0.05),
        frozen_stages=_either(recipe.frozen_stages, _FROZEN_STAGES if is_warm and entry.is_compact else 0),
        # A falling rate ends on its best weights, and picking by validation images would flatter the thresholds.
        keep_best=_either(recipe.keep_best, recipe.schedule != "linear"),
        augmentation=msgspec.structs.replace(augmentation, marks=_either(augmentation.marks, marks)),
    )


def _compact_batch(training: Dataset, size: Size, hardware: Hardware) -> int:
    if hardware.is_gpu:
        return _GPU_BATCH
    # With small images, the optimiser's step would take as long as the batch.
    is_doubled = (
        training.task == "classify" and len(training.samples) >= _MANY_IMAGES and math.prod(size) <= _SMALL_INPUT
    )
    return _CPU_BATCHES[training.task] * (2 if is_doubled else 1)


def _either(given: _Value | None, otherwise: _Value) -> _Value:
    return otherwise if given is None else given


def _options(recipe: Config, training: Dataset, earlier: RunMetadata | None, keeps_network: bool) -> Options:
    own, options, size = registry.entry(str(recipe.model)).options, recipe.network, input_size(recipe)
    if earlier is not None:
        inherited = earlier.spec.options.given()
        shared = inherited if keeps_network else ("width", "strides", "anchors", "centre_scales")
        options = options.over(Options(**{k: inherited[k] for k in shared if k in inherited and k in own.given()}))
    if own.strides and training.task == "detect" and recipe.network.strides is None:
        strides = {*(options.strides or ()), *head_strides(training, size)}
        options = msgspec.structs.replace(options, strides=tuple(sorted(strides)))
    anchors = recipe.anchors or ("keep" if options.anchors else "kmeans++")
    if own.anchors and anchors != "keep":
        fitted = fit_anchors(box_sides(training, size), anchors, recipe.seed).round(2).clip(min=0.01)
        options = msgspec.structs.replace(options, anchors=tuple((width, height) for width, height in fitted.tolist()))
    return options
