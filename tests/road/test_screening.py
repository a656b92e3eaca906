"""What a survey did not see never counts as sound road."""

import json
import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest
from conftest import csv_rows, put
from PIL import ExifTags, Image
from roads import exact_model, frames_of, plain, road, survey, write_frames, write_video

from blemish import BlemishError
from blemish.core.card import Rules
from blemish.core.jpeg import saved_again
from blemish.inference.model import Model
from blemish.road.footage import open_footage
from blemish.road.registration import shift_between, texture, thumbnail

PIXELS = road(256, 5000, seed=1)[0]
FRAMES = list(frames_of(PIXELS, 160, 112))  # at 10 mm a pixel, 1.6 m long and 1.12 m apart


def with_clock(frame, second):
    frame = frame.copy()
    frame[:14, :120] = 90
    return cv2.putText(frame, f"10:{second // 7:02}:{second * 37 % 60:02}", (2, 12), 0, 0.45, (255, 255, 255))


def chainages(path, values):
    return put(path, "frame,chainage\n" + "".join(f"f{n},{value:.2f}\n" for n, value in enumerate(values)))


def gps(metres):
    def exif(number):
        tags = Image.Exif()
        tags[ExifTags.IFD.GPSInfo] = {1: "N", 2: (40.0, 0.0, metres[number] * 3600 / 111_195), 3: "E", 4: (9.0, 0, 0)}
        return tags

    return exif


def area(found):
    return sum(section.surveyed_m2 for section in found.sections)


STALE = {
    "copies": lambda n: FRAMES[20],
    "encoded again": lambda n: saved_again(FRAMES[20], 40 + n),
    "clock": lambda n: with_clock(FRAMES[20], n),
    "buffer": lambda n: FRAMES[17 + n % 4],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "placed_by"),
    [
        *((kind, "spacing") for kind in STALE),
        ("copies", "nothing"),
        ("clock", "file"),
        ("buffer", "gps"),
        ("copies", "stuck gps"),
        ("buffer", "no scale"),
    ],
)
def test_a_camera_that_is_frozen_throughout_surveys_nothing(kind, placed_by, tmp_path):
    exif = {"gps": gps(np.arange(30) * 2), "stuck gps": gps([5] * 30)}.get(placed_by, lambda _: b"")
    settings = {
        "spacing": {"spacing": 0.5, "every": 3},
        "file": {"positions": chainages(tmp_path / "p.csv", np.arange(30) * 1.12)},
        "no scale": {"mm_per_pixel": None},
    }.get(placed_by, {})
    found = survey(write_frames(tmp_path / "f", map(STALE[kind], range(30)), exif), tmp_path / "out", **settings)
    assert found.surveyed_frames == 0 and "frozen" in " ".join(found.notes)
    assert {(section.pci, section.grade) for section in found.sections} == {(None, "not surveyed")}


@pytest.mark.slow
@pytest.mark.parametrize("kind", STALE)
@pytest.mark.parametrize("is_video", [False, True])
def test_a_freeze_in_the_middle_loses_its_own_stretch_only(kind, is_video, tmp_path):
    frames = [*FRAMES[:21], *map(STALE[kind], range(15)), *FRAMES[36:]]
    footage = write_video(tmp_path / "v.mp4", frames) if is_video else write_frames(tmp_path / "f", frames)
    found = survey(footage, tmp_path / "out", spacing=1.12, section=10)
    assert list(found.skipped) == [str(n) if is_video else f"f{n}.jpg" for n in range(21, 36)]
    # Of the third section, 4 m were seen.
    assert [section.pci is not None for section in found.sections] == [True, True, False, False, True]
    assert np.round(found.gaps, 2).tolist() == [[24, 40.32]]


