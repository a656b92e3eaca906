"""The documented functions. Each imports what it needs when it is called, so using a model never loads PyTorch."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from blemish.core.errors import BlemishError, naming_missing_extra

if TYPE_CHECKING:
    from blemish.data.audit import Audit
    from blemish.data.classes import ClassChoice
    from blemish.data.dataset import Dataset
    from blemish.evaluation.result import Evaluation
    from blemish.inference.model import Model
    from blemish.road.assessment import Survey
    from blemish.studies.tables import Table
    from blemish.training.gradcam import Explainer
    from blemish.training.run import Run


_Path = str | os.PathLike[str]


def load(model: _Path, *, bit_depth: int | None = None, tile: int | None = None, device: str | None = None) -> Model:
    """Open a run folder, an `.onnx` file or a bundled model.

    `bit_depth` says how many bits your 16-bit images use, and `tile` cuts images into tiles that large (0: never).
    With a CUDA `device`, a run's weights are used in PyTorch.
    """
    if device not in (None, "cpu"):
        with naming_missing_extra():
            from blemish.training.torch_model import load_in_pytorch

        return load_in_pytorch(model, str(device), bit_depth, tile)
    from blemish.inference.model import Model

    return Model.load(model, bit_depth, tile)


def train(
    data: _Path,
    out: _Path,
    *,
    model: _Path | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    classes: ClassChoice | None = None,
    config: _Path | None = None,
    resume: bool = False,
    export: bool = True,
    **settings: Any,
) -> Run:
    """Train on a folder of labelled images, and write the model and its report to `out`.

    `settings` are those of a config file, such as `size`, `good`, `seed` and `device`; they override `config`.
    """
    started = time.monotonic()
    with naming_missing_extra():
        from blemish.training import pipeline
        from blemish.training.config import make_config, read_settings

    given = _settings(classes, {"data": data, "model": model, "minutes": minutes, "epochs": epochs, **settings})
    request = make_config(read_settings(config) if config else {}, given)
    return pipeline.train(request, Path(out), resume=resume, export=export, started=started)


def evaluate(
    model: _Path | Model,
    data: _Path,
    *,
    split: str | None = None,
    classes: ClassChoice | None = None,
    out: _Path | None = None,
    bit_depth: int | None = None,
    tile: int | None = None,
    format: str | None = None,
) -> Evaluation:
    """Score a model file on labelled images. With `out`, also write `report.html` and `metrics.json` there."""
    from blemish.evaluation.folder import evaluate_folder
    from blemish.inference.model import Model
    from blemish.inference.model_file import WEIGHTS_FILE

    if out is not None and (Path(out) / WEIGHTS_FILE).exists():
        raise BlemishError(f"{out} holds a run, whose own report would be replaced. Choose another --out.")
    loaded = model.changed(None, bit_depth, tile) if isinstance(model, Model) else Model.load(model, bit_depth, tile)
    evaluation = evaluate_folder(loaded, data, split, classes, format)
    if out is not None:
        from blemish.report.model_report import write_report

        write_report(Path(out), evaluation, loaded, Path(data))
    return evaluation


def calibrate(
    model: _Path,
    out: _Path,
    data: _Path | None = None,
    *,
    max_escape: float | None = None,
    max_overkill: float | None = None,
    format: str | None = None,
    **rules: Any,
) -> Model:
    """Write a copy of a model with new thresholds, or with the rules `region`, `min_size` and `part_pattern`."""
    from blemish.calibration.recalibration import recalibrate

    return recalibrate(load(model), Path(out), data, max_escape, max_overkill, rules, format)


def corrections(log: _Path, out: _Path, *, merge: _Path | None = None) -> Dataset:
    """Write a server's reviewed pictures as a data set, together with a copy of `merge`."""
    from blemish.serve.corrections import export_folder

    return export_folder(Path(log), Path(out), merge)


def survey(model: _Path | Model, frames: _Path, out: _Path, **settings: Any) -> Survey:
    """Survey a folder of frames or a video. `settings` are the command's options, such as `mm_per_pixel`."""
    from blemish.road.pipeline import run_survey
    from blemish.road.settings import Settings

    loaded = load(model, tile=settings.pop("tile", None)) if isinstance(model, str | os.PathLike) else model
    with naming_missing_extra():
        return run_survey(loaded, Path(frames), Path(out), Settings(**settings))


def export(run: _Path, out: _Path | None = None, *, precision: str | None = None, data: _Path | None = None) -> Path:
    """Write a run's weights as a model file: `"int8"`, `"float"`, or by default INT8 where it loses nothing."""
    with naming_missing_extra():
        from blemish.training.export import export_run

    return export_run(Path(run), None if out is None else Path(out), precision, data)


def audit(
    data: _Path,
    *,
    out: _Path | None = None,
    model: _Path | None = None,
    size: int | None = None,
    group_pattern: str | None = None,
    bit_depth: int | None = None,
    format: str | None = None,
    task: str | None = None,
) -> Audit:
    """Check a data set. With `model`, also rank doubtful labels; with `out`, write `audit.html` and `audit.json`."""
    from blemish.data.audit import audit_folder

    loaded = None if model is None else load(model, bit_depth=bit_depth)
    input_size = size or (loaded.card.input_size if loaded else None)
    found = audit_folder(
        data, input_size, group_pattern, bit_depth, format, task or (loaded.card.task if loaded else None)
    )
    if loaded is not None:
        from blemish.evaluation.suspects import rank_suspects

        loaded.bit_depth = found.dataset.bit_depth
        found.suspects = rank_suspects(loaded, found.dataset)
    if out is not None:
        from blemish.report.audit_page import write_audit

        write_audit(Path(out), found)
    return found


def convert(
    data: _Path,
    to: str,
    out: _Path,
    *,
    classes: ClassChoice | None = None,
    format: str | None = None,
    task: str | None = None,
) -> Dataset:
    """Write a copy of a detection set as `"voc"`, `"coco"`, `"yolo"` or `"labelme"`."""
    from blemish.data.convert import convert

    return convert(data, to, Path(out), classes, format, task)


def explainer(run: _Path) -> Explainer:
    """Grad-CAM for a run: `blemish.explainer(run).explain(image)` gives the heat maps as arrays."""
    with naming_missing_extra():
        from blemish.training.gradcam import Explainer

    return Explainer(run)


def study(
    name: _Path,
    data: _Path | None,
    out: _Path,
    *,
    cpu: bool = False,
    seeds: int | None = None,
    export: bool = True,
    classes: ClassChoice | None = None,
    **settings: Any,
) -> Table | None:
    """Run or resume a study, shipped or from a TOML file. `settings` are training settings for every variant.

    Without `export` it stops at the weights and returns None; the same call with it, on any machine, finishes.
    """
    with naming_missing_extra():
        from blemish.studies.definition import read_study
        from blemish.studies.runner import run_study

    definition = read_study(name, seeds)
    return run_study(
        definition, None if data is None else Path(data), Path(out), cpu, _settings(classes, settings), export
    )


def _settings(classes: ClassChoice | None, given: dict[str, Any]) -> dict[str, Any]:
    from blemish.data.classes import parse_classes

    plain = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in given.items()}
    return {**plain, "classes": None if classes is None else parse_classes(classes)}
