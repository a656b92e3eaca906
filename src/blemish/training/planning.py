"""Settling every choice that the user left open, from the data, the network and the machine."""

from pathlib import Path

import msgspec

from blemish.core.arrays import Size
from blemish.core.errors import BlemishError
from blemish.core.results import Task
from blemish.data.classes import good_class
from blemish.data.dataset import Dataset
from blemish.data.sizes import box_sides, head_strides, natural_size, stepped, with_long_side
from blemish.metrics.anchors import fit_anchors
from blemish.networks import catalogue
from blemish.networks.catalogue import Design, Options
from blemish.training.copies import settled
from blemish.training.hardware import Hardware
from blemish.training.optimisers import DEFAULT_RATES
from blemish.training.recipe import Recipe
from blemish.training.weights import Origin

DEFAULT_MINUTES: dict[Task, float] = {"classify": 3.0, "detect": 15.0}

_FINE_TUNING_RATE = 0.3
_TASK_WORDS = {"classify": "classifies whole images", "detect": "finds boxes"}
_DATA_WORDS = {"classify": "has one class for each image", "detect": "is labelled with boxes"}


def with_start(recipe: Recipe) -> Recipe:
    """A `model` that is a path means: that run's network, from that run's weights."""
    if recipe.model is not None and not catalogue.is_network_name(recipe.model):
        if not Path(recipe.model).exists():
            catalogue.entry(recipe.model)  # raises, with the nearest name
        recipe = recipe.changed(model=None, start=recipe.model)
    return recipe.changed(start=str(Path(recipe.start).resolve())) if recipe.start else recipe


def plan_network(recipe: Recipe, dataset: Dataset, earlier: Origin | None) -> Recipe:
    """Settles what has to be known before the split: the network's name, its input size and the classes' roles."""
    name = recipe.model or (earlier.design.name if earlier else catalogue.DEFAULTS[dataset.task])
    entry = catalogue.entry(name)
    if entry.task != dataset.task:
        raise BlemishError(
            f"{name} {_TASK_WORDS[entry.task]}, but {dataset.root} {_DATA_WORDS[dataset.task]}. "
            f"Leave out --model, or choose one such as {catalogue.DEFAULTS[dataset.task]}."
        )
    size = recipe.size or (earlier.design.input_size if earlier else None)
    if size is None:
        size = natural_size(dataset) if entry.sizes_itself else (entry.side, entry.side)
    elif isinstance(size, int):
        size = with_long_side(dataset, size) if entry.sizes_itself else (size, size)
    inherited_good = earlier.card.good_class if earlier and earlier.card.good_class in dataset.classes else None
    return recipe.changed(
        data=str(dataset.root.resolve()),
        model=name,
        size=(stepped(size[0]), stepped(size[1])),
        good=good_class(dataset, recipe.good or inherited_good),
        bit_depth=dataset.bit_depth or (earlier.card.bit_depth if earlier else None),
        copies=recipe.copies and settled(recipe.copies, dataset),
    )


def input_size(recipe: Recipe) -> Size:
    assert isinstance(recipe.size, tuple), "the recipe is not planned yet"
    return recipe.size[0], recipe.size[1]


def design_of(recipe: Recipe, class_count: int) -> Design:
    return catalogue.completed(Design(str(recipe.model), class_count, input_size(recipe), recipe.network))


def plan_training(
    recipe: Recipe, training: Dataset, earlier: Origin | None, hardware: Hardware, keeps_network: bool
) -> Recipe:
    """Settles the rest, from the training split alone. `keeps_network` continues with the earlier run's own options."""
    entry, size = catalogue.entry(str(recipe.model)), input_size(recipe)
    options = recipe.network
    if earlier is not None:
        inherited = earlier.design.options.given()
        shared = inherited if keeps_network else ("width", "strides", "anchors", "centre_scales")
        options = options.over(
            Options(**{k: inherited[k] for k in shared if k in inherited and k in entry.options.given()})
        )
    if entry.options.strides and options.strides is None:
        options = msgspec.structs.replace(options, strides=head_strides(training, size))
    anchors = recipe.anchors or ("keep" if options.anchors else "kmeans++")
    if entry.options.anchors and anchors != "keep":
        fitted = fit_anchors(box_sides(training, size), anchors, recipe.seed).round(2).clip(min=0.01)
        options = msgspec.structs.replace(options, anchors=tuple((width, height) for width, height in fitted.tolist()))
    pretrained = recipe.pretrained and entry.has_pretrained and recipe.start is None
    if pretrained and options.width not in (None, 1):
        raise BlemishError(f"The pretrained weights of {recipe.model} fit its full width only. Pass --no-pretrained.")
    optimiser = recipe.optimiser or (
        "adamw" if pretrained or str(recipe.model).startswith(("vgg", "timm:")) else "muon"
    )
    batch = 16 if not entry.sizes_itself else 12 if hardware.device.type == "cpu" else 64
    return recipe.changed(
        network=design_of(recipe.changed(network=options), len(training.classes)).options,
        pretrained=pretrained,
        minutes=recipe.minutes or (None if recipe.epochs else DEFAULT_MINUTES[training.task]),
        batch=recipe.batch or max(4, min(batch, len(training.samples) // 8)),
        optimiser=optimiser,
        learning_rate=recipe.learning_rate or DEFAULT_RATES[optimiser] * (_FINE_TUNING_RATE if recipe.start else 1),
    )