@pytest.mark.slow
@pytest.mark.parametrize("placed_by", ["file", "gps", "nothing"])
def test_a_waiting_vehicle_loses_nothing_and_counts_nothing_twice(placed_by, tmp_path):
    def surveyed(name, order):
        rng, metres = np.random.default_rng(0), 1.12 * np.array(order)
        frames = [(FRAMES[n] + rng.integers(-2, 3, (160, 256, 1))).astype(np.uint8) for n in order]
        folder = write_frames(tmp_path / name, frames, gps(metres) if placed_by == "gps" else lambda _: b"")
        table = chainages(tmp_path / f"{name}.csv", metres) if placed_by == "file" else None
        return survey(folder, tmp_path / f"{name}-out", positions=table)

    driven, waited = surveyed("a", range(44)), surveyed("b", [*range(20), *[20] * 60, *range(21, 44)])
    assert len(waited.skipped) == (59 if placed_by == "nothing" else 0)
    assert len(waited.distresses) == len(driven.distresses)
    assert area(waited) == pytest.approx(area(driven), rel=0.005)
    assert waited.sections[0].pci == pytest.approx(driven.sections[0].pci, abs=0.1)


@pytest.mark.parametrize("fixed", ["nothing", "markings", "vehicle"])
def test_distinct_frames_of_featureless_road_stay_surveyed(fixed, tmp_path):
    frames = plain(40)
    if fixed == "markings":
        frames[:, :, 10:16] = frames[:, :, 110:116] = 240
    elif fixed == "vehicle":
        frames[:, :80] = FRAMES[0][:80, :128].clip(70)
    found = survey(write_frames(tmp_path / "f", frames), tmp_path / "out", spacing=1.28)
    assert (found.surveyed_frames, found.sections[0].pci) == (40, 100)


@pytest.mark.slow
def test_a_crawling_vehicle_is_not_frozen(tmp_path):
    found = survey(write_frames(tmp_path / "f", frames_of(PIXELS[:260], 160, 1)), tmp_path / "out", spacing=0.01)
    assert not found.skipped and found.sections[0].surveyed_m == pytest.approx(2.6, abs=0.05)


@pytest.mark.parametrize("step", [2, 3, 4])
def test_a_step_of_a_few_pixels_is_measured(step):
    a, b = (texture(thumbnail(PIXELS[top : top + 160], (256, 160)), (256, 160)) for top in (0, step))
    assert shift_between(a, b) == pytest.approx((0, step), abs=0.5)


def test_a_covered_lens_is_not_surveyed_even_when_unfamiliar_frames_are_accepted(tmp_path):
    frames = plain(6)
    frames[4:] -= 147
    found = survey(write_frames(tmp_path / "f", frames), tmp_path / "out", spacing=1.28, accept_unfamiliar=True)
    assert list(found.skipped) == ["f4.jpg", "f5.jpg"]


def test_an_area_that_the_model_cannot_judge_is_not_surveyed_unless_it_is_off_the_lane(tmp_path, monkeypatch):
    model, folder = exact_model(), write_frames(tmp_path / "f", plain(4))
    real = Model.find
    monkeypatch.setattr(
        Model, "find", lambda *a: replace(real(*a), ood_reason="blacked out", unseen=((0, 0, 32, 128),))
    )
    for columns, seen in ((slice(128), 96), (slice(32, 96), 64), (slice(16, 96), 64), (slice(48), 0)):
        mask = np.zeros((128, 128), np.uint8)
        mask[:, columns] = 255
        found = survey(folder, tmp_path / "out", model, spacing=2, mask=put(tmp_path / "m.png", mask), resume=True)
        assert area(found) == pytest.approx(4 * 1.28 * seen / 100, abs=0.001)
        assert (found.sections[0].pci is None, bool(found.notes)) == (seen == 0, columns.start != 32)


def test_road_outside_the_models_region_is_not_surveyed(tmp_path):
    model = exact_model(rules=Rules(region=(0, 0, 64, 128)))
    found = survey(write_frames(tmp_path / "f", plain(4)), tmp_path / "out", model, spacing=2)
    assert area(found) == pytest.approx(4 * 1.28 * 0.64, abs=0.001)


def test_a_file_of_several_pages_is_no_frame(tmp_path):
    folder, (first, second) = write_frames(tmp_path / "f", FRAMES[:3]), map(Image.fromarray, FRAMES[3:5])
    first.save(folder / "f3.tif", save_all=True, append_images=[second])
    assert "several pages" in survey(folder, tmp_path / "out").skipped["f3.tif"]


