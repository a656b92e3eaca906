"""Training every variant of a study over its seeds. Run again, it goes on where it stopped."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import msgspec

from blemish.core.card import Rules, Thresholds
from blemish.core.errors import BlemishError
from blemish.core.files import check_outside, write_file
from blemish.core.logs import get_logger
from blemish.data.crops import write_crops
from blemish.data.dataset import Dataset
from blemish.data.documents import read_json
from blemish.data.split import some
from blemish.inference.model import Model
from blemish.models import registry
from blemish.studies.clustering import clustering_table
from blemish.studies.definition import Study
from blemish.studies.figures import draw_curves, draw_examples
from blemish.studies.tables import Row, Table
from blemish.training.config import Config, RuleSettings, layered, make_config, read_settings
from blemish.training.fingerprint import Fingerprint, check_unchanged, fingerprint
from blemish.training.offline_augment import is_copy
from blemish.training.pipeline import train
from blemish.training.plan import without_none
from blemish.training.planner import plan_data, recorded_plan, with_start
from blemish.training.preparation import read_data, recorded_data, screened
from blemish.training.run import Run

logger = get_logger(__name__)

_PLAN_FILE, _RECORD_FILE = "study.json", "study-inputs.json"
_TIMED_IMAGES = 100
_SHARED_WITH_BASE = ("data", "task", "format", "classes", "device", "group_pattern", "bit_depth", "size")


@dataclass(frozen=True)
class _Configs:
    variants: dict[str, Config]
    base: Config | None


class _Record(msgspec.Struct):
    options: dict[str, Any]
    files: Fingerprint


def run_study(
    study: Study, data: Path | None, out: Path, cpu: bool, given: Mapping[str, Any], export: bool
) -> Table | None:
    """Run or resume a study, and write its table. Return None if `export` is off and training stops at weights.

    `given` are the user's training settings, which hold for every variant.
    """
    table: Table | None
    if study.clustering is not None:
        _claim(out, study.clustering)
        table = clustering_table(study, study.clustering, out)
    elif data is None:
        raise BlemishError("This study needs a folder of labelled images. Give DATA.")
    else:
        table = _training_table(study, data, out, cpu, given, export)
    if table is not None:
        table.write(out)
    return table


def _training_table(
    study: Study, data: Path, out: Path, cpu: bool, given: Mapping[str, Any], export: bool
) -> Table | None:
    check_outside(out, data)
    configs = _configs(study, cpu, layered(given, {"data": str(data.resolve())}))
    first = next(iter(configs.variants.values()))
    labelled = read_data(first)
    needs_crops = study.task == "classify" and labelled.dataset.has_boxes
    if not needs_crops:
        for config in configs.variants.values():
            # This refuses a wrong network now, and not hours into the study.
            plan_data(with_start(config), labelled.task, labelled.dataset, None)
    if not (out / _PLAN_FILE).exists():
        _fetch_pretrained(configs.variants)
    _claim(
        out,
        [
            configs.base and _portable(configs.base),
            {name: _portable(config) for name, config in configs.variants.items()},
        ],
    )
    _record(out, labelled.dataset, {**given, "cpu": cpu, "seeds": study.seeds})
    shared: dict[str, Any] = {}
    if needs_crops:
        shared |= {"data": str(out / "crops"), "classes": None, "task": None, "format": None}
        if not (out / "crops").exists():
            logger.info(f"The study compares classifiers, so each box is cut out as an image, in {out / 'crops'}.")
            write_crops(screened(labelled, first, first.rules.in_force().part_pattern).dataset, out / "crops")
    if configs.base is not None:
        logger.info("\nThe run that every variant starts from")
        shared["start"] = str(train(configs.base.changed(**shared), out / "base", resume=True, export=False).folder)
    runs: dict[str, list[Run]] = {name: [] for name in configs.variants}
    for seed in range(study.seeds):
        for number, (name, config) in enumerate(configs.variants.items(), 1):
            logger.info(f"\n{name}, seed {seed + 1} of {study.seeds}")
            folder = (
                out / "runs" / f"{number}-{re.sub(r'[^a-z0-9+]+', '-', name.lower())[:40].strip('-')}" / f"seed-{seed}"
            )
            runs[name].append(
                train(config.changed(seed=config.seed + seed, **shared), folder, resume=True, export=export)
            )
    return _tabulate(study, runs, data, shared.get("data", str(data)), out, cpu) if export else None


def _configs(study: Study, cpu: bool, given: dict[str, Any]) -> _Configs:
    """Return each variant's config, and that of the run that they all start from, if there is one."""
    # Float, so that no variant's figure includes what INT8 happens to cost it.
    common = layered(
        {"precision": "float"},
        read_settings(study.recipe) if study.recipe else {},
        study.settings,
        study.cpu if cpu else {},
    )
    variants = {variant.name: make_config(common, variant.settings, given) for variant in study.variants}
    names = {config.model for config in variants.values()}
    if not all(name and registry.is_network_name(name) and registry.entry(name).has_pretrained for name in names):
        variants = {name: config.changed(pretrained=False) for name, config in variants.items()}
    has_base = cpu and study.cpu_base is not None and not any(config.start for config in variants.values())
    inherited = {key: value for key, value in layered(study.settings, given).items() if key in _SHARED_WITH_BASE}
    return _Configs(variants, make_config(study.cpu_base or {}, inherited) if has_base else None)


