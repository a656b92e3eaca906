"""One training run from start to end: plan, train, export, report."""

import time
from importlib.util import find_spec
from pathlib import Path

from blemish.core.errors import BlemishError
from blemish.core.logs import get_logger
from blemish.data.dataset import LEARNS_FROM_BOXES
from blemish.models import registry
from blemish.training import planner, preparation
from blemish.training.config import Config
from blemish.training.distributed import process_group
from blemish.training.fitting import RunContext, fit
from blemish.training.hardware import Hardware, choose_hardware
from blemish.training.initialisation import earlier_run
from blemish.training.plan import DataPlan, Plan
from blemish.training.preparation import TrainingData
from blemish.training.run import Run
from blemish.training.weights import RunMetadata

logger = get_logger(__name__)


def train(config: Config, out: Path, *, resume: bool = False, export: bool = True, started: float | None = None) -> Run:
    """Train a model into the folder `out`. Nothing is written until all input has been checked.

    `started` is when the time budget began, on the monotonic clock.
    """
    started = time.monotonic() if started is None else started
    run = Run(out)
    is_resumed = resume and run.is_started
    if is_resumed:
        config = run.config.changed(data=config.data, device=config.device)
    else:
        run.check_free(resume)
    if export and not all(map(find_spec, ("openvino", "onnxruntime", "onnxscript"))):
        raise BlemishError("Exporting needs openvino, onnxruntime and onnxscript. Install them, or pass --no-export.")
    hardware = choose_hardware(config.device)
    is_trained = is_resumed and run.weights_file.is_file()
    has_progress = is_trained or (is_resumed and run.checkpoint_file.is_file())
    with process_group(hardware) as processes:
        run.is_secondary = not processes.is_main
        if has_progress:
            plan = planner.recorded_plan(config)
            data = preparation.recorded_data(run, plan)
        else:
            plan, data = make_plan(config, hardware)
        if not is_trained:
            fit(RunContext(run, plan, data, hardware, processes, started, export), has_progress)
    if run.is_secondary:
        return run
    run.tidy()
    if export and not run.is_finished:
        from blemish.training.export import finish

        finish(run, data, plan.precision)
    return run


def make_plan(config: Config, hardware: Hardware) -> tuple[Plan, TrainingData]:
    """Read and split the data, and decide everything that the config leaves open."""
    model, config = config.model, planner.with_start(config)
    weights = earlier_run(config.start, model)
    earlier = weights.metadata if weights else None
    network = config.model or (earlier.spec.name if earlier else None)
    if network and config.task is None and LEARNS_FROM_BOXES[task := registry.entry(network).task]:
        config = config.changed(task=task)  # masks and polygons give boxes or outlines, whichever the network needs
    loaded = preparation.load_data(config)
    logger.info(loaded.summary())
    if earlier and config.classes is None:
        config = config.changed(classes=planner.inherited_classes(loaded, earlier.card))
    data = preparation.in_chosen_classes(loaded, config, earlier.spec.name if earlier else None)
    if earlier:
        config = planner.inherit(config, data.dataset, earlier.card)
    data_plan = planner.plan_data(config, data.task, data.dataset, earlier)
    data = preparation.screened(data, config, data_plan.rules.part_pattern)
    return split_and_plan(config, data_plan, data, earlier, hardware)


def split_and_plan(
    config: Config, data_plan: DataPlan, data: TrainingData, earlier: RunMetadata | None, hardware: Hardware
) -> tuple[Plan, TrainingData]:
    """Split screened data, and complete the plan from its training images. `earlier` describes the starting run."""
    data = preparation.split_for_training(data, data_plan, earlier.images if earlier else {})
    return planner.plan_training(config, data_plan, data.task, data.dataset.subset("train"), earlier, hardware), data
