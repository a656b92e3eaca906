"""Tiled accuracy, a survey of a generated road, which footage is graded, and how a survey scales."""

import shutil
import sys
from pathlib import Path

from accuracy import PAPER_CLASSES
from harness import BLEMISH, HERE, fill, measure, run_parts, trained
from pieced import large_frames

import blemish

sys.path.append(str(HERE.parent / "tests"))
import roads
from conftest import put, voc_xml

WIDTH, HEIGHT, STEP = 640, 400, 280


def tiled(data: Path, work: Path) -> None:
    apart = blemish.evaluate("pavement", data / "pavement", classes=PAPER_CLASSES).figures["map50"]
    pieced = blemish.evaluate("pavement", large_frames(data, work, "test").parent, classes=PAPER_CLASSES).figures[
        "map50"
    ]
    print(f"  map50 {pieced:.3f} in tiles, against {apart:.3f} one by one: {pieced / apart:.2f}x")


def generated(_data: Path, work: Path) -> None:
    """Frames overlap by 30%. The model trains on frames of other generated roads."""
    for seed in range(0 if (work / "cracks").exists() else 6):
        pixels, shapes = roads.road(WIDTH, 12_000, 100 + seed)
        for number, frame in enumerate(roads.frames_of(pixels, HEIGHT, HEIGHT)):
            cut = [
                (s.label, s.x0, max(0, s.y0 - number * HEIGHT), s.x1, min(HEIGHT, s.y1 - number * HEIGHT))
                for s in shapes
            ]
            boxes = [box for box in cut if box[4] - box[2] > 3]
            put(work / f"cracks/{seed}-{number}.jpg", frame, quality=92)
            put(work / f"cracks/{seed}-{number}.xml", voc_xml(*boxes, size=(WIDTH, HEIGHT)))
    run = trained(work / "cracks", work / "cracks-run", "--minutes", 1.5)
    for seed in range(3):
        pixels, shapes = roads.road(WIDTH, 30_000, seed)
        for folder in ("frames", "survey"):
            shutil.rmtree(work / folder, ignore_errors=True)
        frames = roads.write_frames(work / "frames", roads.frames_of(pixels, HEIGHT, STEP, "up"))
        found = blemish.survey(run, frames, work / "survey", mm_per_pixel=5, spacing=0.005 * STEP).distresses
        length, truth = sum(d.length_m for d in found), 0.005 * roads.true_length(shapes)
        print(f"  {len(found)} cracks of {len(shapes)}; {length:.1f} m of {truth:.1f} ({length / truth - 1:+.1%})")


def graded(data: Path, work: Path) -> None:
    """Short and long surveys of top-down test frames, and of forward ones if `motorbike/` is among the data."""
    # The motorbike's test split is the images whose number has 4 or 9 as its hundreds digit.
    ahead = [path for path in sorted((data / "motorbike").rglob("*.jpg")) if path.stem[-3] in "49"]
    for name, paths in (("top-down", sorted((data / "pavement/test").rglob("*.jpg"))), ("forward", ahead)):
        for length in (20, len(paths)) if paths else ():
            surveys = []
            for start in range(0, len(paths) - length + 1, length):
                frames = fill(work / f"graded-{name}-{length}-{start}", paths[start : start + length], length)
                shutil.rmtree(out := work / "graded", ignore_errors=True)
                surveys.append(blemish.survey("pavement", frames, out, mm_per_pixel=8, spacing=4))
            count = sum(any(section.pci is not None for section in survey.sections) for survey in surveys)
            seen = sum(survey.surveyed_frames for survey in surveys)
            print(f"  {name}, {length} frames: {count} of {len(surveys)} surveys graded, {seen} frames surveyed")


def scaling(data: Path, work: Path) -> None:
    for count in (500, 5000):
        frames = fill(work / f"survey-frames-{count}", sorted((data / "pavement").rglob("*.jpg")), count)
        shutil.rmtree(out := work / f"survey-{count}", ignore_errors=True)
        used = measure(*BLEMISH, "survey", "pavement", frames, "--out", out, "--mm-per-pixel", 8, "--spacing", 4)
        print(f"  {count} frames: {used.seconds:.1f} s, {used.megabytes:.0f} MB")


if __name__ == "__main__":
    run_parts(__doc__, tiled, generated, graded, scaling)
