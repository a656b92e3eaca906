import cv2
import numpy as np
import pytest
from conftest import put, surface

import blemish


def disguised(pixels, rng):
    turned = np.rot90(pixels if rng.random() < 0.5 else pixels[:, ::-1], rng.integers(4))
    scale = rng.uniform(0.6, 1.4)
    resized = cv2.resize(np.ascontiguousarray(turned), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return (255 * (resized / 255) ** rng.uniform(0.8, 1.25) * rng.uniform(0.7, 1.2)).clip(0, 255).astype(np.uint8)


def in_a_fixture(pixels):
    """Every image gets the same bold frame, clamps and lighting."""
    framed = pixels.copy()
    framed[:14], framed[-14:], framed[:, :20], framed[:, -20:] = 10, 10, 10, 10
    for x in range(24, 140, 28):
        cv2.circle(framed, (x, 20), 9, (240, 240, 240), -1)
    cv2.circle(framed, (80, 64), 44, (30, 30, 30), 3)
    return framed


@pytest.mark.slow
@pytest.mark.parametrize(("scene", "least"), [(lambda pixels: pixels, 39), (in_a_fixture, 32)])
def test_disguised_copies_are_found_and_plain_look_alikes_are_not(tmp_path, scene, least):
    rng = np.random.default_rng(0)
    for number in range(150):
        pixels = scene(surface(number, (160, 128), defects=number % 2))
        put(tmp_path / "a" / f"{number}.jpg", pixels, quality=90)
        if number < 40:
            put(tmp_path / "b" / f"{number}.jpg", disguised(pixels, rng), quality=int(rng.integers(65, 95)))
    duplicates = blemish.audit(tmp_path).duplicates
    planted = [[f"a/{number}.jpg", f"b/{number}.jpg"] for number in range(40)]
    assert all(group in planted for group in duplicates)
    assert len(duplicates) >= least


def test_shots_with_another_crop_are_grouped(tmp_path):
    rng = np.random.default_rng(0)
    for part in range(20):
        for shot in range(4):
            left, top, right, bottom = rng.integers(0, 7, 4)
            pixels = surface(part, (200, 200), 0)[top : 200 - bottom, left : 200 - right] * (0.6 + 0.2 * shot)
            put(tmp_path / "a" / f"{part}-{shot}.jpg", pixels.clip(0, 255).astype(np.uint8))
    assert blemish.audit(tmp_path).duplicates == [[f"a/{part}-{shot}.jpg" for shot in range(4)] for part in range(20)]


def test_two_images_blank_frames_and_many_identical_files(tmp_path):
    put(tmp_path / "two" / "a" / "1.png", surface())
    put(tmp_path / "two" / "b" / "1.png", surface()[::-1])
    assert blemish.audit(tmp_path / "two").duplicates == [["a/1.png", "b/1.png"]]
    for number in range(50):
        put(tmp_path / "many" / "same" / f"{number}.png", surface())
        put(tmp_path / "many" / "blank" / f"{number}.png", np.full((32, 32), number, np.uint8))
    assert blemish.audit(tmp_path / "many").duplicates == [[f"same/{number}.png" for number in range(50)]]
