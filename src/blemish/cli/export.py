"""`blemish export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import blemish
from blemish.cli.output import say


def export(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="By default the run's own model.onnx.")] = None,
    precision: Annotated[str | None, Option(help="int8 or float. By default INT8 where it loses nothing.")] = None,
    data: Annotated[Path | None, Option(metavar="DIR", help="Where the run's data is now, if it has moved.")] = None,
) -> None:
    """Write a run's weights as a model file."""
    say(str(blemish.export(run, out, precision=precision, data=data)))
