"""`blemish audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec.structs import asdict
from typer import Exit, Option

import blemish
from blemish.cli.options import BitDepth, Data, Format, GroupPattern, Json, Task
from blemish.cli.output import print_answer, print_json, print_table, say
from blemish.cli.terminal import note

if TYPE_CHECKING:
    from blemish.data.audit import Audit

_SHOWN = 20
"""Lists are cut to this length on the terminal, unless their problems must be fixed."""


def audit(
    data: Data,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write audit.html, audit.csv and audit.json here.")] = None,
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
        _print_findings(found)
    if out is not None:
        note(f"Page: {out / 'audit.html'}")
    raise Exit(1 if found.has_unread_files else 0)


def _print_findings(found: "Audit") -> None:
    from blemish.data.audit_advice import DOUBTED_LABELS, FIX, need_of, remedies
    from blemish.report.audit_answer import audit_answer

    for kind, problems in found.by_kind().items():
        lines = [f"{problem.file}{': ' * bool(problem.file)}{problem.message}" for problem in problems]
        _print_list(f"{kind} ({len(lines)}). {remedies(problems)}", lines, need_of(kind) == FIX)
    if lines := [f"{suspect.file}: {suspect.message}" for suspect in found.suspects]:
        _print_list(f"Labels that the model doubts ({len(lines)}), the likeliest first. {DOUBTED_LABELS}", lines, False)
    say()
    print_answer(asdict(audit_answer(found)))


def _print_list(heading: str, lines: list[str], whole: bool) -> None:
    shown = lines if whole else lines[:_SHOWN]
    say(f"\n{heading}")
    for line in shown:
        say(f"  {line}")
    if rest := len(lines) - len(shown):
        say(f"  ... and {rest} more. --out DIR and --json list them all.")
