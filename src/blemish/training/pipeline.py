"""One training run from start to end: plan, train, export, report."""

import gc
import time
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import msgspec
import torch

from blemish.core.card import Card
from blemish.core.errors import BlemishError
from blemish.core.logs import get_logger
from blemish.data.classes import named, sounds_good
from blemish.data.dataset import SPLITS, Dataset, Split
from blemish.data.loading import UNREADABLE_IMAGE
from blemish.data.split import for_validation
from blemish.models.base import Network
from blemish.models.registry import build, entry
from blemish.training import planner
from blemish.training.budget import Budget, Deadline, Steps
from blemish.training.calibration_images import SHOWN_IMAGES, judged_in_pytorch, tiles_per_image
from blemish.training.checkpoint import Progress, TrainState
from blemish.training.config import Config
from blemish.training.dataset import AugmentedBatches, ImageDataset
from blemish.training.distributed import ProcessGroup, process_group
from blemish.training.hardware import Hardware, choose_hardware, is_out_of_memory
from blemish.training.initialisation import earlier_run, load_base, load_start
from blemish.training.objectives import objective_for
from blemish.training.preparation import (
    Prepared,
    in_chosen_classes,
    load_data,
    recorded_data,
    screened,
    split_for_training,
)
from blemish.training.run import Run
from blemish.training.trainer import Trainer
from blemish.training.views import check_region, views
from blemish.training.weights import RunMetadata, Weights, write_tensors

logger = get_logger(__name__)

_TRAINING_PER_CHECKPOINT = 50
"""A checkpoint waits until it would take a fiftieth of the time."""
_LEAST_SECONDS_TO_JUDGE = 0.002
_SMALLEST_BATCH = 2


@dataclass(frozen=True)
class _Plan:
    recipe: Config
    prepared: Prepared
    network: Network
    metadata: RunMetadata


def train(recipe: Config, out: Path, *, resume: bool = False, export: bool = True, started: float | None = None) -> Run:
    """`started` is when the budget began, on the monotonic clock. Nothing is written until all input is checked."""
    started = time.monotonic() if started is None else started
    run, dataset = Run(out), None
    is_resumed = resume and run.is_started
    if is_resumed:
        recipe = run.recipe.changed(data=recipe.data, device=recipe.device)
    else:
        run.check_free(resume)
    if export and not all(map(find_spec, ("openvino", "onnxruntime", "onnxscript"))):
        raise BlemishError("Exporting needs openvino, onnxruntime and onnxscript. Install them, or pass --no-export.")
    needs_training = not (is_resumed and run.weights_file.is_file())
    hardware = choose_hardware(recipe.device)
    has_checkpoint = is_resumed and run.checkpoint_file.is_file()
    with process_group(hardware) as processes:
        run.is_secondary = not processes.is_main
        if needs_training:
            plan = _resumed_plan(run, recipe, hardware) if has_checkpoint else _new_plan(recipe, hardware)
            _check_plan(plan, out, export, processes)
            processes.wait()  # all have seen the folder as it was
            dataset = plan.prepared.dataset
            if processes.is_main:
                logger.info("\n".join(_summary(plan, hardware)))
                for caution in plan.metadata.notes:
                    logger.warning(caution)
                if not has_checkpoint:
                    run.begin(plan.recipe, dataset)
                run.unreadable = [problem.file for problem in dataset.problems if problem.kind == UNREADABLE_IMAGE]
            _fit_in_memory(run, plan, hardware, processes, started, export)
        elif processes.is_main:
            dataset = recorded_data(run, recipe, planner.input_size(recipe))
    if run.is_secondary:
        return run
    run.tidy()
    if export and not run.is_finished:
        from blemish.training.export import finish

        finish(run, dataset, recipe.precision, recipe.data)
    return run


def _check_plan(plan: _Plan, out: Path, export: bool, processes: ProcessGroup) -> None:
    if out.resolve() == plan.prepared.dataset.root.resolve():
        raise BlemishError(f"{out} is the data folder. Give another --out.")
    if (plan.recipe.batch or 0) < 2 * processes.size:
        raise BlemishError(f"A batch of {plan.recipe.batch} is too small for {processes.size} processes. Set `batch`.")
    if export and not entry(plan.metadata.spec.name).surely_exports:
        from blemish.deploy.onnx_export import float_graph

        float_graph(plan.network, plan.metadata.spec.input_size)  # find out now, not after training


