"""`blemish anchors`."""

from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Option

from blemish.cli.options import Classes, Data, Format, Json
from blemish.cli.output import print_json, say


def anchors(
    data: Data,
    method: Annotated[str | None, Option(help="kmeans or kmeans++. By default both.")] = None,
    size: Annotated[int, Option(metavar="PX", min=32, help="The side that images are stretched to.")] = 416,
    classes: Classes = None,
    seed: Annotated[int, Option(min=0)] = 0,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The plot: .png, .svg or .pdf. By default anchors.svg.")
    ] = None,
    format: Format = None,
    as_json: Json = False,
) -> None:
    """Fit YOLOv4's nine anchor boxes to a data set."""
    from blemish.report.anchors import anchor_report

    names = (Path(f"anchors{'' if number == 1 else f'-{number}'}.svg") for number in count(1))
    report = anchor_report(
        data, method, size, classes, seed, out or next(name for name in names if not name.exists()), format
    )
    if as_json:
        print_json(report)
        return
    say(f"{report['boxes']} boxes at {size}x{size}")
    for name, fit in report["methods"].items():
        pairs = " ".join(f"{width:.0f}x{height:.0f}" for width, height in fit["anchors"])
        say(f"{name:9} mean best IoU {fit['mean_best_iou']:.3f}  {pairs}")
    say(f"Plot: {report['plot']}")
