"""Prediction against Ultralytics' fastest CPU exports, at the same input size, in one run."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from harness import BLEMISH, figure, fill, images_a_second, measure, run_parts, trained, ultralytics
from pieced import large_frames
from width import decoded

import blemish
from blemish.inference.tiling import OVERLAP

ROUNDS = 3
# Bits, batch, and whether the network keeps its usual output or is made free of NMS. Float exports are slower.
FORMS = [(8, 1, "default"), (8, 8, "default")]
OURS = """
import sys, time, blemish
model = blemish.load(sys.argv[1], tile=int(sys.argv[4]) if sys.argv[4:] else None)
list(model.predict_many(sys.argv[3]))
started = time.perf_counter()
print(sum(result.error is None for result in model.predict_many(sys.argv[2])) / (time.perf_counter() - started))
"""


def peer_exports(task: str, size: int, classes: int, data: Path, work: Path) -> dict[str, int]:
    """Each export's folder under `work`, and its batch."""
    if task == "detect":
        if not (work / "yolo").exists():
            blemish.convert(data, "yolo", work / "yolo", classes=blemish.load("pavement").card.source_classes)
        data, forms = work / "yolo/data.yaml", [("yolo26n", 8, 1, "none")]
    else:
        forms = []
    forms += [(network + "-cls" * (task == "classify"), *form) for network in ("yolo26n", "yolo11n") for form in FORMS]
    batches = {}
    for network, bits, batch, nms in forms:
        name = f"{network}-{size}px-{bits}bit-batch{batch}{'-no-nms' * (nms == 'none')}_openvino_model"
        if not (work / name).exists():
            measure(*ultralytics(), "export", network, data, classes, size, name, bits, batch, nms, cwd=work)
        batches[name] = batch
    return batches


def exports(data: Path, work: Path) -> None:
    peer_exports("detect", blemish.load("pavement").card.input_size[0], 5, data / "pavement", work)
    peer_exports("classify", 128, 7, data / "steel-strip", work)


def rate(*command: object, work: Path) -> float:
    return float(measure(*command, cwd=work).last_line)


def on_every_core(command: list[object], work: Path) -> float:
    """Ultralytics runs one image at a time. A user who starts it once for each core gets the sum of their rates."""
    cores = os.sched_getaffinity(0)
    with ThreadPoolExecutor(len(cores)) as pool:
        return sum(pool.map(lambda core: rate("taskset", "-c", core, *command, work=work), cores))


def row(name: str, ours: float, theirs: float, lower_wins: bool = False) -> None:
    lead = theirs / ours if lower_wins else ours / theirs
    print(f"| {name} | {figure(ours)} | {figure(theirs)} | {lead:.1f}x |", flush=True)


def compare(model: object, data: Path, work: Path, warm_up: int, timed: int, whole_process: int) -> None:
    """The last three are numbers of files. The warm-up is long enough for each side to compile all that it uses."""
    card, sources = blemish.load(model).card, sorted(data.rglob("*.jpg"))
    size, peer = card.input_size[0], [*ultralytics(), "predict"]
    counts = (1, 16, timed // 4, warm_up, timed, whole_process)
    one, first, few, warm, many, flood = (fill(work / f"{data.name}-{n}", sources, n) for n in counts)
    batches = peer_exports(card.task, size, len(card.classes), data, work)
    rates = {name: rate(*peer, name, size, batch, few, first, work=work) for name, batch in batches.items()}
    print(*(f"  {name}: {value:.0f}" for name, value in rates.items()), sep="\n")
    best = max(rates, key=rates.__getitem__)
    single = max((name for name in rates if batches[name] == 1), key=rates.__getitem__)
    theirs = [*peer, best, size, batches[best]]
    rounds = [
        (
            rate(sys.executable, "-c", OURS, model, many, warm, work=work),
            rate(*theirs, many, warm, work=work),
            measure(*BLEMISH, "predict", model, one).seconds,
            measure(*peer, single, size, 1, one, cwd=work).seconds,
        )
        for _ in range(ROUNDS)
    ]
    ours, other, *starts = (median(column) for column in zip(*rounds, strict=True))
    print(f"\n| `{card.network}` ({card.precision}) at {size} px | Blemish | {best} | Lead |\n|---|---:|---:|---:|")
    row("Python, images a second", ours, other)
    row("The same, one peer process on each core", ours, on_every_core([*theirs, few, first], work))
    whole = measure(*BLEMISH, "predict", model, flood), measure(*theirs, flood, cwd=work)
    row(f"Whole process on {whole_process:,} files, images a second", *(whole_process / run.seconds for run in whole))
    row("Its peak memory, MB", *(run.megabytes for run in whole), lower_wins=True)
    row("Start to first result, seconds", *starts, lower_wins=True)
    limit = images_a_second(partial(decoded, size=card.input_size), sources)
    print(f"| Decoding alone, images a second | {figure(limit)} | | |")


def detection(data: Path, work: Path) -> None:
    compare("pavement", data / "pavement", work, 32, 640, 2000)


def classification(data: Path, work: Path) -> None:
    run = trained(data / "steel-strip", work / "steel", "--minutes", 1)
    compare(run, data / "steel-strip", work, 2000, 6000, 10_000)


def large(data: Path, work: Path) -> None:
    """3024x1887 frames: shrunk whole, and in tiles against SAHI."""
    card, sources = blemish.load("pavement").card, sorted(large_frames(data, work, "test").glob("*.jpg"))
    size, tile = card.input_size[0], card.image_size[0]
    warm, frames, many = (fill(work / f"large-{n}", sources, n) for n in (2, 12, 96))
    names = [name for name, batch in peer_exports("detect", size, 5, data / "pavement", work).items() if batch == 1]
    names = [name for name in names if name.startswith("yolo26n") and "8bit" in name]
    row(
        "Shrunk whole, frames a second",
        rate(sys.executable, "-c", OURS, "pavement", many, warm, 0, work=work),
        max(rate(*ultralytics(), "predict", name, size, 1, many, warm, work=work) for name in names),
    )
    row(
        f"Tiles of {tile} px, frames a second",
        rate(sys.executable, "-c", OURS, "pavement", many, warm, work=work),
        max(rate(*ultralytics(), "sliced", name, size, tile, OVERLAP, frames, work=work) for name in names),
    )


if __name__ == "__main__":
    run_parts(__doc__, exports, detection, classification, large)
