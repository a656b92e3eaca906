"""Commands about a data set."""

from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import blemish
from blemish.cli.options import BitDepth, Classes, Data, Format, GroupPattern, Json, Task
from blemish.cli.printing import print_json, print_table, say
from blemish.core.console import note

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


def convert(
    data: Data,
    to: Annotated[str, Option(metavar="FORMAT", help="voc, coco, yolo or labelme.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder.")],
    classes: Classes = None,
    format: Format = None,
    task: Task = None,
) -> None:
    """Write a copy of a data set with its boxes in another format."""
    from blemish.data.loading import UNREADABLE_IMAGE, problem_notes

    written = blemish.convert(data, to, out, classes=classes, format=format, task=task)
    for line in problem_notes(written):
        note(line)
    say(f"Wrote {len(written.samples)} images and {sum(written.counts().values())} boxes to {out}.")
    raise Exit(1 if any(problem.kind == UNREADABLE_IMAGE for problem in written.problems) else 0)


def anchors(
    data: Data,
    method: Annotated[str | None, Option(help="kmeans or kmeans++. By default both.")] = None,
    size: Annotated[int, Option(metavar="PX", min=32, help="The side that images are stretched to.")] = 416,
    classes: Classes = None,
    seed: Annotated[int, Option(min=0)] = 0,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The plot: .png, .svg or .pdf. By default anchors.svg.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Fit YOLOv4's nine anchor boxes to a data set."""
    from blemish.report.anchors import anchor_report

    names = (Path(f"anchors{'' if number == 1 else f'-{number}'}.svg") for number in count(1))
    report = anchor_report(data, method, size, classes, seed, out or next(name for name in names if not name.exists()))
    if as_json:
        print_json(report)
        return
    say(f"{report['boxes']} boxes at {size}x{size}")
    for name, fit in report["methods"].items():
        pairs = " ".join(f"{width:.0f}x{height:.0f}" for width, height in fit["anchors"])
        say(f"{name:9} mean best IoU {fit['mean_best_iou']:.3f}  {pairs}")
    say(f"Plot: {report['plot']}")