def _new_plan(recipe: Config, hardware: Hardware) -> _Plan:
    model, recipe = recipe.model, planner.with_start(recipe)
    keeps_network = recipe.model is None
    weights = earlier_run(recipe.start, model)
    earlier = weights.metadata if weights else None
    loaded = load_data(recipe)
    if earlier and recipe.classes is None:
        recipe = recipe.changed(classes=_inherited_classes(loaded, earlier.card))
    dataset = in_chosen_classes(loaded, recipe)
    recipe = planner.inherit(recipe, dataset, earlier)
    if dataset.task == "classify" and (region := recipe.rules.in_force().region):
        check_region(dataset, region)
    recipe = planner.plan_network(recipe, dataset, earlier)
    seen = earlier.images if earlier else {}
    prepared = split_for_training(screened(dataset, recipe), recipe, planner.input_size(recipe), seen)
    if left_out := [n for n in loaded.classes if recipe.classes and not (named(n, recipe.classes) or sounds_good(n))]:
        caution = f"The thresholds take no account of the classes that --classes left out: {', '.join(left_out)}."
        prepared = replace(prepared, notes=[*prepared.notes, caution], left_out=left_out)
    recipe = planner.plan_training(recipe, prepared.dataset.subset("train"), earlier, hardware, keeps_network)
    return _with_network(recipe, prepared, hardware)


def _inherited_classes(dataset: Dataset, card: Card) -> dict[str, str] | None:
    """The renaming that the earlier run was given, so that its classes go on under their names."""
    names = {name: card.source_classes.get(named(name, card.source_classes) or "", name) for name in dataset.classes}
    return names if any(old != new for old, new in names.items()) else None


def _resumed_plan(run: Run, recipe: Config, hardware: Hardware) -> _Plan:
    dataset = recorded_data(run, recipe, planner.input_size(recipe))
    return _with_network(recipe, Prepared(dataset, []), hardware)


def _with_network(recipe: Config, prepared: Prepared, hardware: Hardware) -> _Plan:
    dataset = prepared.dataset
    spec = planner.spec_of(recipe, dataset.classes)
    torch.manual_seed(recipe.seed)
    network, notes = build(spec, recipe.pretrained), list(prepared.notes)
    if recipe.pretrained and entry(spec.name).is_compact:
        known = load_base(network, dataset.classes, recipe.good).images
        if seen := sum(sample.split != "train" and sample.digest in known for sample in dataset.samples):
            notes.append(f"The base weights trained on {seen} of the held-out images, so these figures flatter them.")
    weights = earlier_run(recipe.start)
    if recipe.start is not None:
        load_start(network, dataset.classes, Path(recipe.start), weights)
    earlier = weights.metadata.images if weights else {}
    images: dict[str, Split] = {digest: split for digest, split in earlier.items() if split == "train"}
    for split in SPLITS:  # training comes first: an image that any run trained on stays marked so
        images |= {s.digest: split for s in dataset.subset(split).samples if s.digest not in images}
    card = planner.card_of(recipe, dataset.subset("train"))
    return _Plan(
        recipe,
        prepared,
        network,
        RunMetadata(spec=spec, card=card, images=images, hardware=str(hardware), notes=notes),
    )


def _summary(plan: _Plan, hardware: Hardware) -> list[str]:
    recipe, dataset, (width, height) = plan.recipe, plan.prepared.dataset, plan.metadata.spec.input_size
    splits = ", ".join(f"{len(dataset.subset(split).samples)} {split}" for split in SPLITS)
    lines = [
        f"Data: {splits} images; classes {', '.join(dataset.classes)}.",
        f"Training {recipe.model} at {width}x{height} on {hardware} for {recipe.budget_in_words()}.",
    ]
    if recipe.tile:
        lines.append(f"Images are cut into tiles of {recipe.tile} pixels, so that small defects stay in sight.")
    if dataset.task == "classify":
        lines.append(
            f"Images of class {recipe.good} will pass."
            if recipe.good
            else "No class is good (--good), so no image will pass."
        )
    return lines


