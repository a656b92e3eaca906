import io
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import cv2
import numpy as np
import pytest
from conftest import put, surface
from PIL import ExifTags, Image

import blemish
from blemish.data.capture_times import capture_time

NOON = datetime(2026, 3, 4, 12, 30, 15, tzinfo=UTC)
PLACES = [(-7, -4), (6, -8.6), (1.1, -1.9), (1.3, -8.2), (1.4, 7.1), (0, -8.1)]


def disc(x=0.0, y=0.0):
    """A smooth part with nothing of its own to be known by."""
    rows, columns = np.mgrid[:160, :160]
    radius = np.hypot(columns - 80 - x, rows - 80 - y)
    return 30 + (170 - radius * 0.75) * np.clip((60 - radius) / 2, 0, 1)


def grain(rng):
    values = cv2.GaussianBlur(rng.normal(size=(160, 160)), (0, 0), 1)
    return values / values.std()


def shot(scene, rng, noise=3, flicker=0.0, shake=0.0, turn=0.0):
    matrix = cv2.getRotationMatrix2D((80, 80), rng.uniform(-turn, turn), 1)
    matrix[:, 2] += rng.uniform(-shake, shake, 2)
    moved = cv2.warpAffine(scene.astype(np.float32), matrix, scene.shape[::-1], borderMode=cv2.BORDER_REFLECT)
    lit = moved * rng.uniform(1 - flicker, 1 + flicker)
    return (lit + rng.normal(0, noise, scene.shape)).clip(0, 255).astype(np.uint8)


def exif(time):
    tags = Image.Exif()
    tags.get_ifd(ExifTags.IFD.Exif).update(
        {
            ExifTags.Base.DateTimeOriginal: f"{time:%Y:%m:%d %H:%M:%S}",
            ExifTags.Base.SubsecTimeOriginal: f"{time:%f}"[:2],
        }
    )
    return tags.tobytes()


def found_and_filmed(folder, parts, suffix="png", shuffled=True, seconds=None):
    """Saves each part's shots, and returns the sets that the audit finds beside the true ones."""
    shots = [(number, pixels) for number, part in enumerate(parts) for pixels in part]
    order = np.random.default_rng(0).permutation(len(shots)) if shuffled else range(len(shots))
    filmed = defaultdict(set)
    for index, ((part, pixels), number) in enumerate(zip(shots, order, strict=True)):
        options = {} if seconds is None else {"exif": exif(NOON + timedelta(seconds=seconds[index]))}
        put(folder / "a" / f"{number}.{suffix}", pixels, quality=85, **options)
        filmed[part].add(f"a/{number}.{suffix}")
    found = set(map(frozenset, blemish.audit(folder).duplicates))
    return found, {frozenset(names) for names in filmed.values() if len(names) > 1}


@pytest.mark.slow
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("suffix", "noise", "flicker"), [("png", 3, 0), ("png", 14, 0), ("jpg", 1, 0.05), ("jpg", 8, 0.1)]
)
def test_each_burst_of_a_smooth_part_is_one_set(tmp_path, suffix, noise, flicker, shuffled):
    rng = np.random.default_rng(0)
    lengths = (2, 3, 8, 20, 5, 20)
    parts = [[shot(disc(*at), rng, noise, flicker) for _ in range(n)] for at, n in zip(PLACES, lengths, strict=True)]
    found, filmed = found_and_filmed(tmp_path, parts, suffix, shuffled)
    assert found == filmed


@pytest.mark.slow
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_smooth_part_may_shake(tmp_path, shuffled):
    rng = np.random.default_rng(0)
    parts = [[shot(disc(x, y), rng, shake=1.5) for _ in range(12)] for x in (-8, 0, 8) for y in (-4, 4)]
    found, filmed = found_and_filmed(tmp_path, parts, shuffled=shuffled)
    assert found == filmed


@pytest.mark.slow
def test_long_shaking_bursts_are_found_among_single_images(tmp_path):
    rng = np.random.default_rng(0)
    scenes = [surface(seed, (128, 96))[..., 0] for seed in range(24)]
    lengths = (200, 40, 2, 2, *[1] * 20)
    parts = [[shot(scene, rng, 4, 0.05, 2) for _ in range(n)] for scene, n in zip(scenes, lengths, strict=True)]
    found, filmed = found_and_filmed(tmp_path, parts, "jpg")
    assert found == filmed


