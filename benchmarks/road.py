"""Tiled accuracy, surveys of generated roads from above and ahead, which footage is graded, and how a survey scales."""

import resource
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

import av
import cv2
import numpy as np
from accuracy import PAPER_CLASSES
from harness import BLEMISH, HERE, fill, measure, run_parts, trained
from pieced import large_frames

import blemish
from blemish.data.loading import load_dataset

sys.path.append(str(HERE.parent / "tests"))
import drives
import roads
from conftest import put, voc_xml
from drives import Camera

WIDTH, HEIGHT, STEP = 640, 400, 280
# For each drive: the road, the camera, the speed, the frame rate, seconds at a light, and the error of the GPS.
DRIVES = {
    "town, 720p": ({}, Camera((1280, 720), bonnet=0.15, samples=3), 11, 15, 20, {"drift": 2, "jitter": 0.5}),
    "highway, 1080p": ({}, Camera((1920, 1080), 1.3, 6, 85, samples=3), 25, 30, 0, {"drift": 2}),
    "unmarked, shaky": ({"has_markings": False}, Camera((960, 540), 1.8, 25, 90, 0.4, 0, 2), 8, 8, 0, {"jitter": 3}),
    "smooth": ({"grain": 0.2}, Camera((1280, 720), 1.2, 10, 70, samples=3), 16, 12, 0, {"drift": 2, "jitter": 1.5}),
}
METRES = 400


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


def encode(path: Path, frames: Iterable[np.ndarray], size: tuple[int, int], rate: int) -> None:
    """Write H.264 as dashcams do: a key frame each second, and 15 Mbit/s for 1080p at 30 frames a second."""
    with av.open(path, "w") as video:
        video.metadata["creation_time"] = drives.START.isoformat()
        options, bit_rate = {"preset": "veryfast", "g": str(rate), "bf": "0"}, round(0.24 * rate * size[0] * size[1])
        stream = video.add_stream("libx264", rate, options, width=size[0], height=size[1], bit_rate=bit_rate)
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        video.mux(stream.encode())


def filmed(name: str, work: Path) -> tuple[Path, list[object], drives.Road, float]:
    """Return a drive's H.264 video, the options with its track and ground, its road, and its seconds."""
    surface, camera, speed, rate, wait, error = DRIVES[name]
    seed = list(DRIVES).index(name)
    road = drives.Road(METRES + 40, seed, scale=0.008, crack_width=0.032, crack_shade=25, **surface)
    road.with_cracks(12, METRES - 5, seed)
    along, path = drives.distances(METRES, speed, rate, wait), work / f"drive-{seed}.mp4"
    if not path.exists():
        encode(path, camera.frames(road, along, seed), camera.size, rate)
    track = put(path.with_suffix(".gpx"), drives.gpx(drives.fixes(along, rate, seed, **error)))
    return path, [track, put(path.with_suffix(".toml"), camera.toml)], road, len(along) / rate


def fix_errors(name: str) -> np.ndarray:
    *_, speed, rate, wait, error = DRIVES[name]
    along, seed = drives.distances(METRES, speed, rate, wait), list(DRIVES).index(name)
    given, true = (np.array([fix[1:] for fix in drives.fixes(along, rate, seed, **own)]) for own in (error, {}))
    return np.hypot(*((given - true) * drives.METRES_PER_DEGREE).T)


def ahead(_data: Path, work: Path) -> None:
    """Drives over a plane with known cracks, surveyed by the bundled model and by one that finds dark marks exactly."""
    for name in DRIVES:
        video, (track, ground), road, _ = filmed(name, work)
        print(f"  {name}: fixes are {np.median(off := fix_errors(name)):.1f} m off, at most {off.max():.1f}")
        for title, model in (("exact", roads.exact_model(384)), ("pavement", "pavement")):
            surveys = []
            for own in (ground, None):
                shutil.rmtree(out := work / "ahead", ignore_errors=True)
                surveys.append(blemish.survey(model, video, out, positions=track, ground=own))
            found, truth = surveys[0].distresses, sum(crack.length for crack in road.cracks)
            length, errors = sum(d.length_m for d in found), drives.place_errors(found, road.cracks) or [np.nan]
            print(
                f"  {name}, {title}: {len(found)} cracks of {len(road.cracks)}, and {len(surveys[1].distresses)} "
                f"without the ground; length {length / truth - 1:+.1%}; places {np.median(errors):.1f} m off, at most "
                f"{max(errors):.1f}; {surveys[0].surveyed_frames} of {surveys[0].frames} frames surveyed"
            )


