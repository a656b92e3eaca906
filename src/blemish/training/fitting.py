"""From a planned run to its trained weights: starting weights, checks, checkpoints and the time budget."""

import gc
import time
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import torch

from blemish.core.errors import BlemishError
from blemish.core.logs import get_logger
from blemish.data.dataset import SPLITS, UNREADABLE_IMAGE, Split
from blemish.data.split import for_validation
from blemish.models import registry
from blemish.models.base import Network
from blemish.training import planner
from blemish.training.budget import Budget, Deadline, Steps
from blemish.training.calibration_images import calibrated_in_pytorch
from blemish.training.checkpoint import Progress, TrainState
from blemish.training.dataloader import AugmentedBatches
from blemish.training.dataset import ImageDataset
from blemish.training.distributed import ProcessGroup
from blemish.training.hardware import Hardware, is_out_of_memory
from blemish.training.initialisation import earlier_run, load_base, load_start
from blemish.training.plan import Plan
from blemish.training.preparation import TrainingData
from blemish.training.run import Run
from blemish.training.time_estimates import reserve_for_finishing
from blemish.training.trainer import Trainer
from blemish.training.weights import RunMetadata, Weights, write_tensors

logger = get_logger(__name__)

_TRAINING_PER_CHECKPOINT = 50
"""A checkpoint waits until it would take a fiftieth of the time."""
_SMALLEST_BATCH = 2


@dataclass(frozen=True)
class RunContext:
    """All that a run needs once it is planned and ready to train."""

    run: Run
    plan: Plan
    data: TrainingData
    hardware: Hardware
    processes: ProcessGroup
    started: float
    exports: bool


def fit(context: RunContext, has_checkpoint: bool) -> None:
    """Check the run, write its first files, and train. Retry with half the batch if the GPU runs out of memory."""
    run, dataset = context.run, context.data.dataset
    network, metadata = _initial_network(context)
    _check(context, network)
    context.processes.wait()  # all have seen the folder as it was
    if context.processes.is_main:
        logger.info("\n".join(_summary(context)))
        for caution in metadata.notes:
            logger.warning(caution)
        if not has_checkpoint:
            run.begin(context.plan, dataset)
        run.unreadable = [problem.file for problem in dataset.problems if problem.kind == UNREADABLE_IMAGE]
    while True:
        try:
            return _train(context, network, metadata)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        # Outside the handler, whose traceback would keep the tensors alive.
        network.cpu()
        gc.collect()
        torch.cuda.empty_cache()
        context = _with_half_the_batch(context)
        network, metadata = _initial_network(context)


def _check(context: RunContext, network: Network) -> None:
    plan = context.plan
    if context.run.folder.resolve() == context.data.dataset.root.resolve():
        raise BlemishError(f"{context.run.folder} is the data folder. Give another --out.")
    if plan.batch < 2 * context.processes.size:
        raise BlemishError(f"A batch of {plan.batch} is too small for {context.processes.size} processes. Set `batch`.")
    if context.exports and not registry.entry(plan.model).surely_exports:
        from blemish.deploy.onnx_export import float_graph

        float_graph(network, plan.size)  # find out now, not after training


def _initial_network(context: RunContext) -> tuple[Network, RunMetadata]:
    """Build the network with its starting weights, and say which images it will have seen."""
    plan, dataset, notes = context.plan, context.data.dataset, list(context.data.notes)
    spec = planner.spec_of(plan, dataset.classes)
    torch.manual_seed(plan.seed)
    network = registry.build(spec, plan.pretrained)
    if plan.pretrained and registry.entry(spec.name).is_compact:
        known = load_base(network, dataset.classes, plan.good).images
        if seen := sum(sample.split != "train" and sample.digest in known for sample in dataset.samples):
            notes.append(f"The base weights trained on {seen} of the held-out images, so these figures flatter them.")
    weights = earlier_run(plan.start)
    if plan.start is not None:
        load_start(network, dataset.classes, Path(plan.start), weights)
    earlier = weights.metadata.images if weights else {}
    images: dict[str, Split] = {digest: split for digest, split in earlier.items() if split == "train"}
    for split in SPLITS:  # training comes first: an image that any run trained on stays marked so
        images |= {s.digest: split for s in dataset.subset(split).samples if s.digest not in images}
    card = planner.card_of(plan, context.data.task, dataset.subset("train"))
    return network, RunMetadata(spec=spec, card=card, images=images, hardware=str(context.hardware), notes=notes)