def with_spot(number):
    return cv2.circle(disc(), (47 + 12 * (number % 6), 55 + 12 * (number // 6)), 2, 110, -1)


@pytest.mark.slow
@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize(
    "part",
    [
        lambda number, rng: disc() + 4 * grain(rng),
        lambda number, rng: with_spot(number),
        lambda number, rng: disc(*rng.uniform(-9, 9, 2)),
    ],
    ids=["own grain", "own defect", "own place"],
)
def test_parts_that_look_alike_stay_apart(tmp_path, part, frames):
    rng = np.random.default_rng(0)
    parts = [[shot(scene, rng) for _ in range(frames)] for scene in [part(number, rng) for number in range(30)]]
    found, filmed = found_and_filmed(tmp_path, parts, shuffled=False)
    assert found == filmed


def test_the_same_shape_at_the_same_angle_is_no_copy(tmp_path):
    rng, parts = np.random.default_rng(0), []
    for number in range(60):
        box = cv2.boxPoints((80 + rng.uniform(-3, 3, 2), (110, 20), 7 * (number // 2))).astype(np.int32)
        parts.append(
            [shot(cv2.fillPoly(np.full((160, 160), 200, np.uint8), [box], 60, cv2.LINE_AA) + 4 * grain(rng), rng)]
        )
    assert found_and_filmed(tmp_path, parts)[0] == set()


def test_blank_sheets_under_one_lamp_are_not_a_burst(tmp_path):
    rng, lighting = np.random.default_rng(0), np.tile(np.linspace(100, 140, 160), (160, 1))
    assert found_and_filmed(tmp_path, [[shot(lighting, rng)] for _ in range(20)])[0] == set()


def handled_parts(rng):
    """Each part turns and glints between its shots, which is more than noise explains."""
    scenes = [cv2.circle(disc(x, y), (80, 50), 9, 60, -1) for x in (-12, 0, 12) for y in (-8, 8)]
    return [[shot(scene + 5 * grain(rng), rng, turn=3) for _ in range(5)] for scene in scenes]


def test_similar_shots_between_pauses_are_one_part(tmp_path):
    parts = handled_parts(np.random.default_rng(0))
    seconds = [8 * part + 0.2 * frame for part in range(6) for frame in range(5)]
    found, filmed = found_and_filmed(tmp_path / "timed", parts, "jpg", seconds=seconds)
    assert found == filmed
    assert not found_and_filmed(tmp_path / "untimed", parts, "jpg")[0] & filmed


@pytest.mark.slow
@pytest.mark.parametrize("pause", [0, 60])
def test_a_fast_line_does_not_chain_its_parts(tmp_path, pause):
    rng = np.random.default_rng(0)
    parts = [[shot(disc(*rng.uniform(-2, 2, 2)) + 4 * grain(rng), rng)] for _ in range(60)]
    seconds = [0.1 * number + pause * (number // 10) for number in range(60)]
    assert found_and_filmed(tmp_path, parts, "jpg", seconds=seconds)[0] == set()


def encoded(kind="JPEG", **options):
    Image.new("L", (8, 8)).save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "after_noon"),
    [
        ("IMG_20260304_123015.jpg", 0),
        ("good/cam2_2026-03-04T12-30-16.25.jpg", 1.25),
        ("20260304123015125.jpg", 0.125),
        ("2026_03_04_12_30_15_500000_ok.jpg", 0.5),
        ("2026-03-04/12-30-17.jpg", None),
        (f"frame_{NOON.timestamp() * 1000 + 750:.0f}.jpg", 0.75),
        (f"{NOON.timestamp():.0f}.5.jpg", 0.5),
        ("04-03-2026_12-30-15.jpg", None),
        ("20261304_123015.jpg", None),
        ("20260304_0001.jpg", None),
        ("1000.jpg", None),
    ],
)
def test_a_name_gives_a_time_only_where_it_is_unambiguous(name, after_noon):
    assert capture_time(encoded(), name) == (None if after_noon is None else NOON.timestamp() + after_noon)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_gives_the_time_to_a_fraction_of_a_second(kind):
    content = encoded(kind, exif=exif(NOON + timedelta(seconds=0.25)))
    assert capture_time(content, "20200101_000000.jpg") == NOON.timestamp() + 0.25
    assert capture_time(encoded(kind, exif=b"Exif\0\0broken"), "1.jpg") is None


def kerb(seed):
    """A scene whose detail is all in a wavy edge that crosses the frame."""
    course = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(2, 200)), (41, 1), 4)
    rows, columns = np.mgrid[:160, :160]
    across = columns + 60 * course[0, rows + 20] > 50, rows + 60 * course[1, columns + 20] > 110
    return cv2.GaussianBlur(70.0 + 60 * across[0] + 70 * across[1], (0, 0), 1)


def test_edges_that_leave_the_frame_identify_a_place(tmp_path):
    rng = np.random.default_rng(0)
    parts = [[shot(kerb(seed), rng)] for seed in range(30)]
    for seed in range(5):
        passing_car = cv2.rectangle(kerb(seed), (130, 0), (150, 10), 250, -1)
        parts[seed].append(shot(passing_car, rng, shake=1))
    found, filmed = found_and_filmed(tmp_path, parts)
    assert found == filmed
