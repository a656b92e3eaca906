"""One training run from start to end: plan, train, export, report."""

import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import msgspec
import torch

from blemish.core.console import note
from blemish.core.errors import BlemishError
from blemish.data.classes import named
from blemish.data.dataset import SPLITS, Dataset, Split
from blemish.data.loading import UNREADABLE_IMAGE
from blemish.data.split import for_validation
from blemish.networks.base import Network
from blemish.networks.catalogue import build
from blemish.runtime.model_file import Card
from blemish.training import planning
from blemish.training.budget import Budget, Deadline, Steps
from blemish.training.feed import Feed, Images
from blemish.training.hardware import Hardware, choose_hardware
from blemish.training.loop import Loop
from blemish.training.objectives import objective_for
from blemish.training.preparation import Prepared, read_data, recorded_data, screened, split_for_training
from blemish.training.recipe import Recipe
from blemish.training.run_folder import Run
from blemish.training.starting import earlier_run, load_start
from blemish.training.state import State
from blemish.training.weights import Origin, write_tensors

_SECONDS_BETWEEN_CHECKPOINTS = 20.0


@dataclass(frozen=True)
class _Plan:
    recipe: Recipe
    prepared: Prepared
    network: Network
    origin: Origin


def train(recipe: Recipe, out: Path, *, resume: bool = False, export: bool = True, started: float | None = None) -> Run:
    """`started` is when the budget began, on the monotonic clock. Nothing is written until all input is checked."""
    started = time.monotonic() if started is None else started
    run = Run(out)
    is_resumed = resume and run.is_started
    if is_resumed:
        recipe = run.recipe.changed(data=recipe.data, device=recipe.device)
    else:
        run.check_free()
    if export and not (find_spec("openvino") and find_spec("onnxruntime")):
        raise BlemishError("Exporting needs OpenVINO and ONNX Runtime. Install them, or pass --no-export.")
    if not (is_resumed and run.weights_file.is_file()):
        hardware = choose_hardware(recipe.device)
        has_checkpoint = is_resumed and run.checkpoint_file.is_file()
        plan = _resumed_plan(run, recipe, hardware) if has_checkpoint else _new_plan(recipe, hardware)
        if out.resolve() == plan.prepared.dataset.root.resolve():
            raise BlemishError(f"{out} is the data folder. Give another --out.")
        if export and str(plan.recipe.model).startswith("timm:"):
            from blemish.training.onnx_graph import float_graph

            float_graph(plan.network, plan.origin.design.input_size)  # not all of timm exports: find out now
        for line in (*_summary(plan, hardware), *plan.origin.notes):
            note(line)
        if not has_checkpoint:
            run.begin(plan.recipe, plan.prepared.dataset)
        _fit(run, plan, hardware, started, export)
        dataset = plan.prepared.dataset
        run.unreadable = [problem.file for problem in dataset.problems if problem.kind == UNREADABLE_IMAGE]
    else:
        dataset = None
    if export and not run.is_finished:
        from blemish.training.finishing import finish

        finish(run, dataset, recipe.precision, recipe.data)
    return run


def _new_plan(recipe: Recipe, hardware: Hardware) -> _Plan:
    recipe = planning.with_start(recipe)
    keeps_network = recipe.model is None
    weights = earlier_run(recipe.start)
    earlier = weights.origin if weights else None
    dataset = read_data(recipe)
    if earlier and recipe.classes is None and (names := _inherited_classes(dataset, earlier.card)):
        recipe = recipe.changed(classes=names)
        dataset = read_data(recipe)
    recipe = planning.plan_network(recipe, dataset, earlier)
    seen = earlier.images if earlier else {}
    prepared = split_for_training(screened(dataset, recipe), recipe, planning.input_size(recipe), seen)
    recipe = planning.plan_training(recipe, prepared.dataset.part("train"), earlier, hardware, keeps_network)
    return _with_network(recipe, prepared, hardware)


def _inherited_classes(dataset: Dataset, card: Card) -> dict[str, str] | None:
    """The renaming that the earlier run was given, so that its classes go on under their names."""
    names = {name: card.source_classes.get(named(name, card.source_classes) or "", name) for name in dataset.classes}
    return names if any(old != new for old, new in names.items()) else None