def views(count, is_slanted, seed=0):
    """A road with markings and wheel tracks, from above or through a camera that looks ahead."""
    rng = np.random.default_rng(seed)
    pixels = (
        road(400, 130 * count + 900, seed)[0] + cv2.GaussianBlur(rng.normal(0, 25, (1, 400, 1)), (0, 0), 3)[..., None]
    )
    pixels[:, 90:96] = pixels[:, 304:310] = 235
    pixels = pixels.clip(0, 255).astype(np.uint8)
    near = 125 if is_slanted else 0
    ground = np.float32([(0, 0), (400, 0), (400 - near, 400), (near, 400)])
    warp = cv2.getPerspectiveTransform(ground, np.float32([(0, 0), (128, 0), (128, 128), (0, 128)]))
    tops = range(130 * count, 0, -130)
    return [cv2.warpPerspective(cv2.blur(pixels[top : top + 400], (2, 2)), warp, (128, 128)) for top in tops]


@pytest.mark.slow
@pytest.mark.parametrize(("count", "turns"), [(20, 0), (50, 0), (20, 1), (20, 2)])
def test_frames_in_perspective_are_counted_and_not_graded(count, turns, tmp_path):
    ahead, above = (
        write_frames(tmp_path / str(is_slanted), [np.rot90(view, turns) for view in views(count, is_slanted)])
        for is_slanted in (True, False)
    )
    assert survey(above, tmp_path / "above", spacing=1.3).surveyed_frames == count
    found = survey(ahead, tmp_path / "out", spacing=1.3)
    assert found.distresses and "forward-facing" in " ".join(found.notes)
    assert {(row["pci"], row["grade"]) for row in csv_rows(tmp_path / "out/sections.csv")} == {("", "")}
    assert {distress.length_m for distress in found.distresses} == {None}
    forced = survey(ahead, tmp_path / "out", spacing=1.3, resume=True, accept_unfamiliar=True)
    assert forced.sections[0].pci is not None and "distorted" in " ".join(forced.notes)


@pytest.mark.slow
def test_a_stretch_in_perspective_is_left_out_of_a_survey_from_above(tmp_path):
    frames = [*views(40, False, 1), *views(25, True, 2), *views(40, False, 3)]
    skipped = survey(write_frames(tmp_path / "f", frames), tmp_path / "out", spacing=1.3).skipped.keys()
    assert {f"f{n}.jpg" for n in range(40, 65)} <= skipped <= {f"f{n}.jpg" for n in range(33, 72)}


