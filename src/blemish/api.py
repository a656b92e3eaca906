"""The documented functions. Each imports what it needs when it is called, so using a model never loads PyTorch."""

from __future__ import annotations

import os
import time
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from blemish.core.errors import BlemishError, naming_missing_extra
from blemish.road.settings import MIN_DROP

if TYPE_CHECKING:
    from blemish.comparison.result import Comparison
    from blemish.data.audit import Audit
    from blemish.data.classes import ClassChoice
    from blemish.data.dataset import Dataset
    from blemish.evaluation.result import Evaluation
    from blemish.inference.explanation import Explainer
    from blemish.inference.model import Model
    from blemish.road.assessment import Survey
    from blemish.road.birds_eye import BirdsEye
    from blemish.road.changes import Changes
    from blemish.studies.tables import Table
    from blemish.training.run import Run


_Path = str | os.PathLike[str]


def load(
    model: _Path,
    *,
    bit_depth: int | None = None,
    tile: int | None = None,
    device: str | None = None,
    mm_per_pixel: float | None = None,
) -> Model:
    """Load a model for prediction.

    Args:
        model: A run folder, an `.onnx` file, or the name of a bundled model such as `"pavement"`.
        bit_depth: How many bits your 16-bit images use: 8, 10, 12, 14 or 16. None uses the model's own.
        tile: Cut images into tiles whose long side has this many pixels. 0 never tiles; None lets the model decide.
        device: `"cpu"` or None runs the model file. A CUDA device such as `"cuda"` runs a run's weights in PyTorch,
            which needs the `train` extra.
        mm_per_pixel: A segmenter's scale for these images, in place of its own.

    Returns:
        The model, which threads may share.

    Raises:
        BlemishError: The model is missing, damaged or from a newer Blemish, or an option cannot be used.
    """
    if device not in (None, "cpu"):
        with naming_missing_extra():
            from blemish.training.torch_model import load_in_pytorch

        return load_in_pytorch(model, str(device), bit_depth, tile).at_scale(mm_per_pixel)
    from blemish.inference.model import Model

    return Model.load(model, bit_depth, tile).at_scale(mm_per_pixel)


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
    """Train a model on a folder of images, and write it with its report to a run folder.

    Needs the `train` extra. The images are split into training, validation and test sets, unless they already are.

    Args:
        data: A folder of labelled images, or of good parts alone.
        out: The run folder to write.
        model: The name of a network, or a run to start from. None chooses one for the data and the hardware.
        minutes: The time to spend in all, including loading and export. Give this or `epochs`, or neither.
        epochs: The number of passes over the training images.
        classes: The classes to keep, each with an optional new name, as in `"D00=crack,D40"`. None keeps all.
        config: A TOML file of settings, or the name of a shipped one.
        resume: Continue the run in `out` from its last checkpoint, with the settings that it began with.
        export: False stops at the weights, without a model file or a report. `export` finishes such a run.
        **settings: Any setting of a config file, such as `size`, `good`, `seed` or `device`. They override `config`.

    Returns:
        The run, which gives its model, metrics and files.

    Raises:
        BlemishError: A setting is wrong, the data cannot be trained on, or `out` already holds a run.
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
    """Score a model on labelled images.

    Args:
        model: A loaded model, or anything that `load` takes.
        data: A folder of labelled images.
        split: `"train"`, `"val"`, `"test"` or `"all"`. None prefers the test split, and scores the whole of a folder
            that neither its layout nor the model's run has split.
        classes: The classes to score, with the model's names for them, as in `"D00=crack"`. None uses the model's.
        out: A folder for `report.html` and `metrics.json`. None writes nothing.
        bit_depth: As for `load`.
        tile: As for `load`.
        format: The label format, such as `"coco"`. None detects it.

    Returns:
        The figures with their 95% intervals, the mistakes, and notes on anything that flatters the model.

    Raises:
        BlemishError: The model or the data cannot be read, the labels are for another task, the split does not
            exist, or `out` is a run folder.
    """
    from blemish.evaluation.folder import evaluate_folder

    if out is not None:
        from blemish.report.model_report import check_report_folder, write_report

        check_report_folder(Path(out))
    loaded = _loaded(model, bit_depth, tile)
    evaluation = evaluate_folder(loaded, data, split, classes, format)
    if out is not None:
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
    """Write a copy of a model with new thresholds or rules, without training.

    Args:
        model: Anything that `load` takes. It is not changed.
        out: The `.onnx` file to write.
        data: Labelled images to set the thresholds on; those that the model trained on are left out. None uses the
            validation risks that the model file holds.
        max_escape: The share of defective parts that may pass, between 0 and 1. None keeps the model's target.
        max_overkill: The share of good parts that may fail, between 0 and 1. None keeps the model's target.
        format: The label format of `data`. None detects it.
        **rules: Fields of `Rules` to replace, such as `region`, `mm_per_pixel` or `allow={"crack": {"length": 5}}`.

    Returns:
        The new model, loaded.

    Raises:
        BlemishError: A rate or a rule is wrong, the model trained on all of `data`, or `out` is the model itself or
            an unrelated file.
    """
    from blemish.calibration.recalibration import recalibrate

    return recalibrate(load(model), Path(out), data, max_escape, max_overkill, rules, format)


def compare(
    old: _Path | Model,
    new: _Path | Model,
    data: _Path,
    *,
    out: _Path | None = None,
    bit_depth: int | None = None,
    format: str | None = None,
) -> Comparison:
    """Compare two models on the same images, and say whether to switch.

    Images that either model trained on are left out, with their copies and other shots of their parts.

    Args:
        old: The model in use: a loaded one, or anything that `load` takes.
        new: The model that would replace it. Its task and classes may differ.
        data: A folder of images, or the `--log` folder of `blemish serve`. It is only read.
        out: A folder for `compare.html`, `changed.csv` and `compare.json`. None writes nothing.
        bit_depth: As for `load`.
        format: The label format, such as `"coco"`. None detects it.

    Returns:
        The answer, the differences with their 95% intervals, and every image whose verdict changed.

    Raises:
        BlemishError: A model or the data cannot be read, the models trained on all of it, or `out` lies inside it.
    """
    from blemish.comparison.pipeline import run_comparison

    models = _loaded(old, bit_depth, None), _loaded(new, bit_depth, None)
    return run_comparison(*models, Path(data), None if out is None else Path(out), format)


def corrections(log: _Path, out: _Path, *, merge: _Path | None = None, product: str | None = None) -> Dataset:
    """Write the pictures that people reviewed on a server's page as a labelled data set.

    Args:
        log: The `--log` folder of `blemish serve`. It is only read.
        out: A new or empty folder for the data set.
        merge: A data set to copy in too, with its splits. An image that is in both takes its review's labels.
        product: The product whose reviews to write, if the log has several. None takes that of the latest review.

    Returns:
        The data set as it was written.

    Raises:
        BlemishError: `log` holds no inspection log or no reviews, or `out` is not empty or lies inside `merge`.
    """
    from blemish.serve.corrections import export_folder

    return export_folder(Path(log), Path(out), merge, product)


def survey(model: _Path | Model, frames: _Path, out: _Path, **settings: Any) -> Survey:
    """Find the distress along a road, grade each section, and write the tables and a report.

    Args:
        model: A loaded detector or segmenter, or anything that `load` takes, such as `"pavement"`.
        frames: A folder of frames, or a video.
        out: The folder to write.
        **settings: The options of `blemish survey`, such as `positions`, `ground` or `mm_per_pixel`. They are the
            fields of `blemish.road.settings.Settings`, `tile` and `bit_depth`.

    Returns:
        The survey that the files in `out` describe.

    Raises:
        BlemishError: The model finds no boxes or outlines, the footage or a setting is wrong, or `out` already holds a
            survey and `resume` is not set.
    """
    from blemish.road.pipeline import run_survey
    from blemish.road.settings import Settings

    tile, bit_depth = settings.pop("tile", None), settings.pop("bit_depth", None)
    if unknown := settings.keys() - {field.name for field in fields(Settings)}:
        raise BlemishError(f"A survey has no setting {min(unknown)!r}. `blemish survey --help` lists them.")
    loaded = _loaded(model, bit_depth, tile)
    with naming_missing_extra():
        return run_survey(loaded, Path(frames), Path(out), Settings(**settings))


def draw_grid(frames: _Path, out: _Path, *, ground: _Path | None = None, frame: int = 0) -> BirdsEye | None:
    """Draw a ground file's grid on one frame of a forward-facing camera, to check the file before a survey.

    Args:
        frames: A video, a folder of frames, or one image.
        out: The PNG file to write.
        ground: The TOML file, as for `survey`. None writes the frame as it is, to read a rectangle's corners from.
        frame: The frame's number, from 0.

    Returns:
        The part of the lane that a survey would inspect, with `left`, `right`, `near` and `far` in metres from the
        camera. None without `ground`.

    Raises:
        BlemishError: The ground file is wrong, the frame cannot be read, or `out` is an unrelated file.
    """
    from blemish.road import grid

    return grid.draw_grid(Path(frames), Path(out), None if ground is None else Path(ground), frame)


def compare_surveys(old: _Path, new: _Path, *, out: _Path | None = None, min_drop: float = MIN_DROP) -> Changes:
    """Find the sections of a road that got worse between two surveys, which may start anywhere and run either way.

    Args:
        old: The folder of the earlier survey, whose sections and chainage are used.
        new: The folder of the later survey.
        out: A folder for `changes.html` and `changes.csv`. None writes nothing.
        min_drop: The points by which a section's index must move to count as worse or better.

    Returns:
        Each section in both surveys.

    Raises:
        BlemishError: A folder holds no survey with chainage, or the routes never run together.
    """
    from blemish.road import changes, changes_page

    found = changes.compare_surveys(Path(old), Path(new), min_drop)
    if out is not None:
        changes_page.write_changes(found, Path(out), " to ".join(Path(own).resolve().name for own in (old, new)))
    return found


def export(run: _Path, out: _Path | None = None, *, precision: str | None = None, data: _Path | None = None) -> Path:
    """Write a run's weights as an ONNX model file. Needs the `train` extra.

    A run that has no model file yet is finished too, with its metrics and report, if its data can be found.

    Args:
        run: A run folder, or the name of a bundled model.
        out: The `.onnx` file to write. None replaces the run's own model file and report.
        precision: `"int8"`, `"float"`, or `"auto"` for INT8 where validation shows that it does as well. None uses
            the run's setting, which is `"auto"` by default.
        data: Where the run's images are now, if they have moved. Without them only a float copy can be written.

    Returns:
        The path of the model file.

    Raises:
        BlemishError: `run` has no weights, the images are needed and missing, or `out` is an unrelated file.
    """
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
    """Check a data set for unreadable files, faulty labels, duplicates and leaks between its splits.

    Args:
        data: A folder of labelled images. It is only read.
        out: A folder for `audit.html`, `audit.json` and `audit.csv`. None writes nothing.
        model: Anything that `load` takes. Its predictions are used to rank the labels that look wrong.
        size: The long side of the network's input, to find defects too small to see. None uses that of `model`, or
            else the size that training would choose.
        group_pattern: A regular expression. Images whose paths give the same match belong in one split.
        bit_depth: As for `load`.
        format: The label format, such as `"coco"`. None detects it.
        task: The task to read the labels for. None uses that of `model`, or else detects it.

    Returns:
        The findings, with the data set as it was read.

    Raises:
        BlemishError: The folder or the model cannot be read. Faults in single files are findings, not errors.
    """
    from blemish.data.audit import audit_folder

    if out is not None:
        from blemish.report.audit_page import check_audit_folder, write_audit

        check_audit_folder(Path(out))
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
    """Write a copy of a data set with boxes or outlines in another label format. The images are copied unchanged.

    Args:
        data: A folder of labelled images. It is only read.
        to: The format to write: `"voc"`, `"coco"`, `"yolo"`, `"labelme"` or `"masks"`.
        out: A new or empty folder outside `data`.
        classes: The classes to keep, each with an optional new name, as in `"D00=crack,D40"`. None keeps all.
        format: The label format of `data`. None detects it.
        task: The task to read the labels for. None detects it.

    Returns:
        The data set as it was written.

    Raises:
        BlemishError: `to` is unknown, the data has no boxes, or `out` is not empty or lies inside `data`.
    """
    from blemish.data.convert import convert

    return convert(data, to, Path(out), classes, format, task)


def explainer(run: _Path) -> Explainer:
    """Load a model to show where it found a defect.

    An anomaly model shows its own heat map. Other models are explained by Grad-CAM, which needs the `train` extra.

    Args:
        run: A run folder or the name of a bundled model. A lone `.onnx` file will do only for an anomaly model.

    Returns:
        An explainer, whose `explain(image)` returns heat maps as arrays.

    Raises:
        BlemishError: `run` has no weights, or they are damaged.
    """
    from blemish.inference.explanation import Explainer
    from blemish.inference.model_file import MODEL_FILE, located

    path = located(run)
    if (path.suffix.lower() == ".onnx" or (path / MODEL_FILE).is_file()) and (model := load(run)).task.has_heat_map:
        return Explainer(model)
    with naming_missing_extra():
        from blemish.training.gradcam import GradCam

    return GradCam(run)


def study(
    name: _Path,
    data: _Path | None,
    out: _Path,
    *,
    cpu: bool = False,
    seeds: int | None = None,
    export: bool = True,
    jobs: int = 1,
    classes: ClassChoice | None = None,
    **settings: Any,
) -> Table:
    """Train every variant of a study over several seeds, and compare them. Needs the `train` extra.

    The same call continues a study that was interrupted.

    Args:
        name: The name of a shipped study, or a TOML file.
        data: A folder of labelled images, or None for the clustering study, which makes its own data.
        out: The folder for the runs, the figures and the table, as CSV, Markdown and LaTeX.
        cpu: Use the study's smaller settings, which suit a CPU.
        seeds: How many runs each variant gets. None uses the study's number.
        export: False scores the weights in PyTorch, and leaves out speeds and example pictures. The same call with
            True, on any machine, then exports the runs and scores their model files.
        jobs: How many runs train at a time, in separate processes that share the device. A script that asks for more
            than one must make the call under `if __name__ == "__main__":`.
        classes: As for `train`.
        **settings: Training settings for every variant, as for `train`.

    Returns:
        The table of results.

    Raises:
        BlemishError: The study or a setting is wrong, or `out` holds a study with other data or settings.
    """
    with naming_missing_extra():
        from blemish.studies.definition import read_study
        from blemish.studies.runner import run_study

    definition = read_study(name, seeds)
    return run_study(
        definition, None if data is None else Path(data), Path(out), cpu, _settings(classes, settings), export, jobs
    )


def _loaded(model: _Path | Model, bit_depth: int | None, tile: int | None) -> Model:
    if isinstance(model, str | os.PathLike):
        return load(model, bit_depth=bit_depth, tile=tile)
    return model.changed(None, bit_depth, tile)


def _settings(classes: ClassChoice | None, given: dict[str, Any]) -> dict[str, Any]:
    from blemish.data.classes import parse_classes

    plain = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in given.items()}
    return {**plain, "classes": None if classes is None else parse_classes(classes)}