def _resumed_plan(run: Run, recipe: Recipe, hardware: Hardware) -> _Plan:
    dataset = recorded_data(run, recipe, planning.input_size(recipe))
    return _with_network(recipe, Prepared(dataset, []), hardware)


def _with_network(recipe: Recipe, prepared: Prepared, hardware: Hardware) -> _Plan:
    dataset = prepared.dataset
    design = planning.design_of(recipe, len(dataset.classes))
    torch.manual_seed(recipe.seed)
    network = build(design, recipe.pretrained)
    weights = earlier_run(recipe.start)
    if recipe.start is not None:
        load_start(network, dataset.classes, Path(recipe.start), weights)
    earlier = weights.origin.images if weights else {}
    images: dict[str, Split] = {digest: split for digest, split in earlier.items() if split == "train"}
    for split in SPLITS:  # training comes first: an image that any run trained on stays marked so
        images |= {s.digest: split for s in dataset.part(split).samples if s.digest not in images}
    card = Card(
        task=dataset.task,
        network=design.name,
        classes=dataset.classes,
        input_size=design.input_size,
        bit_depth=recipe.bit_depth,
        good_class=recipe.good,
        source_classes=recipe.classes or {},
        group_pattern=recipe.group_pattern,
    )
    return _Plan(
        recipe,
        prepared,
        network,
        Origin(design=design, card=card, images=images, hardware=str(hardware), notes=prepared.notes),
    )


def _summary(plan: _Plan, hardware: Hardware) -> list[str]:
    recipe, dataset, (width, height) = plan.recipe, plan.prepared.dataset, plan.origin.design.input_size
    splits = ", ".join(f"{len(dataset.part(split).samples)} {split}" for split in SPLITS)
    lines = [
        f"Data: {splits} images; classes {', '.join(dataset.classes)}.",
        f"Training {recipe.model} at {width}x{height} on {hardware} for {recipe.budget_in_words()}.",
    ]
    if dataset.task == "classify":
        lines.append(
            f"Images of class {recipe.good} will pass."
            if recipe.good
            else "No class is good (--good), so no image will pass."
        )
    return lines


def _fit(run: Run, plan: _Plan, hardware: Hardware, started: float, export: bool) -> None:
    recipe, dataset, size = plan.recipe, plan.prepared.dataset, plan.origin.design.input_size
    state = State(plan.network, recipe, hardware)
    if run.checkpoint_file.is_file():
        state.restore(run.checkpoint_file)
    else:
        state.progress.notes = plan.origin.notes
    feed = Feed(Images(dataset.part("train"), size), recipe)
    objective = objective_for(state.network, size, recipe)
    loop = Loop(state, feed, Images(for_validation(dataset), size), objective, recipe, hardware)
    saved_at = time.monotonic()

    def on_validated() -> None:
        nonlocal saved_at
        run.write_history(state.progress.history)
        if state.progress.done < 1 and time.monotonic() - saved_at >= _SECONDS_BETWEEN_CHECKPOINTS:
            state.save(run.checkpoint_file)
            saved_at = time.monotonic()

    loop.run(_budget(plan, loop, started, export), on_validated)
    record = state.progress
    assert record.best is not None
    card = msgspec.structs.replace(
        plan.origin.card, score_threshold=record.threshold, validation={objective.metric: record.best[0]}
    )
    origin = msgspec.structs.replace(plan.origin, card=card, best_epoch=record.best_epoch, notes=record.notes)
    write_tensors(run.weights_file, state.best_weights, origin)
    run.checkpoint_file.unlink(missing_ok=True)


def _budget(plan: _Plan, loop: Loop, started: float, export: bool) -> Budget:
    recipe, record = plan.recipe, loop.state.progress
    if recipe.minutes is None:
        return Steps((recipe.epochs or 1) * loop.feed.steps_per_epoch)
    if export:
        # Loaded now, so that the time it takes is known.
        from blemish.training.finishing import seconds_to_finish

    def reserve(pace: float) -> float:
        last_validation = 1.0 + len(loop.validation) * (pace / 2 + plan.prepared.decoding_seconds)
        return last_validation + (
            seconds_to_finish(plan.prepared, plan.network, pace, loop.hardware) if export else 0.0
        )

    return Deadline(started + 60 * recipe.minutes * (1 - record.done), reserve, record.done)
