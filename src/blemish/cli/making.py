"""Commands that make models. They need the `train` extra."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import blemish
from blemish.cli.options import (
    BitDepth,
    Classes,
    Data,
    GroupPattern,
    Json,
    MaxEscape,
    MaxOverkill,
    MinSize,
    PartPattern,
    Region,
    Tile,
    rules_from,
)
from blemish.cli.printing import print_figures, print_json, print_table, say


def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="By default a new folder, blemish-demo.")] = None,
    minutes: Annotated[float, Option(min=0.01, help="Training time for both models together.")] = 1.8,
) -> None:
    """Generate images, train a classifier and a detector on them, and predict."""
    from blemish.demo import run_demo

    for task, run in run_demo(out, minutes).items():
        say(f"\n{'Classifier' if task == 'classify' else 'Detector'}")
        print_figures(run.metrics, by_class=False)
        say(f"Report:      {run.report.resolve()}")
        say(f"Predictions: {(run.folder.parent / 'predictions.csv').resolve()}, with pictures in drawn/ beside it")


def train(
    data: Data,
    out: Annotated[Path, Option(metavar="RUN", help="A new folder for the model and its report.")],
    model: Annotated[
        str | None, Option(metavar="NAME|MODEL", help="A network's name, or a run or model file to fine-tune.")
    ] = None,
    minutes: Annotated[
        float | None, Option(help="Time for the whole command. By default 3 for classes, 15 for boxes.")
    ] = None,
    epochs: Annotated[int | None, Option(help="Passes over the data, in place of --minutes.")] = None,
    size: Annotated[
        int | None, Option(metavar="PX", help="The input's long side; rounded to a multiple of 32.")
    ] = None,
    classes: Classes = None,
    good: Annotated[str | None, Option(metavar="CLASS", help="The class of parts that pass.")] = None,
    max_escape: MaxEscape = None,
    max_overkill: MaxOverkill = None,
    tile: Tile = None,
    region: Region = None,
    min_size: MinSize = None,
    part_pattern: PartPattern = None,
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
    from blemish.evaluation.thresholds import ceilings_in_words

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
        size=size,
        good=good,
        max_escape=max_escape,
        max_overkill=max_overkill,
        tile=tile,
        rules=rules_from(region, min_size, part_pattern),
        seed=seed,
        device=device,
        start=start,
        network=None if width is None else {"width": width},
        pretrained=False if no_pretrained else None,
        group_pattern=group_pattern,
        bit_depth=bit_depth,
    )
    if run.is_helper:
        return
    if no_export:
        say(f"Weights: {run.weights_file}\nFinish with: blemish export {run.folder}")
    else:
        print_figures(run.metrics)
        say("\n".join(("", *ceilings_in_words(run.model.card))))
        say(f"Model:  {run.model_file}\nReport: {run.report}")
    raise Exit(1 if run.unreadable else 0)


def export(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="By default the run's own model.onnx.")] = None,
    precision: Annotated[str | None, Option(help="int8 or float. By default INT8 where it loses nothing.")] = None,
    data: Annotated[Path | None, Option(metavar="DIR", help="Where the run's data is now, if it has moved.")] = None,
) -> None:
    """Write a run's weights as a model file."""
    say(str(blemish.export(run, out, precision=precision, data=data)))


def models(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="A network's name, a run folder or a bundled model.")
    ] = None,
    class_count: Annotated[
        int | None, Option(min=1, help="By default the papers': 10 classes, or 4 for boxes.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the networks and their sizes."""
    from blemish.training.listing import describe_networks

    rows = describe_networks(name, class_count)
    if as_json:
        print_json(rows if name is None else rows[0])
        return
    table = [
        (
            r["name"],
            r["task"],
            "{}x{}".format(*r["input_size"]),
            *(f"{r[k]:,}" for k in ("parameters", "fused_parameters", "macs")),
        )
        for r in rows
    ]
    print_table([("Name", "Task", "Input", "Parameters", "Fused", "MACs"), *table], text_columns=2)
