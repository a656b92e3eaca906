"""`blemish serve`, and `blemish corrections` for its log."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import blemish
from blemish.cli.options import BitDepth, ModelPath, Tile
from blemish.cli.output import say
from blemish.serve.settings import Settings


def serve(
    model: ModelPath,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = Settings.port,
    watch: Annotated[Path | None, Option(metavar="DIR", help="Inspect each image that appears in this folder.")] = None,
    log: Annotated[Path, Option(metavar="DIR", help="Where the inspection log and its pictures go.")] = Settings.log,
    notify: Annotated[str | None, Option(metavar="URL", help="POST each verdict here as JSON.")] = None,
    host: Annotated[str, Option(help="Any address but loopback needs a token.")] = Settings.host,
    token: Annotated[str | None, Option(envvar="BLEMISH_TOKEN", help="What clients must send.")] = None,
    keep_mb: Annotated[float, Option(min=0, max=1e9, help="Disk for stored pictures.")] = Settings.keep_mb,
    upload_mb: Annotated[float, Option(min=0.01, max=1024, help="The largest upload.")] = Settings.upload_mb,
    queue: Annotated[int, Option(min=1, help="Requests in hand before the answer is 503.")] = Settings.queue,
    tile: Tile = None,
    bit_depth: BitDepth = None,
) -> None:
    """Judge images over HTTP or from a camera's folder, log each verdict, and show a page for review."""
    from blemish.serve import app

    settings = Settings(log, host, port, token, watch, notify, keep_mb, upload_mb, queue)
    app.serve(blemish.load(model, bit_depth=bit_depth, tile=tile), settings)


def corrections(
    log: Annotated[Path, Argument(metavar="LOG", help="The --log folder of `blemish serve`.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the data set.")],
    merge: Annotated[Path | None, Option(metavar="DATA", help="Copy this data set in too, to train on both.")] = None,
) -> None:
    """Write the reviewed pictures as a data set that `train` reads."""
    say(f"{len(blemish.corrections(log, out, merge=merge).samples)} images are in {out}")
