"""Accuracy on public sets, time to the peer's accuracy, and what INT8, CBAM and the base weights change."""

import csv
import json
from pathlib import Path

import numpy as np
from harness import BLEMISH, measure, run_parts, trained, ultralytics

import blemish
from blemish.core.boxes import Boxes
from blemish.data.convert import write_dataset
from blemish.data.loading import load_dataset
from blemish.metrics.detection import coco_figures, rank_coco
from blemish.training.preparation import read_data

PAPER_CLASSES = "D00=longitudinal,D10=transverse,D20=alligator,Repair=repair"
PEER_MINUTES = 60


def said(metrics: dict) -> str:
    name = "accuracy" if "accuracy" in metrics else "map50"
    return "{} {:.3f} ({:.3f} to {:.3f})".format(name, metrics[name], *metrics["intervals"][name])


def show(run: Path) -> None:
    own = blemish.Run(run)
    effort = "{epoch:.0f} epochs in {seconds:.0f} s".format(**own.history[-1])
    print(f"  {run.name}: {said(own.metrics)}, {own.model.card.precision}; {effort}")


def steel(data: Path, work: Path) -> None:
    """One image is half a point, so one run says little."""
    show(trained(data / "steel-strip", work / "steel", "--minutes", 1))
    for seed in range(1, 5):
        show(trained(data / "steel-strip", work / f"steel-{seed}", "--minutes", 1, "--seed", seed))


def aluminium(data: Path, work: Path) -> None:
    show(trained(data / "aluminium-sheet", work / "aluminium", "--minutes", 10))


def race(data: Path, work: Path) -> None:
    """YOLO11n for an hour, against ever longer runs of ours on the same split. Both are scored by the same code."""
    short = blemish.Run(trained(data / "aluminium-sheet", work / "race-1", "--minutes", 1))
    folder = work / "peer"
    if not (folder / "yolo").exists():
        write_dataset(short.with_recorded_split(read_data(short.config).dataset), "yolo", folder / "yolo")
    if not (folder / "test.json").exists():
        measure(
            *ultralytics(),
            "train",
            "yolo11n.yaml",
            folder / "yolo/data.yaml",
            max(short.model.card.input_size),
            PEER_MINUTES,
            folder,
        )
    test, found = load_dataset(folder / "yolo").subset("test"), json.loads((folder / "test.json").read_bytes())
    rows = [np.array(found[sample.path.name]).reshape(-1, 6) for sample in test.samples]
    rankings = rank_coco(
        [Boxes(r[:, :4], r[:, 5].astype(int), r[:, 4]) for r in rows],
        [s.boxes(test.classes) for s in test.samples],
        len(test.classes),
    )
    target = coco_figures(rankings, 0.25)["map50"]
    *_, last = csv.DictReader((folder / "run/results.csv").read_text("utf-8").splitlines())
    print(f"  YOLO11n from random weights: map50 {target:.3f}; {last['epoch']} epochs in {last['time']} s")
    for minutes in (1, 2, 3, 6):
        show(run := trained(data / "aluminium-sheet", work / f"race-{minutes}", "--minutes", minutes))
        if blemish.Run(run).metrics["map50"] >= target:
            break


def int8(data: Path, work: Path) -> None:
    """ONEDNN_MAX_CPU_ISA makes a newer CPU compute as one without VNNI does."""
    steel_run = trained(data / "steel-strip", work / "steel", "--minutes", 1)
    for name, run, options in (("pavement", "pavement", ["--classes", PAPER_CLASSES]), ("steel-strip", steel_run, [])):
        as_float = blemish.export(run, work / f"{name}-float.onnx", precision="float")
        quantised = (
            run
            if blemish.load(run).card.precision == "int8"
            else blemish.export(run, work / f"{name}-int8.onnx", precision="int8")
        )
        for title, model, isa in (
            ("float", as_float, "ALL"),
            ("INT8", quantised, "ALL"),
            ("INT8 without VNNI", quantised, "AVX2"),
        ):
            done = measure(
                "env", f"ONEDNN_MAX_CPU_ISA={isa}", *BLEMISH, "evaluate", model, data / name, "--json", *options
            )
            print(f"  {name}, {title}: {said(json.loads(done.output))}", flush=True)


def ablations(data: Path, work: Path) -> None:
    """On validation images of a surface that the base weights never saw, for a fixed number of epochs."""
    variants = {"default": {}, "random-weights": {"pretrained": False}, "no-cbam": {"network": {"cbam_places": []}}}
    for name, settings in variants.items():
        run = blemish.train(
            data / "aluminium-sheet", work / f"ablation-{name}", epochs=6, resume=True, export=False, **settings
        )
        print(f"  {name}: map50 {run.history[-1]['val_map50']:.3f} in {run.history[-1]['seconds']:.0f} s", flush=True)


if __name__ == "__main__":
    run_parts(__doc__, steel, aluminium, race, int8, ablations)
