"""`blemish calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import blemish
from blemish.cli.options import (
    Allow,
    Format,
    MaxEscape,
    MaxOverkill,
    MinSize,
    ModelPath,
    PartPattern,
    Region,
    Scale,
    rules_from,
)
from blemish.cli.output import say


def calibrate(
    model: ModelPath,
    out: Annotated[Path, Option(metavar="FILE", help="The .onnx file to write.")],
    data: Annotated[Path | None, Argument(metavar="[DATA]", help="Labelled images to set the thresholds on.")] = None,
    max_escape: MaxEscape = None,
    max_overkill: MaxOverkill = None,
    region: Region = None,
    min_size: MinSize = None,
    part_pattern: PartPattern = None,
    mm_per_pixel: Scale = None,
    allow: Allow = None,
    format: Format = None,
) -> None:
    """Set a model's thresholds and rules again, without training."""
    from blemish.calibration.thresholds import ceilings_in_words

    rules = rules_from(region, min_size, part_pattern, mm_per_pixel, allow)
    card = blemish.calibrate(
        model, out, data, max_escape=max_escape, max_overkill=max_overkill, format=format, **rules
    ).card
    limits = card.thresholds
    failing = "never fails" if limits.fail_from is None else f"fails from {limits.fail_from:.4g}"
    say(f"{out} passes a risk below {limits.pass_below:.4g} and {failing}.")
    for line in ceilings_in_words(card):
        say(line)
