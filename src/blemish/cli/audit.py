"""`blemish audit`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import blemish
from blemish.cli.options import BitDepth, Data, Format, GroupPattern, Json, Task
from blemish.cli.output import print_json, print_table, say
from blemish.cli.terminal import note

_SHOWN = 3


def audit(
    data: Data,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write audit.html and audit.json here.")] = None,
    model: Annotated[Path | None, Option(metavar="MODEL", help="Rank the labels that this model doubts.")] = None,
    size: Annotated[int | None, Option(metavar="PX", min=64, help="Judge boxes at this long side.")] = None,
    group_pattern: GroupPattern = None,
    bit_depth: BitDepth = None,
    format: Format = None,
    task: Task = None,
    as_json: Json = False,
) -> None:
    """Check a data set for copies, leaks, broken files and doubtful labels."""
    found = blemish.audit(
        data,
        out=out,
        model=model,
        size=size,
        group_pattern=group_pattern,
        bit_depth=bit_depth,
        format=format,
        task=task,
    )
    document = found.to_dict()
    if as_json:
        print_json(document)
    else:
        say(found.dataset.summary())
        say("{images} images in {groups} independent groups; task {task}, format {format}.\n".format(**document))
        counts, sizes = found.counts(), document["box_sizes"]
        header = ["Class", *counts, *(["Median box at {}x{}".format(*document["input_size"])] if sizes else [])]
        medians = {name: ["{median_width:.0f}x{median_height:.0f}".format(**box)] for name, box in sizes.items()}
        rows = [
            [name, *(c[name] for c in counts.values()), *medians.get(name, ["-"] * bool(sizes))]
            for name in counts["All"]
        ]
        print_table([header, *rows])
        for kind, problems in found.by_kind().items():
            say(f"\n{kind} ({len(problems)}). {problems[0].remedy}")
            for problem in problems[:_SHOWN]:
                say(f"  {problem.file}{': ' * bool(problem.file)}{problem.message}")
        if found.suspects:
            say(f"\nLabels that the model doubts ({len(found.suspects)}), the likeliest first:")
            for suspect in found.suspects[:10]:
                say(f"  {suspect.file}: {suspect.message}")
        say("\nFor every file, add --json or --out DIR." if found.problems else "\nNo problems found.")
    if out is not None:
        note(f"Page: {out / 'audit.html'}")
    raise Exit(1 if found.has_unread_files else 0)
