"""`blemish label`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import blemish
from blemish.cli.options import BitDepth


def label(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="The photos. They are only read.")],
    out: Annotated[Path, Option(metavar="DATA", help="A new folder for the data set, or one to go on with.")],
    model: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="Proposes labels, and puts the most useful photos first.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8001,
    bit_depth: BitDepth = None,
) -> None:
    """Label photos in the browser, as good or defective, or with boxes or outlines, for `train`."""
    from blemish.serve.labelling import app

    app.label(folder, out, None if model is None else blemish.load(model, bit_depth=bit_depth), port, bit_depth)