def _fetch_pretrained(variants: Mapping[str, Config]) -> None:
    """Fetch every variant's published weights before any training, so that a missing one stops the study early."""
    for name in {config.model for config in variants.values() if config.pretrained and not config.start}:
        registry.build(registry.ModelSpec(str(name), 2, (224, 224)), pretrained=True)


def _portable(config: Config) -> Config:
    """Return a config without what may differ when a study is resumed on another machine."""
    rules = RuleSettings(**msgspec.structs.asdict(config.rules.in_force()))
    return config.with_targets(Thresholds(), Rules()).changed(
        device=None, data=Path(config.data).name, start=config.start and Path(config.start).name, rules=rules
    )


def recorded_options(out: Path) -> dict[str, Any]:
    """Return the keywords of `blemish.study` that the study in `out` was last run with, apart from the device."""
    return read_json(out / _RECORD_FILE, _Record).options if (out / _RECORD_FILE).is_file() else {}


def _record(out: Path, dataset: Dataset, options: Mapping[str, Any]) -> None:
    """Refuse data that has changed since the study began, since all variants must see the same."""
    if (path := out / _RECORD_FILE).is_file():
        check_unchanged(dataset, read_json(path, _Record).files)
    kept = {name: value for name, value in options.items() if value is not None and name != "device"}
    write_file(path, msgspec.json.encode(_Record(kept, fingerprint(dataset))))


def _claim(out: Path, plan: object) -> None:
    """Record a study's plan in `out`. Refuse a folder that holds another study, or files that would be replaced."""
    text, marker = msgspec.json.format(msgspec.json.encode(plan)), out / _PLAN_FILE
    if marker.is_file():
        if without_none(read_json(marker, object)) != without_none(msgspec.json.decode(text)):
            raise BlemishError(
                f"{out} holds a study with other data or settings. Repeat those, or choose another --out."
            )
    elif out.is_file() or any(any(out.glob(name)) for name in ("runs", "base", "crops", "table.*", "*.png")):
        raise BlemishError(f"{out} holds files that a study would replace. Choose another --out.")
    write_file(marker, text)


def _tabulate(study: Study, runs: Mapping[str, Sequence[Run]], data: Path, images: str, out: Path, cpu: bool) -> Table:
    first = next(iter(runs.values()))[0]
    plan, metrics = recorded_plan(first.config).changed(data=images), first.metrics
    held_out = recorded_data(first, plan).dataset.subset(metrics["split"])
    originals = [sample for sample in held_out.samples if not is_copy(sample)]
    held_out = held_out.with_samples(originals or held_out.samples)
    figures = study.figures or first.model.task.study_figures
    rows: list[Row] = []
    for variant in study.variants:
        values = {figure: [_figure(run, figure, held_out) for run in runs[variant.name]] for figure in figures}
        rows.append(Row(variant.name, values, variant.paper, rows[0] if rows else None))
    pictures = [
        *draw_curves(runs, out),
        *draw_examples({name: seeds[0] for name, seeds in runs.items()}, held_out, out),
    ]
    start = "one shared model" if plan.start else "pretrained weights" if plan.pretrained else "random weights"
    method = (
        f"{study.source}{'. ' * bool(study.source)}On {data.resolve().name}{', at CPU size' * cpu}: "
        f"{plan.budget_in_words()} from {start}; "
        f"the first run scores {metrics['images']} {metrics['split']} images. Means over "
        f"{study.seeds} seeds, with 95% intervals for the spread between seeds; other images would add their own."
        + " The paper's figures are single runs on its own data."
        * any(row.paper for row in rows)
    )
    return Table(study.title, figures, rows, method, pictures, grain=0.5 / metrics["images"])


def _figure(run: Run, name: str, held_out: Dataset) -> float:
    if name == "images_per_second":
        return _speed(Model.load(run), held_out)
    figures = run.metrics | {f"voc_{key}": value for key, value in run.metrics.get("voc", {}).items()}
    if name not in figures:
        raise BlemishError(f"The runs have no figure {name!r}. Change the study's `figures`; the runs are kept.")
    return float(figures[name])


def _speed(model: Model, held_out: Dataset) -> float:
    """Return images a second, one at a time from encoded bytes. All runs are timed together, so that they compare."""
    images = [sample.content() for sample in some(held_out, _TIMED_IMAGES).samples]
    seconds = []
    for image in images:
        started = time.perf_counter()
        model.predict(image)
        seconds.append(time.perf_counter() - started)
    return 1 / median(seconds)
