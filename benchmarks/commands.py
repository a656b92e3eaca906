"""Every command on a small input and on one ten times as large: seconds, and peak memory."""

import shutil
from pathlib import Path
from urllib.request import Request, urlopen

from harness import BLEMISH, fill, measure, run_parts, trained
from line import post_all, server

from blemish.data.synthetic import write_voc

COUNTS = (200, 2000)


def review_all(port: int, numbers: list[int]) -> None:
    for number in numbers:
        address = f"http://127.0.0.1:{port}/inspections/{number}/review"
        urlopen(Request(address, b'{"boxes": []}', {"Content-Type": "application/json"}, method="PUT")).close()


def _commands(parts: Path, few: Path, run: Path, log: Path, out: Path) -> dict[str, list[object]]:
    return {
        "audit --out": ["audit", parts, "--out", out / "audit"],
        "audit --model": ["audit", parts, "--model", run],
        "convert": ["convert", parts, "--to", "coco", "--out", out / "coco"],
        "anchors": ["anchors", parts, "--out", out / "anchors.svg"],
        "train --epochs 1": ["train", parts, "--out", out / "run", "--epochs", 1],
        "export": ["export", out / "run", "--out", out / "int8.onnx", "--precision", "int8"],
        "evaluate --out": ["evaluate", run, parts, "--out", out / "scored"],
        "calibrate": ["calibrate", run, parts, "--out", out / "calibrated.onnx"],
        "predict": ["predict", run, parts, "--out", out / "rows.csv"],
        "predict --draw": ["predict", run, parts, "--draw", out / "drawn"],
        "explain (a tenth of the images)": ["explain", run, few, "--out", out / "explained"],
        "survey": ["survey", run, parts, "--out", out / "survey", "--mm-per-pixel", 8, "--spacing", 1],
        "corrections --merge": ["corrections", log, "--merge", parts, "--out", out / "merged"],
    }


def commands(_data: Path, work: Path) -> None:
    """Generated parts with boxes, which the model has not seen."""
    if not (work / "parts").exists():
        write_voc(work / "parts", 600)
    run, columns = trained(work / "parts", work / "parts-run", "--minutes", 0.7, "--max-escape", 0.1), []
    for count in COUNTS:
        parts, out = work / f"parts-{count}", work / "commands"
        if not parts.exists():
            write_voc(parts, count, seed=2)
        images = sorted(parts.rglob("*.jpg"))
        shutil.rmtree(out, ignore_errors=True)
        with server(run, out / "log") as (port, _):
            review_all(port, post_all(port, [path.read_bytes() for path in images[::10]], count // 10))
        listed = _commands(parts, fill(work / f"parts-few-{count}", images, count // 10), run, out / "log", out)
        columns.append({name: measure(*BLEMISH, *arguments) for name, arguments in listed.items()})
    for name in columns[0]:
        print(f"| `{name}` |", *(f"{c[name].seconds:.1f} s, {c[name].megabytes:.0f} MB |" for c in columns), flush=True)


if __name__ == "__main__":
    run_parts(__doc__, commands)
