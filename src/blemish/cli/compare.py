"""`blemish compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import blemish
from blemish.cli.options import BitDepth, Format, Json
from blemish.cli.output import print_answer, print_json, print_table, say
from blemish.cli.terminal import note
from blemish.report.names import FIGURE_NAMES, format_points

if TYPE_CHECKING:
    from blemish.comparison.result import Comparison

_SHOWN = 20


def compare(
    old: Annotated[Path, Argument(metavar="OLD", help="The model in use: a run, an .onnx file or a bundled model.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The model that would replace it.")],
    data: Annotated[Path, Argument(metavar="DATA|LOG", help="A folder of images, or the --log folder of a server.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write compare.html, changed.csv and compare.json here.")
    ] = None,
    bit_depth: BitDepth = None,
    format: Format = None,
    as_json: Json = False,
) -> None:
    """Compare two models on the same images, and say whether to switch."""
    from blemish.comparison.page import COMPARISON_PAGE

    comparison = blemish.compare(old, new, data, out=out, bit_depth=bit_depth, format=format)
    if as_json:
        print_json(comparison.to_dict())
    else:
        _print_comparison(comparison)
    for line in comparison.notes:
        note(line)
    if out is not None:
        note(f"Report: {out / COMPARISON_PAGE}")
    raise Exit(1 if comparison.unreadable else 0)


def _print_comparison(comparison: "Comparison") -> None:
    print_answer(comparison.to_dict()["answer"])
    say(f"\n{comparison.images} images in {comparison.groups} independent groups; changes in percentage points:")
    rows = [
        (
            *(FIGURE_NAMES[name], rate.parts, f"{rate.old:.1%}", f"{rate.new:.1%}", format_points(rate.difference)),
            *(" to ".join(map(format_points, rate.interval)), rate.finding),
        )
        for name, rate in comparison.differences.items()
    ]
    speeds = (FIGURE_NAMES["images_per_second"], "", comparison.old.images_per_second, comparison.new.images_per_second)
    print_table([("", "Parts", "Old", "New", "Change", "95% interval", "Finding"), *rows, speeds])
    if changed := comparison.changed:
        say("\nChanged verdicts, the costliest first:")
        print_table([(f"  {row.kind}", f"{row.old} -> {row.new}", row.image) for row in changed[:_SHOWN]], 3)
    if changed[_SHOWN:]:
        say(f"  ... and {len(changed) - _SHOWN} more. --out DIR and --json list them all.")
