"""`blemish survey`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import blemish
from blemish.cli.options import BitDepth, ModelPath, Scheduler, Tile
from blemish.cli.output import say
from blemish.cli.terminal import note
from blemish.road.settings import Settings


def survey(
    model: ModelPath,
    frames: Annotated[Path, Argument(metavar="FRAMES|VIDEO", help="A folder of frames, or a video.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the tables, map layers and report.")],
    mm_per_pixel: Annotated[float | None, Option(help="The scale. Without it there are counts and no index.")] = None,
    positions: Annotated[Path | None, Option(metavar="FILE", help="A CSV file with frame and chainage.")] = None,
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
