"""Files to boxes: a Blemish detector against Ultralytics YOLO26n's CPU exports, at one input size, in one run.

python benchmarks/speed.py RUN DATA
"""

import argparse
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from harness import BLEMISH, HERE, machine, measure, peer_python

import blemish
from blemish.core.files import find_images

# File name: format, bits, batch, and whether the network keeps its usual output or is made free of NMS.
PEER_FORMS = {
    "int8_openvino_model": ("openvino", 8, 1, "default"),
    "int8_no_nms_openvino_model": ("openvino", 8, 1, "none"),
    "int8_batch8_openvino_model": ("openvino", 8, 8, "default"),
    "float_openvino_model": ("openvino", 32, 1, "default"),
    "float.onnx": ("onnx", 32, 1, "default"),
}
OURS = """
import sys, time, blemish
model = blemish.load(sys.argv[1])
list(model.predict_many(sys.argv[3]))
started = time.perf_counter()
print(sum(result.error is None for result in model.predict_many(sys.argv[2])) / (time.perf_counter() - started))
"""


def fill(folder: Path, sources: list[Path], count: int) -> Path:
    folder.mkdir()
    for number, source in enumerate(islice(cycle(sources), count)):
        (folder / f"{number}{source.suffix}").symlink_to(source)
    return folder


def on_every_core(command: list[object], work: Path) -> float:
    """Ultralytics runs one image at a time. A user who starts it once for each core gets the sum of their rates."""
    cores = os.sched_getaffinity(0)
    with ThreadPoolExecutor(len(cores)) as pool:
        runs = pool.map(lambda core: measure("taskset", "-c", core, *command, cwd=work), cores)
        return sum(float(run.last_line) for run in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    run, card = arguments.run.resolve(), blemish.load(arguments.run).card
    if card.task != "detect" or len(set(card.input_size)) > 1:
        sys.exit("Give a detector with a square input, so that both sides see the same size.")
    size = card.input_size[0]
    peer = [
        peer_python("ultralytics", "openvino", "nncf", "onnx", "onnxslim", "onnxruntime"),
        HERE / "peer_ultralytics.py",
    ]
    sources = [Path(path).resolve() for path in find_images([arguments.data])]
    work = Path(tempfile.mkdtemp())
    try:
        one, few, many, flood = (
            fill(work / f"images-{i}", sources, n) for i, n in enumerate((1, 320, arguments.images, 20_000))
        )
        blemish.convert(arguments.data, "yolo", work / "yolo", classes=card.source_classes or None)
        print(f"{machine()}; {card.network} ({card.precision}) at {size} px\n\nYOLO26n, images a second:")
        rates = {}
        for name, (file_format, bits, batch, nms) in PEER_FORMS.items():
            measure(*peer, "export", work / "yolo/data.yaml", size, name, file_format, bits, batch, nms, cwd=work)
            rates[name] = float(measure(*peer, "predict", name, size, batch, few, few, cwd=work).last_line)
            print(f"  {name:28} {rates[name]:6.0f}", flush=True)
        best = max(rates, key=rates.__getitem__)
        best_single = max((name for name in rates if PEER_FORMS[name][2] == 1), key=rates.__getitem__)
        theirs = [*peer, "predict", best, size, PEER_FORMS[best][2]]
        rounds = [
            (
                float(measure(sys.executable, "-c", OURS, run, many, few).last_line),
                float(measure(*theirs, many, few, cwd=work).last_line),
                arguments.images / measure(*BLEMISH, "predict", run, many).seconds,
                arguments.images / measure(*theirs, many, cwd=work).seconds,
                measure(*BLEMISH, "predict", run, one).seconds,
                measure(*peer, "predict", best_single, size, 1, one, cwd=work).seconds,
                on_every_core([*peer, "predict", best_single, size, 1, many, few], work),
            )
            for _ in range(arguments.rounds)
        ]
        values = [median(column) for column in zip(*rounds, strict=True)]
        print(f"\nMedians of {arguments.rounds} rounds on {arguments.images} files, against {best}:\n")
        print("| | Blemish | YOLO26n | lead |\n|---|---:|---:|---:|")
        print(f"| Python, images a second | {values[0]:.0f} | {values[1]:.0f} | {values[0] / values[1]:.1f}x |")
        apart = f"{values[0]:.0f} | {values[6]:.0f} | {values[0] / values[6]:.1f}x"
        print(f"| The same, with one YOLO26n process pinned to each core | {apart} |")
        print(f"| Whole process, images a second | {values[2]:.0f} | {values[3]:.0f} | {values[2] / values[3]:.1f}x |")
        print(
            f"| Start to first result, seconds | {values[4]:.2f} | {values[5]:.2f} | {values[5] / values[4]:.1f}x |\n"
        )
        for count, folder in ((arguments.images, many), (20_000, flood)):
            used = measure(*BLEMISH, "predict", run, folder, "--out", work / f"{folder.name}.jsonl")
            print(f"blemish predict on {count} files: {used.seconds:.1f} s, peak memory {used.megabytes:.0f} MB")
    finally:
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
