"""What follows the last training step: the model file, its score and its report."""

import os
import timeit
from pathlib import Path

import numpy as np
import torch

from blemish.calibration.selection import Selection, seen_groups
from blemish.core.arrays import Size
from blemish.core.errors import BlemishError
from blemish.core.files import check_replaceable, write_file
from blemish.core.logs import get_logger
from blemish.data.dataset import Dataset, Split
from blemish.data.split import for_validation
from blemish.deploy.precision import CALIBRATION_IMAGES, COMPARED_IMAGES, Exported, export_model, export_without_data
from blemish.deploy.torch_engine import torch_engine
from blemish.evaluation.scoring import score
from blemish.inference.model import Model
from blemish.inference.model_file import CHECKSUM_KEY, check_target, located
from blemish.models.base import Network
from blemish.report.model_report import write_report
from blemish.training.calibration_images import SHOWN_IMAGES, shown_images
from blemish.training.config import Config
from blemish.training.preparation import Prepared, recorded_data
from blemish.training.reporting import training_story
from blemish.training.run import Run
from blemish.training.stored_model import load_run
from blemish.training.weights import Weights, load_weights

logger = get_logger(__name__)

_SECONDS_FIXED = 8.0
_SECONDS_PER_PARAMETER = 4e-7
_SECONDS_TO_MATCH_AN_IMAGE = 0.002


def seconds_to_finish(prepared: Prepared, network: Network, tiles: int, pace: float) -> float:
    """A cautious estimate, from `pace`, the seconds that training would take for one image on the CPU."""
    dataset = prepared.dataset
    compared = min(len(dataset.samples), max(COMPARED_IMAGES // tiles, len(for_validation(dataset).samples)))
    scored = (
        3 * compared + len(dataset.subset(_reported_split(dataset)).samples) + min(SHOWN_IMAGES, len(dataset.samples))
    )
    scored += len(dataset.subset("val").samples) - len(for_validation(dataset).samples)
    matching = _SECONDS_TO_MATCH_AN_IMAGE * (dataset.task == "detect")
    parameters = sum(parameter.numel() for parameter in network.parameters())
    running = scored * (tiles * (pace / 5 + matching) + prepared.decoding_seconds) + (CALIBRATION_IMAGES + 30) * pace
    return _SECONDS_FIXED + parameters * _SECONDS_PER_PARAMETER + running


def pace_on_cpu(network: Network, size: Size) -> float:
    """For a network on a GPU, whose export runs on the CPU. A training step costs about three predictions."""
    engine, image = torch_engine(network, size, torch.device("cpu")), np.zeros((size[1], size[0], 3), np.uint8)
    return 3 * min(timeit.repeat(lambda: engine.run(image), number=1, repeat=3))


def _reported_split(dataset: Dataset) -> Split:
    return "test" if dataset.subset("test").samples else "val"


def finish(run: Run, dataset: Dataset | None, precision: str, data: str | None = None) -> None:
    weights, recipe = load_run(run.folder), run.recipe
    if dataset is None:
        dataset = recorded_data(run, recipe.changed(data=data or recipe.data), weights.metadata.spec.input_size)
    exported = export_with_data(weights, dataset, recipe, precision)
    model, split = Model.parse(exported.content, run.model_file), _reported_split(dataset)
    write_file(run.model_file, exported.content)
    seen = seen_groups(dataset, weights.metadata.images)
    evaluation = score(model, Selection(dataset.subset(split), split, seen, left_out=weights.metadata.left_out))
    evaluation.notes[:0] = weights.metadata.notes
    write_report(
        run.folder,
        evaluation,
        model,
        dataset.root,
        training_story(run, recipe, weights.metadata, dataset, exported.account),
    )


def export_with_data(weights: Weights, dataset: Dataset, recipe: Config, precision: str) -> Exported:
    exported = export_model(
        weights, dataset, shown_images(dataset, recipe, weights.metadata.spec.input_size), precision
    )
    logger.info(f"Exported as {exported.account}")
    return exported


def export_run(folder: Path, out: Path | None, precision: str | None, data: str | os.PathLike[str] | None) -> Path:
    """Writes a model file to `out`. A run that has none of its own yet is finished too."""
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
    recipe = run.recipe
    precision, source = precision or recipe.precision, os.fspath(data or recipe.data or "")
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
        content = export_without_data(weights, card)
        logger.warning("Exported as float, since INT8 needs the run's data (--data).")
    elif is_own_file or not run.is_finished:
        finish(run, None, precision, source)
        content = run.model_file.read_bytes()
    else:
        dataset = recorded_data(run, recipe.changed(data=source), weights.metadata.spec.input_size)
        content = export_with_data(load_run(folder), dataset, recipe, precision).content
    if out is not None and not is_own_file:
        write_file(out, content)
    return out or run.model_file


def _export_bundled(name: Path, weights: Weights, out: Path | None, precision: str | None) -> Path:
    if out is None:
        raise BlemishError(f"Name the file to copy {name} to, with --out F.onnx.")
    model = Model.load(name)
    write_file(out, export_without_data(weights, model.card) if precision == "float" else model.content)
    return out
