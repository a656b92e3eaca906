"""`blemish evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import blemish
from blemish.cli.options import BitDepth, Classes, Data, Format, Json, ModelPath, Tile
from blemish.cli.output import print_figures, print_json
from blemish.cli.terminal import note


def evaluate(
    model: ModelPath,
    data: Data,
    split: Annotated[str | None, Option(help="train, val, test or all. By default test, else val.")] = None,
    classes: Classes = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write report.html and metrics.json here.")] = None,
    tile: Tile = None,
    bit_depth: BitDepth = None,
    format: Format = None,
    as_json: Json = False,
) -> None:
    """Score a model on labelled images."""
    evaluation = blemish.evaluate(
        model, data, split=split, classes=classes, out=out, bit_depth=bit_depth, tile=tile, format=format
    )
    for line in evaluation.notes:
        note(line)
    (print_json if as_json else print_figures)(evaluation.to_dict())
    if out is not None:
        note(f"Report: {out / 'report.html'}")
    raise Exit(1 if evaluation.unreadable else 0)