@pytest.mark.slow
def test_converging_markings_that_a_slow_video_passes_are_no_perspective(tmp_path):
    pixels = PIXELS[:2400].copy()
    for x in range(0, 257, 32):
        cv2.line(pixels, (x, 1300), (64 + x // 2, 1140), (235, 235, 235), 4)
    assert not survey(write_frames(tmp_path / "f", frames_of(pixels, 160, 8)), tmp_path / "out", spacing=0.08).skipped


def lost_frames(path):
    return [isinstance(source, Exception) for _, source in open_footage(path, 1).frames(0)]


@pytest.mark.parametrize("suffix", ["mkv", "avi"])
def test_an_intact_video_with_fewer_frames_than_its_header_suggests_is_not_damaged(suffix, tmp_path):
    """A variable frame rate, or a sound track that outlasts the picture, gives such a header."""
    content = bytearray(write_video(tmp_path / f"v.{suffix}", FRAMES).read_bytes())
    if suffix == "mkv":
        struct.pack_into(">d", content, content.index(b"\x44\x89\x88") + 3, 4000)  # the duration, in milliseconds
    else:
        struct.pack_into("<I", content, content.index(b"strh") + 40, 100)  # the stream's length, in ticks
    video = put(tmp_path / f"longer.{suffix}", bytes(content))
    found = survey(video, tmp_path / "out", spacing=1.12)
    assert (open_footage(video, 1).total, found.frames, found.surveyed_frames) == (100, 44, 44)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["mkv", "avi", "ts", "mpg", "wmv"])
@pytest.mark.parametrize("damage", ["cut", "cut at a disk block", "zeros at the end", "junk at the end", "hole"])
def test_a_damaged_video_is_damaged(suffix, damage, tmp_path):
    whole = write_video(tmp_path / f"v.{suffix}", FRAMES)
    assert lost_frames(whole) == [False] * 44
    content = whole.read_bytes()
    third = len(content) // 3 // 4096 * 4096 if damage == "cut at a disk block" else len(content) // 3 | 1
    rest = {
        "cut": b"",
        "cut at a disk block": b"",
        "zeros at the end": bytes(len(content) - third),
        "junk at the end": np.random.default_rng(0).bytes(len(content) - third),
        "hole": bytes(third) + content[2 * third :],
    }
    lost = lost_frames(put(tmp_path / f"damaged.{suffix}", content[:third] + rest[damage]))
    assert any(lost) and not any(lost[:5])


@pytest.mark.parametrize(
    "padding", [bytes(100), bytes(2 * 2324) + b"\0\0\1\xb9", b"\0\0\1\xb9a camera's own trailer"], ids=len
)
def test_an_mpg_is_not_damaged_for_padding_or_data_after_its_end(padding, tmp_path):
    content = write_video(tmp_path / "v.mpg", FRAMES).read_bytes()
    assert lost_frames(put(tmp_path / "padded.mpg", content + padding)) == [False] * 44


def test_an_mp4_is_damaged_if_cut_but_not_for_data_after_its_end(tmp_path):
    content = write_video(tmp_path / "v.mp4", FRAMES).read_bytes()
    assert not any(lost_frames(put(tmp_path / "trailer.mp4", content + b"a camera's own trailer")))
    assert any(lost_frames(put(tmp_path / "cut.mp4", content + struct.pack(">I4s", 9000, b"mdat"))))


def test_resuming_inspects_changed_frames_again(tmp_path):
    folder = write_frames(tmp_path / "f", plain(8), lambda _: b"")
    put(folder / "f5.jpg", b"torn")
    assert survey(folder, tmp_path / "out", spacing=2).sections[0].pci == 100
    for number in (5, 2, 9):
        put(folder / f"f{number}.jpg", plain(10, (number, 10, 60, 110, 63))[number], quality=92)
        again = survey(folder, tmp_path / "out", spacing=2, resume=True)
        assert f"f{number}.jpg" in [found.frame for found in again.distresses]
    survey(folder, tmp_path / "fresh", spacing=2)
    assert (tmp_path / "out/frames.jsonl").read_bytes() == (tmp_path / "fresh/frames.jsonl").read_bytes()
    for gone in ("f9.jpg", "f3.jpg"):
        (folder / gone).unlink()
        with pytest.raises(BlemishError, match=f"{gone} is gone"):
            survey(folder, tmp_path / "out", resume=True)


def test_resuming_refuses_a_changed_video_or_model(tmp_path):
    video, model = write_video(tmp_path / "v.avi", FRAMES[:9]), exact_model()
    assert survey(video, tmp_path / "out").distresses == survey(video, tmp_path / "out", resume=True).distresses
    with pytest.raises(BlemishError, match="another model"):
        survey(video, tmp_path / "out", Model(model.card, model.engine, model.path, b"other"), resume=True)
    with pytest.raises(BlemishError, match="video has changed"):
        survey(write_video(video, FRAMES[9:18]), tmp_path / "out", resume=True)


def test_a_freeze_is_found_across_a_stop_and_in_a_survey_stored_without_checksums(tmp_path):
    folder, stored = write_frames(tmp_path / "f", [*FRAMES[:12], *FRAMES[8:12] * 2]), tmp_path / "out/frames.jsonl"
    first = survey(folder, tmp_path / "out", spacing=1.12)
    header = {"model": "", "tile": None, "bit_depth": None, "every": 1, "format_version": 1}
    old = [header, *({"name": f"f{n}.jpg", "size": [256, 160]} for n in range(20))]
    for content in (stored.read_text("utf-8").splitlines()[:13], map(json.dumps, old)):
        put(stored, "\n".join(content) + "\n")
        again = survey(folder, tmp_path / "out", spacing=1.12, resume=True)
        assert len(again.skipped) == 8 and again.distresses == first.distresses
