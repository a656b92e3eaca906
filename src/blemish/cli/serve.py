"""`blemish serve`, and `blemish corrections` for its log."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import blemish
from blemish.cli.options import BitDepth, Tile
from blemish.cli.output import say
from blemish.serve.settings import Settings


def serve(
    model: Annotated[
        Path | None,
        Argument(metavar="[MODEL]", help="A run, an .onnx file or a bundled model, unless --config has it."),
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = Settings.port,
    watch: Annotated[Path | None, Option(metavar="DIR", help="Inspect each image that appears in this folder.")] = None,
    log: Annotated[Path, Option(metavar="DIR", help="Where the inspection log and its pictures go.")] = Settings.log,
    notify: Annotated[str | None, Option(metavar="URL", help="POST each verdict here as JSON.")] = None,
    host: Annotated[str, Option(help="Any address but loopback needs a token.")] = Settings.host,
    token: Annotated[str | None, Option(envvar="BLEMISH_TOKEN", help="What clients must send.")] = None,
    keep_mb: Annotated[float, Option(min=0, max=1e9, help="Disk for stored pictures.")] = Settings.keep_mb,
    upload_mb: Annotated[float, Option(min=0.01, max=1024, help="The largest upload.")] = Settings.upload_mb,
    queue: Annotated[int, Option(min=1, help="Requests in hand before the answer is 503.")] = Settings.queue,
    camera: Annotated[
        str | None,
        Option(
            metavar="SOURCE", help="A USB camera's number, an rtsp:// address, PRODUCER.cti#SERIAL or a video file."
        ),
    ] = None,
    camera_delay: Annotated[
        float | None, Option(metavar="MS", min=0, max=10_000, help="How old a frame may be when it arrives.")
    ] = None,
    loop: Annotated[bool, Option("--loop", help="Play a video file again at its end.")] = False,
    triggered: Annotated[
        bool | None, Option("--triggered/--free-running", help="Inspect on a trigger, as with --modbus, or each frame.")
    ] = None,
    modbus: Annotated[
        str | None, Option(metavar="[ADDRESS:]PORT", help="Serve a PLC. Without an address, only on this machine.")
    ] = None,
    mqtt: Annotated[
        str | None, Option(metavar="URL", envvar="BLEMISH_MQTT", help="Publish to mqtt://HOST:PORT/TOPIC.")
    ] = None,
    shadow: Annotated[Path | None, Option(metavar="MODEL", help="Also run this model, for the log alone.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="A line.toml with cameras and products.")] = None,
    tile: Tile = None,
    bit_depth: BitDepth = None,
) -> None:
    """Judge images from a camera, a folder or HTTP, log each verdict, and show a page for review."""
    from blemish.serve import app

    settings = Settings(
        log, host, port, token, watch, notify, keep_mb, upload_mb, queue,
        config, camera, camera_delay, loop, triggered, modbus, mqtt, shadow, tile, bit_depth,
    )  # fmt: skip
    app.serve(blemish.load(model, bit_depth=bit_depth, tile=tile) if model else None, settings)


def corrections(
    log: Annotated[Path, Argument(metavar="LOG", help="The --log folder of `blemish serve`.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the data set.")],
    merge: Annotated[Path | None, Option(metavar="DATA", help="Copy this data set in too, to train on both.")] = None,
    product: Annotated[str | None, Option(metavar="NAME", help="By default, that of the latest review.")] = None,
) -> None:
    """Write the reviewed pictures as a data set that `train` reads."""
    say(f"{len(blemish.corrections(log, out, merge=merge, product=product).samples)} images are in {out}")
