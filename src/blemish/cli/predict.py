"""`blemish predict`."""

import math
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import blemish
from blemish.cli.options import BitDepth, Images, ModelPath, Scale, Scheduler, Tile
from blemish.cli.output import say
from blemish.cli.terminal import note
from blemish.core.logs import progress
from blemish.core.results import VERDICTS, Result


def predict(
    model: ModelPath,
    paths: Images,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the rows to this new .jsonl or .csv file.")] = None,
    draw: Annotated[
        Path | None, Option(metavar="DIR", help="Save each image here with its result drawn on it.")
    ] = None,
    masks: Annotated[
        Path | None, Option(metavar="DIR", help="Save each image's mask, or its heat map, here as a PNG.")
    ] = None,
    min_score: Annotated[float | None, Option(help="List boxes from this score up. Never changes a verdict.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with --out, skipping unchanged images.")] = False,
    parts: Annotated[
        Path | None, Option(metavar="FILE", help="Write one verdict for each part to this new .csv file.")
    ] = None,
    mm_per_pixel: Scale = None,
    tile: Tile = None,
    scheduler: Scheduler = None,
    device: Annotated[str | None, Option(help="cuda or cuda:N runs a run's weights in PyTorch.")] = None,
    bit_depth: BitDepth = None,
) -> None:
    """Give each image, or frame of a video, a verdict. Prints JSON lines, or plain ones on a terminal."""
    from blemish.inference.batch import predict_files
    from blemish.inference.rows import appending, json_line
    from blemish.inference.sources import count_inputs
    from blemish.inference.tiling import FAR_LARGER

    loaded = blemish.load(model, bit_depth=bit_depth, tile=tile, device=device, mm_per_pixel=mm_per_pixel)
    started, done = time.monotonic(), 0
    total = shrunk = 0
    tiled_size: tuple[int, int] | None = None
    is_terminal, append = sys.stdout.isatty(), appending(sys.stdout.buffer)
    far_larger = FAR_LARGER * math.prod(loaded.card.image_size or (math.inf,))

    def show(result: Result) -> None:
        nonlocal done, total, shrunk, tiled_size
        tiled_size = (result.width or 1, result.height or 1) if result.tiles else tiled_size
        shrunk += not result.tiles and (result.width or 0) * (result.height or 0) >= max(
            far_larger, loaded.card.tile_from or 0
        )
        done += 1
        if out is not None:
            if time.monotonic() - started > 2:  # a short prediction is over before counting its files would pay
                total = total or count_inputs(paths)
                advance(min(1, done / total), f"{done} images")
        elif is_terminal:
            say(f"{result.verdict:6}  {result.image}  {_finding(result)}")
        else:
            append(json_line(result))

    with progress("Predicting") as advance:
        tally = predict_files(
            loaded,
            paths,
            show,
            out=out,
            draw=draw,
            masks=masks,
            parts=parts,
            min_score=min_score,
            resume=resume,
            scheduler=scheduler,
        )
    sys.stdout.flush()
    if tiled_size and (size := loaded.predictor.tiler.tile_for(tiled_size)):
        note(
            f"{tally.tiled} images were cut into overlapping tiles of {size[0]}x{size[1]} pixels. --tile changes that."
        )
    if tally.changed:
        note(f"{tally.changed} images had changed since their rows were written, and were inspected again.")
    if tally.skipped:
        note(f"{len(tally.skipped)} files are not images and were not inspected, such as {tally.skipped[0]}.")
    if shrunk:
        note(f"{shrunk} images are far larger than the training images, and were shrunk whole. --tile cuts them up.")
    if tally.parts:
        note(f"Parts: {_counts(Counter(verdict for verdict, _ in tally.parts.values()))}.")
    unreadable = f" {tally.errors} could not be read." if tally.errors else ""
    note(f"{_counts(tally.verdicts)}, in {time.monotonic() - started:.1f} s.{unreadable}")
    raise Exit(1 if tally.errors else 0)


def _counts(verdicts: Counter[str]) -> str:
    return ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in VERDICTS)


def _finding(result: Result) -> str:
    boxes = ", ".join(map(str, result.detections))
    found = result.error or boxes or (f"{result.label} {result.score:.2f}" if result.label else "")
    found += f" on page {result.page}" if result.page > 1 else ""
    return f"{found} ({result.reason})".strip() if result.verdict == "review" else found
