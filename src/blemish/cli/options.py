"""Arguments and options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from blemish.core.errors import BlemishError

_LIMIT = re.compile(r"(.+)\.(length|width|area)\s*=\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*", re.IGNORECASE)


def _expanded(paths: list[str]) -> list[str]:
    from blemish.core.files import expand_wildcards

    return expand_wildcards(paths)


Data = Annotated[Path, Argument(metavar="DATA", help="A folder of labelled images.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A run folder, an .onnx file or a bundled model: pavement.")]
Images = Annotated[list[str], Argument(metavar="PATH...", callback=_expanded, help="Image files, or folders of them.")]
Classes = Annotated[
    str | None, Option(metavar="LIST", help="Keep these classes; rename with =, as in D00=crack,Repair.")
]
Format = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="Read only these labels: folders, masks, voc, coco, yolo, labelme, cvat, label-studio or csv.",
    ),
]
Task = Annotated[
    str | None, Option(metavar="NAME", help="classify, detect, anomaly or segment. By default, what the labels hold.")
]
BitDepth = Annotated[int | None, Option(metavar="BITS", help="Bits used by 16-bit images: 10, 12, 14 or 16.")]
GroupPattern = Annotated[
    str | None, Option(metavar="REGEX", help="Files whose names give the same match are shots of one part.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON value.")]
Tile = Annotated[
    int | None, Option(metavar="PX", help="Cut images into tiles this large; 0 for never. By default, when needed.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
MaxEscape = Annotated[
    float | None,
    Option(metavar="RATE", help="The share of defective parts that may pass. By default the model's own, or 0.05."),
]
MaxOverkill = Annotated[
    float | None,
    Option(metavar="RATE", help="The share of good parts that may fail. By default the model's own, or 0.02."),
]
Region = Annotated[str | None, Option(metavar="X0,Y0,X1,Y1", help="Only this area of each image counts.")]
MinSize = Annotated[
    str | None, Option(metavar="LIST", help="The shortest box that counts, in pixels, as in pit=6,scratch=40.")
]
PartPattern = Annotated[
    str | None, Option(metavar="REGEX", help="Files whose names give the same match get one verdict.")
]
Scale = Annotated[
    float | None, Option(metavar="MM", help="The millimetres in one pixel, for a segmenter's measurements.")
]
Allow = Annotated[
    str | None,
    Option(
        metavar="LIST", help="The largest defects that pass, in mm, as in crack.length=5,crack.width=0.3,stain.area=4."
    ),
]


def rules_from(
    region: str | None, min_size: str | None, part_pattern: str | None, mm_per_pixel: float | None, allow: str | None
) -> dict[str, Any]:
    """Parse the rule options that were given, by field name. An empty option removes its rule."""
    rules: dict[str, Any] = {} if part_pattern is None else {"part_pattern": part_pattern or None}
    if mm_per_pixel is not None:
        rules["mm_per_pixel"] = mm_per_pixel or None
    if allow is not None:
        rules["allow"] = _limits_from(allow)
    try:
        if region is not None:
            rules["region"] = [int(corner) for corner in region.split(",")] if region else None
        if min_size is not None:
            entries = (entry.rsplit("=", 1) for entry in min_size.split(",") if entry)
            rules["min_size"] = {name.strip(): float(size) for name, size in entries}
    except ValueError as error:
        raise BlemishError(
            "Cannot read the rules. Write --region 10,20,600,400 and --min-size pit=6,scratch=40."
        ) from error
    return rules


def _limits_from(text: str) -> dict[str, dict[str, float]]:
    limits: dict[str, dict[str, float]] = {}
    for entry in filter(str.strip, text.split(",")):
        if not (match := _LIMIT.fullmatch(entry)):
            raise BlemishError(
                f"Cannot read {entry!r} in --allow. Write a class, then length, width or area, and a number with a "
                "decimal point and no unit, as in crack.length=5,crack.width=0.3."
            )
        own, measure = limits.setdefault(match[1].strip(), {}), match[2].lower()
        if measure in own:
            raise BlemishError(f"--allow gives the {measure} of {match[1].strip()} twice.")
        own[measure] = float(match[3])
    return limits
