"""From a config to a plan: settling each choice that the user left open, from the data, network and machine."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from blemish.calibration.thresholds import checked_rules
from blemish.core.arrays import Size
from blemish.core.card import MAX_ESCAPE, MAX_OVERKILL, Card, Thresholds
from blemish.core.errors import BlemishError
from blemish.core.files import matched
from blemish.core.logs import get_logger
from blemish.data.classes import named
from blemish.data.dataset import Dataset
from blemish.data.sizes import stepped, typical_size, with_long_side
from blemish.inference.model_file import located
from blemish.inference.tiling import check_tile, tile_shaped_like
from blemish.models import registry
from blemish.models.registry import ModelSpec, Options
from blemish.training.config import Config, SharedSettings
from blemish.training.costs import Costs, costs_of, cpu_flops
from blemish.training.hardware import Hardware
from blemish.training.offline_augment import with_multipliers
from blemish.training.optim import DEFAULT_RATES
from blemish.training.plan import Augmentation, DataPlan, Framing, Plan
from blemish.training.tasks import TRAINING_TASKS
from blemish.training.tasks.base import TrainingTask
from blemish.training.weights import RunMetadata, is_model_file

logger = get_logger(__name__)

_RATE_FROM_A_RUN = 0.3
_FROZEN_STAGES = 2
_GPU_BATCH, _LARGE_NETWORKS_GPU_BATCH, _LARGE_NETWORKS_BATCH = 64, 32, 16
_EPOCHS_FROM_RANDOM, _EPOCHS_FROM_TRAINED = 30, 10
"""The epochs that a time budget should hold, from random and from trained weights."""
_LEAST_SHRUNKEN_SIDE = {"classify": 64, "detect": 160}
_INHERITED_BY_OTHER_NETWORKS = ("width", "strides", "anchors", "centre_scales")
_Value = TypeVar("_Value")


def with_start(config: Config) -> Config:
    """Return the config with a `model` that is a path or a bundled model moved to `start`.

    A `start` that is given is kept only beside a model file, which may lack trainable weights.
    """
    if config.model is not None and not registry.is_network_name(config.model):
        if not located(config.model).exists() and not is_model_file(config.model):
            registry.entry(config.model)  # raises, with the nearest name
        config = config.changed(model=None, start=(is_model_file(config.model) and config.start) or config.model)
    if config.start is None or located(config.start) != Path(config.start):
        return config
    return config.changed(start=str(Path(config.start).resolve()))


def inherited_classes(dataset: Dataset, card: Card) -> dict[str, str] | None:
    """Return the renaming that the earlier run was given, so that its classes go on under their names."""
    names = {name: card.source_classes.get(named(name, card.source_classes) or "", name) for name in dataset.classes}
    return names if any(old != new for old, new in names.items()) else None


def inherit(config: Config, dataset: Dataset, earlier: Card) -> Config:
    """Take each target and rule that was not given from the starting model, and likewise its way of grouping."""

    def renamed(by_class: Mapping[str, _Value]) -> dict[str, _Value]:
        return {
            own: rule
            for name, rule in by_class.items()
            if (own := named((config.classes or {}).get(name, name), dataset.classes) or named(name, dataset.classes))
        }

    rules = earlier.rules.changed({"min_size": renamed(earlier.rules.min_size), "allow": renamed(earlier.rules.allow)})
    # Version 0.1 stored the part pattern as the group pattern too.
    pattern = earlier.group_pattern if earlier.group_pattern != earlier.rules.part_pattern else None
    if config.group_pattern is None and any(matched(pattern, sample.name) for sample in dataset.samples):
        config = config.changed(group_pattern=pattern)
    return config.with_targets(earlier.thresholds, rules)


def plan_data(config: Config, task: TrainingTask, dataset: Dataset, earlier: RunMetadata | None) -> DataPlan:
    """Settle what has to be known before the split: the network, its input, the tiles and the good class."""
    name = config.model or (earlier.spec.name if earlier else task.default_model)
    entry, card = registry.entry(name), earlier.card if earlier else None
    if entry.task != task.labels:
        raise BlemishError(
            f"{name} is a network for the task {entry.task}, but that of {dataset.root} is {task.labels}. "
            f"Leave out --model, choose one such as {task.default_model}, or give --task {entry.task}."
        )
    task.check_config(config, dataset)
    check_tile(config.tile)
    rules, tile = config.rules.in_force(), config.tile
    if tile is None:
        tile = task.choose_tile(dataset, card, entry.is_compact and config.size is None)
    shape = (config.size[0], config.size[1]) if isinstance(config.size, tuple) else (1, 1)
    views = task.views(dataset, Framing(tile_shaped_like(shape, tile) if tile else None, rules.region))
    inherited_good = card.good_class if card and card.good_class in dataset.classes else None
    good = task.good_class(dataset, config.good or inherited_good)
    config = config.changed(
        data=str(dataset.root.resolve()),
        task=task.labels,
        good=good,
        bit_depth=dataset.bit_depth or (card.bit_depth if card else None),
        copies=config.copies and with_multipliers(config.copies, dataset),
    )
    return DataPlan(
        **{name: getattr(config, name) for name in SharedSettings.__struct_fields__},
        model=name,
        size=_input_size(config.size or (card.input_size if card else None), entry, task, views),
        tile=tile,
        augmentation=_augmentation(config, task, task.synthetic_share(good, entry.is_compact), dataset.classes),
        max_escape=config.max_escape or MAX_ESCAPE,
        max_overkill=config.max_overkill,
        rules=rules,
    )


def plan_training(
    config: Config,
    data: DataPlan,
    task: TrainingTask,
    training: Dataset,
    earlier: RunMetadata | None,
    hardware: Hardware,
) -> Plan:
    """Settle the rest, from the training split alone."""
    entry, views = registry.entry(data.model), task.views(training, data.framing)
    options = _inherited_options(config, entry, earlier)
    is_full_width = options.width in (None, 1)
    has_weights = entry.has_pretrained or (entry.is_compact and is_full_width)
    pretrained = config.pretrained and config.start is None and has_weights
    if pretrained and not is_full_width:
        raise BlemishError(f"The pretrained weights of {data.model} fit its full width only. Pass --no-pretrained.")
    is_published = pretrained and entry.has_pretrained
    minutes = config.minutes or (None if config.epochs else task.default_minutes)
    # Networks from timm may be built for one input size alone.
    is_costly = not (hardware.is_gpu or entry.is_compact or data.model.startswith("timm:"))
    costs = costs_of(spec_of(data.changed(network=options), views.classes)) if is_costly else None
    if costs and minutes and not (config.size or earlier or data.tile or data.copies):
        epochs = _EPOCHS_FROM_TRAINED if pretrained or config.start else _EPOCHS_FROM_RANDOM
        data = _shrunk_to_fit(data, costs, cpu_flops(hardware, minutes) / (epochs * len(views.samples)))
    options = task.network_options(options, config.changed(model=data.model), views, data.size)
    batch = _GPU_BATCH if hardware.is_gpu else task.cpu_batch(views, data.size)
    if not entry.is_compact:
        batch = _LARGE_NETWORKS_GPU_BATCH if hardware.is_gpu else _LARGE_NETWORKS_BATCH
    batch = config.batch or max(4, min(batch, len(views.samples) // 8))
    # Muon learns more in a step than AdamW, but not enough to pay for doubling the step's time.
    is_muon_slow = costs is not None and costs.muon_step > batch * costs.per_image(data.size)
    optimiser = config.optimiser or ("muon" if entry.takes_muon and not (is_published or is_muon_slow) else "adamw")
    is_warm = config.start is not None or (pretrained and entry.is_compact)
    rate = DEFAULT_RATES[optimiser] * (
        min(_RATE_FROM_A_RUN, task.rate_from_base) if config.start else task.rate_from_base if is_warm else 1
    )
    data = data.changed(
        network=spec_of(data.changed(network=options), views.classes).options,
        pretrained=pretrained,
        minutes=minutes,
    )
    return Plan(
        **msgspec.structs.asdict(data),
        batch=batch,
        optimiser=optimiser,
        learning_rate=config.learning_rate or rate,
        # Smoothing would level the low risks, which are the ones that the pass threshold must tell apart.
        label_smoothing=_either(config.label_smoothing, 0.0 if data.good else 0.05),
        frozen_stages=_either(config.frozen_stages, _FROZEN_STAGES if is_warm and entry.is_compact else 0),
        # A falling rate ends on its best weights, and picking by validation images would flatter the thresholds.
        keep_best=_either(config.keep_best, config.schedule != "linear"),
    )


def _shrunk_to_fit(data: DataPlan, costs: Costs, flops_per_image: float) -> DataPlan:
    """Return the plan with the largest square input, up to its own, that takes no more than these operations."""
    sides = range(data.size[0], _LEAST_SHRUNKEN_SIDE[registry.entry(data.model).task] - 1, -32)
    side = next((side for side in sides if costs.per_image((side, side)) <= flops_per_image), sides[-1])
    if side < data.size[0]:
        logger.info(
            f"At its usual {data.size[0]} pixels, {data.model} would get too few epochs in this time on a CPU, so its "
            f"input is {side} pixels. Give more --minutes, or --size, if that is too coarse for the defects."
        )
    return data.changed(size=(side, side))


def recorded_plan(config: Config) -> Plan:
    """Return the plan that a run's `config.toml` records. Version 0.1 left out the task and the default rotation."""
    task = TRAINING_TASKS[registry.entry(str(config.model)).task]
    decided = {
        "task": task.labels,
        "augmentation": _augmentation(config, task, 0.0),
        "rules": config.rules.in_force(),
    }
    try:
        return msgspec.convert(msgspec.to_builtins(config) | msgspec.to_builtins(decided), Plan)
    except msgspec.ValidationError as error:
        raise BlemishError(f"The run's config.toml lacks a setting ({error}). Restore the file.") from error