def _summary(context: RunContext) -> list[str]:
    plan, dataset = context.plan, context.data.dataset
    splits = ", ".join(f"{len(dataset.subset(split).samples)} {split}" for split in SPLITS)
    return [
        f"Data: {splits} images; classes {', '.join(dataset.classes)}.",
        f"Training {plan.model} at {plan.size[0]}x{plan.size[1]} on {context.hardware} for {plan.budget_in_words()}.",
        *context.data.task.summary(plan),
    ]


def _with_half_the_batch(context: RunContext) -> RunContext:
    """Halve the batch after the GPU ran out of memory, or refuse if that cannot be done."""
    cause = f"{context.hardware.device} ran out of memory with batches of {context.plan.batch}"
    if context.processes.size > 1:  # the other processes are in the middle of a step
        raise BlemishError(f"{cause}. Lower `batch` in the run's config.toml, and repeat with --resume.")
    if context.plan.batch <= _SMALLEST_BATCH:
        raise BlemishError(
            f"{cause}. Free some, or pass --device cpu, and repeat with --resume; the last checkpoint is kept. "
            "Or begin a new run with a smaller --size or --width."
        )
    plan = context.plan.changed(batch=max(_SMALLEST_BATCH, context.plan.batch // 2))
    logger.warning(f"{cause}, so training goes on with {plan.batch}.")
    context.run.write_plan(plan)
    return replace(context, plan=plan)


def _train(context: RunContext, network: Network, metadata: RunMetadata) -> None:
    """Train, from the checkpoint if there is one, and write the weights."""
    run, plan, data, task = context.run, context.plan, context.data, context.data.task
    state = TrainState(network, plan, context.hardware)
    if run.checkpoint_file.is_file():
        state.restore(run.checkpoint_file)
    else:
        state.progress = Progress(notes=metadata.notes, files=data.files, left_out=data.left_out)
    training = ImageDataset(task.views(data.dataset.subset("train"), plan.framing), plan.size)
    validation = ImageDataset(for_validation(task.views(data.dataset.subset("val"), plan.framing)), plan.size)
    record, source = state.progress, AugmentedBatches(training, task, plan, context.processes)
    record.count_in(source.steps_per_epoch)
    objective = task.objective(state.network, metadata.spec, plan)
    trainer = Trainer(state, source, validation, task, objective, plan, context.hardware, context.processes)
    next_save = 0.0

    def on_validated() -> None:
        nonlocal next_save
        run.write_history(record.history)
        if record.done < 1 and (before := time.monotonic()) >= next_save:
            state.save(run.checkpoint_file)
            next_save = before + _TRAINING_PER_CHECKPOINT * (time.monotonic() - before)

    trainer.run(_budget(context, trainer), on_validated)
    if context.processes.is_main:
        state.averaged.load_state_dict(state.best_weights)
        risks = task.complete(
            state.averaged.eval(), metadata.card, data.dataset, (training, validation), context.hardware
        )
        state.keep_as_best()
        metadata = msgspec.structs.replace(
            metadata,
            best_epoch=record.best_epoch,
            notes=record.notes,
            files=record.files,
            left_out=record.left_out,
            cross_fitted=risks,
        )
        if not context.exports:
            metadata.card = calibrated_in_pytorch(Weights(state.best_weights, metadata), data, plan, context.hardware)
        write_tensors(run.weights_file, state.best_weights, metadata)


def _budget(context: RunContext, trainer: Trainer) -> Budget:
    plan, done = context.plan, trainer.state.progress.done
    if plan.minutes is None:
        return Steps((plan.epochs or 1) * trainer.source.steps_per_epoch)
    reserve = reserve_for_finishing(trainer, context.data, context.exports)
    return Deadline(context.started + 60 * plan.minutes * (1 - done), reserve, done)
