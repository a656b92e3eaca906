"""`blemish train`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import blemish
from blemish.cli.options import (
    Allow,
    BitDepth,
    Classes,
    Data,
    Format,
    GroupPattern,
    MaxEscape,
    MaxOverkill,
    MinSize,
    PartPattern,
    Region,
    Scale,
    Task,
    Tile,
    rules_from,
)
from blemish.cli.output import print_figures, say


def train(
    data: Data,
    out: Annotated[Path, Option(metavar="RUN", help="A new folder for the model and its report.")],
    model: Annotated[
        str | None, Option(metavar="NAME|MODEL", help="A network's name, or a run or model file to fine-tune.")
    ] = None,
    minutes: Annotated[
        float | None, Option(help="Time for the whole command. By default 3 for classes, 10 for masks, 15 for boxes.")
    ] = None,
    epochs: Annotated[int | None, Option(help="Passes over the data, in place of --minutes.")] = None,
    size: Annotated[
        int | None, Option(metavar="PX", help="The input's long side; rounded to a multiple of 32.")
    ] = None,
    task: Task = None,
    format: Format = None,
    classes: Classes = None,
    good: Annotated[str | None, Option(metavar="CLASS", help="The class of parts that pass.")] = None,
    max_escape: MaxEscape = None,
    max_overkill: MaxOverkill = None,
    tile: Tile = None,
    region: Region = None,
    min_size: MinSize = None,
    part_pattern: PartPattern = None,
    mm_per_pixel: Scale = None,
    allow: Allow = None,
    seed: Annotated[int | None, Option(help="Seeds training and an automatic split.")] = None,
    device: Annotated[str | None, Option(help="cpu, cuda or cuda:N. By default CUDA if there is one.")] = None,
    config: Annotated[
        str | None, Option(metavar="FILE", help="A TOML file of settings, or a shipped one's name.")
    ] = None,
    start: Annotated[
        Path | None, Option(metavar="WEIGHTS", help="Start --model from a run, .weights or .safetensors.")
    ] = None,
    width: Annotated[float | None, Option(help="Multiply the network's channels by this.")] = None,
    no_pretrained: Annotated[bool, Option("--no-pretrained", help="Start from random weights.")] = False,
    group_pattern: GroupPattern = None,
    bit_depth: BitDepth = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with the stopped run in --out, on its own settings.")
    ] = False,
    no_export: Annotated[bool, Option("--no-export", help="Stop at the weights; `blemish export` finishes.")] = False,
) -> None:
    """Turn a folder of labelled images into a model and a report."""
    from blemish.calibration.thresholds import ceilings_in_words

    run = blemish.train(
        data,
        out,
        model=model,
        minutes=minutes,
        epochs=epochs,
        classes=classes,
        config=config,
        resume=resume,
        export=not no_export,
        task=task,
        format=format,
        size=size,
        good=good,
        max_escape=max_escape,
        max_overkill=max_overkill,
        tile=tile,
        rules=rules_from(region, min_size, part_pattern, mm_per_pixel, allow),
        seed=seed,
        device=device,
        start=start,
        network=None if width is None else {"width": width},
        pretrained=False if no_pretrained else None,
        group_pattern=group_pattern,
        bit_depth=bit_depth,
    )
    if run.is_secondary:
        return
    if no_export:
        say(f"Weights: {run.weights_file}\nFinish with: blemish export {run.folder}")
    else:
        print_figures(run.metrics)
        say("\n".join(("", *ceilings_in_words(run.model.card))))
        say(f"Model:  {run.model_file}\nReport: {run.report}")
    raise Exit(1 if run.unreadable else 0)
