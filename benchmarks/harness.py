"""What the benchmarks share: the peers' environment, and timing a whole process."""

import argparse
import os
import platform
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

HERE = Path(__file__).parent
BLEMISH = [sys.executable, "-m", "blemish"]

# Peers live apart: Ultralytics is under the AGPL, and is no dependency of Blemish.
_PEERS = HERE.parent / ".venv-peers"
_OFFLINE = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "NNCF_CI": "1"}
_NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}

# A child's peak memory starts at its parent's, so a small go-between does the measuring.
_MEASURE = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(status)
"""

_ROUNDS, _SECONDS = 3, 2.5
# Prints the rate of prediction, and then that of decoding alone. A first pass warms up, and sizes the timed one.
_OUR_RATE = """
import os, sys, time, blemish
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from blemish.core.images import read_image

model, paths, seconds = blemish.load(sys.argv[1]), sorted(Path(sys.argv[2]).iterdir()), float(sys.argv[3])
pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))

def rate(job, count):
    files = list(islice(cycle(paths), max(8, round(count))))
    started = time.perf_counter()
    return sum(job(files)) / (time.perf_counter() - started)

def predict(files):
    return (result.error is None for result in model.predict_many(files))

def decode(files):
    return pool.map(lambda path: read_image(path) is not None, files)

rate(predict, 8)
print(rate(predict, seconds * rate(predict, 32)), rate(decode, seconds / 3 * rate(decode, 32)))
"""


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    output: str

    @property
    def last_line(self) -> str:
        return self.output.rpartition("\n")[2]


@cache
def peer_python(*packages: str) -> str:
    if ready := os.environ.get("PEER_PYTHON"):  # for a machine that cannot install them
        return ready
    python = _PEERS / "bin" / "python"
    if not python.exists():
        venv.create(_PEERS, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return str(python)


def ultralytics() -> list[object]:
    packages = ("ultralytics", "openvino", "nncf", "onnx", "onnxslim", "onnxruntime", "sahi")
    return [peer_python(*packages), HERE / "peer_ultralytics.py"]


def patchcore() -> list[object]:
    return [peer_python("anomalib", "openvino"), HERE / "peer_patchcore.py"]


def unet() -> list[object]:
    return [peer_python("segmentation-models-pytorch", "openvino"), HERE / "peer_unet.py"]


def row(*cells: object) -> None:
    texts = ("" if cell is None else f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def images_a_second(job: Callable[[list], Iterable[object]], sources: Sequence[object]) -> float:
    """Time ever longer jobs until one takes most of a second. `job` yields one item for each source."""
    count = 2
    while True:
        started = time.perf_counter()
        done = sum(1 for _ in job(list(islice(cycle(sources), count))))
        if (seconds := time.perf_counter() - started) >= 0.6:
            return done / seconds
        count = 2 * round(count * min(8, 0.8 / seconds) / 2 + 0.5)


def speed_row(name: str, run: Path, peer: Sequence[object], files: Path) -> None:
    """Print our rate, the peer's, that of decoding alone, and the lead."""
    commands = ([sys.executable, "-c", _OUR_RATE, run], peer)
    rounds = [
        [float(rate) for command in commands for rate in measure(*command, files, _SECONDS).last_line.split()]
        for _ in range(_ROUNDS)
    ]
    ours, decoding, theirs = map(median, zip(*rounds, strict=True))
    row(name, *(f"{rate:.4g}" for rate in (ours, theirs, decoding)), f"{ours / theirs:.1f}x")


def fill(folder: Path, sources: Iterable[Path], count: int) -> Path:
    if not folder.exists():
        folder.mkdir(parents=True)
        for number, source in enumerate(islice(cycle(sources), count)):
            (folder / f"{number}{source.suffix}").symlink_to(source.resolve())
    return folder


def run_parts(description: str, *parts: Callable[..., None], sets: Sequence[str] = (), headings: bool = True) -> None:
    """Each part takes the folder of data sets and the work folder, where finished runs and exports are reused.

    With `sets`, the user may choose among them, and each part also takes the chosen names. Without `headings`, the
    parts' rows follow one another as one table.
    """
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    held = ", ".join(sets) or "pavement, steel-strip, magnetic-tile and aluminium-sheet"
    parser.add_argument("data", type=Path, help=f"holds {held}")
    if sets:
        parser.add_argument("--sets", nargs="+", choices=sets, default=sets)
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--only", nargs="+", choices=by_name, default=by_name)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    print(machine(), flush=True)
    for name in arguments.only:
        if headings:
            print(f"\n{name}", flush=True)
        by_name[name](arguments.data.resolve(), arguments.work.resolve(), *([arguments.sets] if sets else []))


def trained(data: Path, out: Path, *options: object) -> Path:
    if not (out / "metrics.json").exists():
        print(
            f"  trained {out.name} in {measure(*BLEMISH, 'train', data, '--out', out, *options).seconds:.0f} s",
            flush=True,
        )
    return out


def measure(*command: object, cwd: Path | None = None) -> Measured:
    """Linux only, for the unit of peak memory."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURE, *map(str, command)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | _OFFLINE | _NO_TELEMETRY,
        check=False,
    )
    if done.returncode:
        sys.exit(done.stdout[-2000:] + done.stderr[-4000:])
    output, _, megabytes = done.stdout.rstrip().rpartition("\n")
    return Measured(time.perf_counter() - started, float(megabytes), output)


def machine() -> str:
    names = [line for line in Path("/proc/cpuinfo").read_text("utf-8").splitlines() if line.startswith("model name")]
    return f"{names[0].partition(': ')[2] if names else platform.machine()}, {len(os.sched_getaffinity(0))} cores"
