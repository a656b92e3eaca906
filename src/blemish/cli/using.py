"""Commands that use a model file."""

import sys
import time
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import blemish
from blemish.cli.options import BitDepth, Classes, Data, Images, Json, ModelPath
from blemish.cli.printing import print_figures, print_json, say
from blemish.core.console import note, progress
from blemish.core.results import Result


def predict(
    model: ModelPath,
    paths: Images,
    out: Annotated[Path | None, Option(metavar="FILE", help="Append the rows to this .jsonl or .csv file.")] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Save each image here with its result drawn on it.")
    ] = None,
    min_score: Annotated[float | None, Option(help="List boxes from this score up. Never changes a verdict.")] = None,
    resume: Annotated[bool, Option("--resume", help="Skip the images that --out already has.")] = False,
    bit_depth: BitDepth = None,
) -> None:
    """Give each image a verdict. Prints JSON lines, or plain ones on a terminal."""
    from blemish.core.files import find_images
    from blemish.report.batch import predict_files
    from blemish.runtime.rows import json_line

    loaded, started, done = blemish.load(model, bit_depth=bit_depth), time.monotonic(), 0
    total = 0

    def show(result: Result) -> None:
        nonlocal done, total
        done += 1
        if out is not None:
            if time.monotonic() - started > 2:  # a short job is over before counting its files would pay
                total = total or sum(1 for _ in find_images(paths))
                advance(done / total, f"{done} images")
        elif sys.stdout.isatty():
            say(f"{result.verdict:6}  {result.image}  {_finding(result)}")
        else:
            sys.stdout.buffer.write(json_line(result))
            sys.stdout.buffer.flush()

    with progress("Predicting") as advance:
        tally = predict_files(loaded, paths, show, out=out, draw=draw, min_score=min_score, resume=resume)
    verdicts = ", ".join(f"{tally.verdicts[verdict]} {verdict}" for verdict in ("pass", "review", "fail"))
    unreadable = f" {tally.errors} could not be read." if tally.errors else ""
    note(f"{verdicts}, in {time.monotonic() - started:.1f} s.{unreadable}")
    raise Exit(1 if tally.errors else 0)


def _finding(result: Result) -> str:
    boxes = ", ".join(f"{box.label} {box.score:.2f}" for box in result.detections)
    return result.error or boxes or (f"{result.label} {result.score:.2f}" if result.label else "")


def evaluate(
    model: ModelPath,
    data: Data,
    split: Annotated[str | None, Option(help="train, val, test or all. By default test, else val.")] = None,
    classes: Classes = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write report.html and metrics.json here.")] = None,
    bit_depth: BitDepth = None,
    as_json: Json = False,
) -> None:
    """Score a model on labelled images."""
    evaluation = blemish.evaluate(model, data, split=split, classes=classes, out=out, bit_depth=bit_depth)
    for line in evaluation.notes:
        note(line)
    (print_json if as_json else print_figures)(evaluation.to_dict())
    if out is not None:
        note(f"Report: {out / 'report.html'}")
    raise Exit(1 if evaluation.unreadable else 0)
