"""`blemish models`."""

from typing import Annotated

from typer import Argument, Option

from blemish.cli.options import Json
from blemish.cli.output import print_json, print_table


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
    from blemish.training.model_summary import describe_networks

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
