"""Models trained on good images alone, or with ten defective ones, against anomalib's PatchCore.

`anomaly_sets.py` lays out the data. Choose settings on the "val" half of a set's test images, and report the other.
"""

import json
import random
import sys
from pathlib import Path
from statistics import fmean

from anomaly_sets import GOOD, WITH_TEN
from harness import BLEMISH, fill, measure, patchcore, row, run_parts, speed_row, trained
from sklearn.metrics import roc_auc_score

import blemish

SETS = ("bottle", "screw", "magnetic-tile", "paper", "aitex")

Figures = dict[str, float | None]


def folders(data: Path, name: str) -> list[Path]:
    """`paper` is one set for each kind of paper."""
    return sorted(data.glob("paper-?")) if name == "paper" else [data / name]


def fitted_peer(folder: Path, work: Path) -> Path:
    """The coreset is 1% of the patches, or anomalib's default of 10% where there are few images."""
    out = work / f"patchcore-{folder.name}"
    if not (out / "model.xml").exists():
        measure(*patchcore(), "fit", folder, out, 0.1 if len(list(folder.glob("train/good/*"))) < 50 else 0.01)
    return out


def peer_figures(folder: Path, work: Path) -> Figures:
    path = work / f"patchcore-{folder.name}/scores.json"
    if not path.exists():
        measure(*patchcore(), "score", folder, fitted_peer(folder, work))
    kept = json.loads(path.read_bytes())
    figures = {"AUROC": kept["auroc"]["all"], "val half": kept["auroc"]["val"], "test half": kept["auroc"]["test"]}
    return figures | {"pixel AUROC": kept["pixel_auroc"].get("all")}


def own_run(folder: Path, work: Path, minutes: int = 2) -> Path:
    return trained(folder, work / f"anomaly-{folder.name}", "--minutes", minutes)


def own_figures(run: Path, folder: Path, halves: dict[str, list[str]]) -> Figures:
    """`evaluate` scores all test images. The halves and the shares that pass come from each image's own result."""
    metrics = json.loads(measure(*BLEMISH, "evaluate", run, folder, "--split", "test", "--json").output)
    if metrics["trained_on"] or metrics["calibrated_on"]:
        sys.exit(f"{run} has seen test images of {folder}, so its figures would mean nothing.")
    paths = sorted(folder.glob("test/*/*"))
    results = dict(zip(paths, blemish.load(run).predict_many(paths), strict=True))
    figures = {"AUROC": metrics["auroc"], "pixel AUROC": metrics.get("pixel_auroc")}
    for half, names in halves.items():
        members = [folder / name for name in names]
        defective = [path.parent.name != GOOD for path in members]
        figures[f"{half} half"] = roc_auc_score(defective, [results[path].risk for path in members])
    for title, is_good in (("good pass", True), ("defective pass", False)):
        figures[title] = fmean(results[p].verdict == "pass" for p in paths if (p.parent.name == GOOD) == is_good)
    return figures


def averaged(rows: list[Figures]) -> Figures:
    """A figure that any row lacks has no mean."""
    return {key: None if any(r[key] is None for r in rows) else fmean(r[key] for r in rows) for key in rows[0]}


def accuracy(data: Path, work: Path, sets: list[str]) -> None:
    columns = ("AUROC", "val half", "test half", "pixel AUROC", "good pass", "defective pass")
    table = {"Blemish": [], "PatchCore": []}
    row("set", "model", *columns)
    for name in sets:
        ours, theirs = [], []
        for folder in folders(data, name):
            halves = json.loads(folder.with_suffix(".halves.json").read_bytes())
            ours.append(own_figures(own_run(folder, work), folder, halves))
            theirs.append(peer_figures(folder, work))
        for model, figures in zip(table, map(averaged, (ours, theirs)), strict=True):
            table[model].append(figures)
            row(name, model, *map(figures.get, columns))
    for model, rows in table.items():
        row("mean", model, *map(averaged(rows).get, columns))


def speed(data: Path, work: Path, sets: list[str]) -> None:
    """Test files scored in a second, on all cores and without start-up: the median of rounds in which both run."""
    row("set", "Blemish", "PatchCore", "decoding alone", "lead")
    for name in sets:
        folder = folders(data, name)[0]
        run, peer = own_run(folder, work), [*patchcore(), "speed", fitted_peer(folder, work)]
        files = fill(work / f"files-{name}", random.Random(0).sample(sorted(folder.glob("test/*/*")), 64), 64)
        speed_row(name, run, peer, files)


def ten(data: Path, work: Path, sets: list[str]) -> None:
    """Three minutes with ten defective images, scored on the test half. PatchCore learns from good images alone."""
    columns = ("AUROC", "pixel AUROC", "good pass", "defective pass")
    row("set", *columns, "PatchCore's AUROC")
    for name in (name for name in sets if name in WITH_TEN):
        folder = data / f"{name}-ten"
        figures = own_figures(own_run(folder, work, minutes=3), folder, {})
        row(folder.name, *map(figures.get, columns), peer_figures(data / name, work)["test half"])


if __name__ == "__main__":
    run_parts(__doc__, accuracy, speed, ten, sets=SETS)
