"""`blemish convert`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import blemish
from blemish.cli.options import Classes, Data, Format, Task
from blemish.cli.output import say
from blemish.cli.terminal import note


def convert(
    data: Data,
    to: Annotated[str, Option(metavar="FORMAT", help="voc, coco, yolo, labelme or masks.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder.")],
    classes: Classes = None,
    format: Format = None,
    task: Task = None,
) -> None:
    """Write a copy of a data set with its boxes or outlines in another format."""
    from blemish.data.loading import UNREADABLE_IMAGE, problem_notes

    written = blemish.convert(data, to, out, classes=classes, format=format, task=task)
    for line in problem_notes(written):
        note(line)
    shapes = "outlines" if written.has_outlines and to.lower() != "voc" else "boxes"
    say(f"Wrote {len(written.samples)} images and {sum(written.counts().values())} {shapes} to {out}.")
    raise Exit(1 if any(problem.kind == UNREADABLE_IMAGE for problem in written.problems) else 0)