def _fit_in_memory(
    run: Run, plan: _Plan, hardware: Hardware, processes: ProcessGroup, started: float, export: bool
) -> None:
    """Train, and whenever the GPU runs out of memory, go on from the last checkpoint with half the batch."""
    while True:
        try:
            return _fit(run, plan, hardware, processes, started, export)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        # Outside the handler, whose traceback would keep the tensors alive.
        recipe, prepared, batch = plan.recipe, plan.prepared, plan.recipe.batch or 0
        cause = f"{hardware.device} ran out of memory with batches of {batch}"
        if processes.size > 1:  # the other processes are in the middle of a step
            raise BlemishError(f"{cause}. Lower `batch` in the run's config.toml, and repeat with --resume.")
        if batch <= _SMALLEST_BATCH:
            raise BlemishError(
                f"{cause}. Free some, or pass --device cpu, and repeat with --resume; the last checkpoint is kept. "
                "Or begin a new run with a smaller --size or --width."
            )
        plan.network.cpu()
        gc.collect()
        torch.cuda.empty_cache()
        recipe = recipe.changed(batch=max(_SMALLEST_BATCH, batch // 2))
        logger.warning(f"{cause}, so training goes on with {recipe.batch}.")
        run.write_recipe(recipe)
        plan = _with_network(recipe, prepared, hardware)


def _fit(run: Run, plan: _Plan, hardware: Hardware, processes: ProcessGroup, started: float, export: bool) -> None:
    recipe, dataset, size = plan.recipe, plan.prepared.dataset, plan.metadata.spec.input_size
    state = TrainState(plan.network, recipe, hardware)
    if run.checkpoint_file.is_file():
        state.restore(run.checkpoint_file)
    else:
        state.progress = Progress(notes=plan.metadata.notes, files=plan.prepared.files, left_out=plan.prepared.left_out)
    record, source = (
        state.progress,
        AugmentedBatches(ImageDataset(views(dataset.subset("train"), recipe), size), recipe, processes),
    )
    record.count_in(source.steps_per_epoch)
    objective = objective_for(state.network, plan.metadata.spec, recipe)
    trainer = Trainer(
        state,
        source,
        ImageDataset(for_validation(views(dataset.subset("val"), recipe)), size),
        objective,
        recipe,
        hardware,
        processes,
    )
    next_save = 0.0

    def on_validated() -> None:
        nonlocal next_save
        run.write_history(state.progress.history)
        if state.progress.done < 1 and (before := time.monotonic()) >= next_save:
            state.save(run.checkpoint_file)
            next_save = before + _TRAINING_PER_CHECKPOINT * (time.monotonic() - before)

    trainer.run(_budget(plan, trainer, started, export), on_validated)
    if processes.is_main:
        metadata = msgspec.structs.replace(
            plan.metadata,
            best_epoch=record.best_epoch,
            notes=record.notes,
            files=record.files,
            left_out=record.left_out,
        )
        if not export:
            card = judged_in_pytorch(Weights(state.best_weights, metadata), dataset, recipe, hardware)
            metadata = msgspec.structs.replace(metadata, card=card)
        write_tensors(run.weights_file, state.best_weights, metadata)


def _budget(plan: _Plan, trainer: Trainer, started: float, export: bool) -> Budget:
    recipe, record = plan.recipe, trainer.state.progress
    if recipe.minutes is None:
        return Steps((recipe.epochs or 1) * trainer.source.steps_per_epoch)
    if export:
        # Loaded now, so that the time it takes is known.
        from blemish.training.export import pace_on_cpu, seconds_to_finish

    tiles = tiles_per_image(plan.prepared.dataset, recipe)
    validation_images = len(plan.prepared.dataset.subset("val").samples)
    cpu_pace = pace_on_cpu(plan.network, plan.metadata.spec.input_size) if export and trainer.hardware.is_gpu else None

    def reserve(pace: float) -> float:
        last_validation = 1.0 + len(trainer.validation) * (pace / 2 + plan.prepared.decoding_seconds)
        judging = (SHOWN_IMAGES + validation_images * tiles) * max(pace / 2, _LEAST_SECONDS_TO_JUDGE)
        return last_validation + (
            seconds_to_finish(plan.prepared, plan.network, tiles, cpu_pace or pace) if export else judging
        )

    return Deadline(started + 60 * recipe.minutes * (1 - record.done), reserve, record.done)