def spec_of(plan: DataPlan, classes: Sequence[str]) -> ModelSpec:
    """Return all that it takes to build the planned network."""
    good = classes.index(plan.good) if plan.good else None
    return registry.completed(ModelSpec(plan.model, len(classes), plan.size, plan.network, good))


def card_of(plan: DataPlan, task: TrainingTask, training: Dataset) -> Card:
    """Return all that the model file will say, apart from what is measured after training."""
    ratios = [round(view.size[0] / view.size[1], 3) for view in task.views(training, plan.framing).samples]
    card = Card(
        task=task.labels,
        network=plan.model,
        classes=training.classes,
        input_size=plan.size,
        image_size=plan.framing.tile or typical_size(training),
        aspect_ratios=(min(ratios), max(ratios)),
        bit_depth=plan.bit_depth,
        good_class=plan.good,
        thresholds=Thresholds(
            max_escape=plan.max_escape,
            max_overkill=plan.max_overkill or MAX_OVERKILL,
            has_overkill_target=plan.max_overkill is not None,
        ),
        rules=plan.rules,
        source_classes=plan.classes or {},
        group_pattern=plan.group_pattern,
    )
    return task.complete_card(card.changed(rules=checked_rules(plan.rules, card)), training, plan.framing)


def _input_size(
    wanted: int | Sequence[int] | None, entry: registry.ModelEntry, task: TrainingTask, views: Dataset
) -> Size:
    if wanted is None:
        wanted = task.natural_size(views) if entry.is_compact else (entry.side, entry.side)
    elif isinstance(wanted, int):
        wanted = with_long_side(views, wanted) if entry.is_compact else (wanted, wanted)
    return stepped(wanted[0]), stepped(wanted[1])


def _augmentation(
    config: Config, task: TrainingTask, synthetic_share: float, classes: Sequence[str] = ()
) -> Augmentation:
    given = {name: value for name, value in msgspec.structs.asdict(config.augmentation).items() if value is not None}
    defaults: dict[str, Any] = {**task.default_augmentation(classes), "marks": synthetic_share}
    return task.usable_augmentation(Augmentation(**defaults | given))


def _inherited_options(config: Config, entry: registry.ModelEntry, earlier: RunMetadata | None) -> Options:
    """Return the network's options: all of an earlier run's, or for another network those that shape the weights."""
    if earlier is None:
        return config.network
    inherited = earlier.spec.options.given()
    names = inherited if config.model is None else _INHERITED_BY_OTHER_NETWORKS
    return config.network.over(
        Options(**{n: inherited[n] for n in names if n in inherited and n in entry.options.given()})
    )


def _either(given: _Value | None, otherwise: _Value) -> _Value:
    return otherwise if given is None else given
