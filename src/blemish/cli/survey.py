"""`blemish survey`, `blemish grid` and `blemish compare-surveys`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from msgspec.structs import asdict
from typer import Argument, Exit, Option

import blemish
from blemish.cli.options import BitDepth, ModelPath, Scheduler, Tile
from blemish.cli.output import print_answer, print_table, say
from blemish.cli.terminal import note
from blemish.road.settings import MIN_DROP, Settings

_SHOWN = 20

Ground = Annotated[
    Path | None, Option(metavar="F.toml", help="How a forward-facing camera sees the road. Check it with `grid`.")
]


def survey(
    model: ModelPath,
    frames: Annotated[Path, Argument(metavar="FRAMES|VIDEO", help="A folder of frames, or a video.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the tables, map layers and report.")],
    mm_per_pixel: Annotated[
        float | None, Option(help="The scale of frames from above. An index needs it, or --ground.")
    ] = None,
    positions: Annotated[
        Path | None, Option(metavar="FILE", help="A GPX or NMEA track, or a CSV file with frame and chainage.")
    ] = None,
    ground: Ground = None,
    time_offset: Annotated[
        float, Option(metavar="SECONDS", help="Add this to the camera's clock to get the track's, which is UTC.")
    ] = Settings.time_offset,
    start_time: Annotated[
        str | None,
        Option(metavar="TIME", help="The first frame's time, as in 2024-05-01T09:30:00+02:00, or the word track."),
    ] = None,
    step: Annotated[float | None, Option(help="Metres between the frames to inspect. By default they overlap.")] = None,
    spacing: Annotated[float | None, Option(help="Metres from one frame to the next; negative to count down.")] = None,
    start: Annotated[
        float, Option(help="The first frame's chainage in metres, where no file gives it.")
    ] = Settings.start,
    section: Annotated[float, Option(help="A section's length in metres.")] = Settings.section,
    mask: Annotated[Path | None, Option(metavar="IMAGE", help="White on the lane, black elsewhere.")] = None,
    direction: Annotated[
        str | None, Option(help="up, down, left or right: where in the frame the vehicle heads.")
    ] = None,
    standard: Annotated[Path | None, Option(metavar="FILE", help="Your edited copy of standard.toml.")] = None,
    classes: Annotated[str | None, Option(metavar="LIST", help="What classes mean, as in split=crack.")] = None,
    every: Annotated[int, Option(help="Use only every Nth frame.")] = Settings.every,
    accept_unfamiliar: Annotated[
        bool, Option("--accept-unfamiliar", help="Grade footage that is unfamiliar or in perspective.")
    ] = False,
    resume: Annotated[bool, Option("--resume", help="Keep the unchanged frames that --out has done.")] = False,
    tile: Tile = None,
    scheduler: Scheduler = None,
    bit_depth: BitDepth = None,
) -> None:
    """Find each distress in a vehicle's frames, grade each section of road, and write a map and a report."""
    found = blemish.survey(
        blemish.load(model, bit_depth=bit_depth, tile=tile),
        frames,
        out,
        mm_per_pixel=mm_per_pixel,
        positions=positions,
        ground=ground,
        time_offset=time_offset,
        start_time=start_time,
        step=step,
        spacing=spacing,
        start=start,
        section=section,
        mask=mask,
        direction=direction,
        standard=standard,
        classes=classes,
        every=every,
        accept_unfamiliar=accept_unfamiliar,
        resume=resume,
        scheduler=scheduler,
    )
    for line in found.notes:
        note(line)
    say(f"{len(found.distresses)} distresses in {found.surveyed_frames} surveyed frames of {found.frames}.")
    if grades := Counter(section.grade for section in found.sections if section.grade):
        say(f"Sections: {', '.join(f'{count} {grade}' for grade, count in grades.most_common())}.")
    say(f"Report: {out / 'report.html'}")
    raise Exit(1 if found.unreadable else 0)


def grid(
    frames: Annotated[Path, Argument(metavar="FRAMES|VIDEO|IMAGE", help="The footage, or one frame of it.")],
    out: Annotated[Path, Option(metavar="F.png", help="The picture to write.")],
    ground: Ground = None,
    frame: Annotated[int, Option(help="The frame's number, from 0.")] = 0,
) -> None:
    """Draw a --ground file's grid on one frame, to check it. Without --ground, save the frame as it is."""
    if view := blemish.draw_grid(frames, out, ground=ground, frame=frame):
        say(f"Surveyed, in green: {view.right - view.left:.1f} m wide, from {view.near:.1f} to {view.far:.1f} m ahead.")
        say("The yellow lines are 1 m apart. In the view from above, markings should be upright and parallel.")
    say(f"Picture: {out}")


def compare_surveys(
    old: Annotated[Path, Argument(metavar="OLD", help="The --out folder of the earlier survey.")],
    new: Annotated[Path, Argument(metavar="NEW", help="That of the later one.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Write changes.html and changes.csv here.")] = None,
    min_drop: Annotated[float, Option(help="The points of PCI that count as a change.")] = MIN_DROP,
) -> None:
    """Compare two surveys of one road, and list the sections that got worse."""
    from blemish.road.changes_page import CHANGES_PAGE
    from blemish.road.page import format_span

    changes = blemish.compare_surveys(old, new, out=out, min_drop=min_drop)
    print_answer(asdict(changes.answer))
    rows = [
        (
            format_span(own.start_m, own.end_m),
            "-" if own.old_pci is None else f"{own.old_pci:.1f} -> {own.new_pci:.1f}",
            f"{own.old_distresses} -> {own.new_distresses}",
        )
        for own in changes.worse
    ]
    if rows:
        say()
        print_table([("Worse", "PCI", "Distresses"), *rows[:_SHOWN]])
    if rows[_SHOWN:]:
        say(f"... and {len(rows) - _SHOWN} more. --out DIR lists them all.")
    for line in changes.notes:
        note(line)
    if out is not None:
        say(f"Report: {out / CHANGES_PAGE}")