def photographed(data: Path, work: Path) -> None:
    """A 1080p drive over real cracks: top-down test photos, taken as 3.6 m square, are laid along a generated road."""
    scale, camera, rate = 3.6 / 512, Camera((1920, 1080), 1.3, 8, 85, samples=2), 15
    road, labels, y = drives.Road(METRES + 20, scale=scale, has_markings=False), [], round(10 / scale)
    edge = np.minimum(np.arange(512), np.arange(512)[::-1]).clip(0, 12) / 12
    blend, x = np.outer(edge, edge), (road.pixels.shape[1] - 512) // 2
    names = {"D00": "longitudinal", "D10": "transverse", "D20": "alligator", "Repair": "repair", "D40": "pothole"}
    for sample in load_dataset(data / "pavement").subset("test").samples:
        photo = cv2.imread(str(sample.path), cv2.IMREAD_GRAYSCALE)[::-1].astype(np.float32)
        if (photo < 8).mean() < 0.003 and (y + 512) * scale < METRES:  # some have black bars
            ground = road.pixels[y : y + 512, x : x + 512]
            ground[:] = (blend * (photo - cv2.blur(photo, (201, 201)) + 135) + (1 - blend) * ground).clip(0, 255)
            for s in sample.shapes:
                middle, length = y + 512 - (s.y0 + s.y1) / 2, np.hypot(s.x1 - s.x0, s.y1 - s.y0)
                labels.append(drives.Crack(names.get(s.label, s.label), scale * middle, scale * length))
            y += 612
    along = drives.distances(METRES, 15, rate)
    if not (video := work / "photographed.mp4").exists():
        encode(video, camera.frames(road, along), camera.size, rate)
    track = put(video.with_suffix(".gpx"), drives.gpx(drives.fixes(along, rate)))
    shutil.rmtree(out := work / "photographed", ignore_errors=True)
    survey = blemish.survey("pavement", video, out, positions=track, ground=put(work / "ground.toml", camera.toml))
    found, missed, linear = survey.distresses, list(labels), ("longitudinal", "transverse")
    for distress in found:
        if near := [c for c in missed if c.label == distress.label and abs(c.middle - distress.chainage_m) < 1.2]:
            missed.remove(near[0])
    length = sum(d.length_m for d in found if d.label in linear) / sum(c.length for c in labels if c.label in linear)
    print(
        f"  {len(found)} distresses for {len(labels)} labels, of which {len(labels) - len(missed)} were found; cracks' "
        f"length {length - 1:+.0%}; {survey.surveyed_frames} of {survey.frames} frames surveyed"
    )


def video_speed(_data: Path, work: Path) -> None:
    """The whole command on a minute of 1080p video at 90 km/h: the generated drive, four times over."""
    part, (_, ground), _, seconds = filmed("highway, 1080p", work)
    with av.open(video := work / "minute.mp4", "w") as out:
        for lap in range(4):
            with av.open(part) as source:
                own = source.streams.video[0]
                stream = out.streams[0] if lap else out.add_stream_from_template(own)
                for packet in filter(lambda packet: packet.size, source.demux(own)):
                    packet.pts = packet.dts = packet.pts + lap * own.duration
                    packet.stream = stream
                    out.mux(packet)
    track = put(work / "minute.gpx", drives.gpx(drives.fixes(drives.distances(4 * METRES, 25, 30), 30, drift=2)))
    shutil.rmtree(survey := work / "minute", ignore_errors=True)
    options = ("--positions", track, "--ground", ground, "--start-time", "track", "--accept-unfamiliar")
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    used = measure(*BLEMISH, "survey", "pavement", video, "--out", survey, *options)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(
        f"  {4 * seconds:.0f} s of video in {used.seconds:.1f} s: {4 * seconds / used.seconds:.1f} times as fast as it "
        f"plays; {cpu:.1f} CPU seconds, {used.megabytes:.0f} MB"
    )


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
    run_parts(__doc__, tiled, generated, ahead, photographed, video_speed, graded, scaling)
