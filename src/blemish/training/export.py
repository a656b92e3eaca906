"""What follows the last training step: the model file, its score and its report."""

import os
import re
from pathlib import Path

from blemish.calibration.selection import Selection, seen_groups
from blemish.core.card import Card
from blemish.core.errors import BlemishError
from blemish.core.files import check_replaceable, write_file
from blemish.core.logs import get_logger
from blemish.data.dataset import Dataset, Split
from blemish.deploy.precision import export_model, export_without_data
from blemish.evaluation.scoring import score
from blemish.inference.model import Model
from blemish.inference.model_file import CHECKSUM_KEY, check_target, located, with_metadata
from blemish.report.model_report import write_report
from blemish.training.calibration_images import training_views
from blemish.training.plan import DataPlan
from blemish.training.planner import recorded_plan
from blemish.training.preparation import TrainingData, recorded_data
from blemish.training.reporting import training_summary
from blemish.training.run import Run
from blemish.training.stored_model import load_run
from blemish.training.weights import Weights, load_weights

logger = get_logger(__name__)


def reported_split(dataset: Dataset) -> Split:
    """Return the split that a run's report scores."""
    return "test" if dataset.subset("test").samples else "val"


def finish(run: Run, data: TrainingData, precision: str) -> None:
    """Write a trained run's model file, score it, and write the report."""
    weights, plan, dataset = load_run(run.folder), recorded_plan(run.config), data.dataset
    content, account = export_with_data(weights, data, plan, precision)
    model, split = Model.parse(content, run.model_file), reported_split(dataset)
    write_file(run.model_file, content)
    seen = seen_groups(dataset, weights.metadata.images)
    # A run's notes are its only record of a leak through the base weights, or through copies made before the split.
    has_leak = any(re.search("so these figures (flatter|overstate)", note) for note in weights.metadata.notes)
    left_out = weights.metadata.left_out
    evaluation = score(model, Selection(dataset.subset(split), split, seen, left_out=left_out, has_leak=has_leak))
    evaluation.notes[:0] = weights.metadata.notes
    write_report(
        run.folder, evaluation, model, dataset.root, training_summary(run, plan, weights.metadata, data, account)
    )


def export_with_data(weights: Weights, data: TrainingData, plan: DataPlan, precision: str) -> tuple[bytes, str]:
    """Return a calibrated model file's content, and a sentence on which precision was chosen and why."""
    views = training_views(data, plan)
    exported = export_model(
        weights.network(), weights.metadata.card, data.dataset, views, precision, weights.metadata.cross_fitted
    )
    logger.info(f"Exported as {exported.account}")
    return with_metadata(exported.graph, exported.card, weights.metadata.images), exported.account


def _float_file(weights: Weights, card: Card) -> bytes:
    exported = export_without_data(weights.network(), card)
    return with_metadata(exported.graph, exported.card, weights.metadata.images)


def export_run(folder: Path, out: Path | None, precision: str | None, data: str | os.PathLike[str] | None) -> Path:
    """Write a run's model file to `out`, or in the run if that is None, and return its path.

    A run that has no model file of its own yet is finished too.
    """
    if precision not in (None, "auto", "int8", "float"):
        raise BlemishError(f"The precision must be int8, float or auto, not {precision!r}.")
    run = Run(folder)
    is_own_file = out is None or out.resolve() == run.model_file.resolve()
    if out is not None and not is_own_file:
        check_target(out)
        check_replaceable(
            out, "a model from Blemish", CHECKSUM_KEY.encode(), within=out.exists() and out.stat().st_size
        )
    weights = load_weights(folder)
    if located(folder) != folder:
        return _export_bundled(folder, weights, out, precision)
    plan = recorded_plan(run.config)
    precision, source = precision or plan.precision, os.fspath(data or plan.data)
    plan = plan.changed(data=source)
    if data is None and not Path(source).is_dir():
        if precision == "int8" or is_own_file:
            raise BlemishError(
                f"The run's data is no longer at {source}. Say where it is with --data, or export a float model "
                "without it: --precision float --out F.onnx."
            )
        card = Model.load(run).card if run.model_file.is_file() else weights.metadata.card
        if card.familiar is None:
            raise BlemishError(
                f"The run's thresholds are not set yet, and {source} is gone. Give its data with --data."
            )
        content = _float_file(weights, card)
        logger.warning("Exported as float, since INT8 needs the run's data (--data).")
    elif is_own_file or not run.is_finished:
        finish(run, recorded_data(run, plan), precision)
        content = run.model_file.read_bytes()
    else:
        content, _ = export_with_data(load_run(folder), recorded_data(run, plan), plan, precision)
    if out is not None and not is_own_file:
        write_file(out, content)
    return out or run.model_file


def _export_bundled(name: Path, weights: Weights, out: Path | None, precision: str | None) -> Path:
    if out is None:
        raise BlemishError(f"Name the file to copy {name} to, with --out F.onnx.")
    model = Model.load(name)
    write_file(out, _float_file(weights, model.card) if precision == "float" else model.content)
    return out
