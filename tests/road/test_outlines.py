import numpy as np
import pytest
from conftest import csv_rows, put
from dark_spots import plate, write_model
from PIL import Image

import blemish
from blemish.data.synthetic_scratches import coverage

WIDTH, LENGTH = 128, 512


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    """Frames that overlap by half, of a winding crack 300 by 3 pixels and a straight one 80 by 12."""
    folder, road = tmp_path_factory.mktemp("drive"), plate(0, (WIDTH, LENGTH), [(20, 420, 100, 432)])
    road[:380][coverage((WIDTH, 380), 300, 3, np.random.default_rng(1)) >= 0.5] = 40
    for number, top in enumerate(range(0, LENGTH - 64, 64)):
        put(folder / "frames" / f"{number}.png", road[top : top + WIDTH])
    return write_model(folder / "dark.onnx", "segment"), folder / "frames"


def surveyed(drive, out, scale, **settings):
    given = {"spacing": 0.064 * scale, "direction": "down", "classes": "stain=repair"} | settings
    return blemish.survey(*drive, out, mm_per_pixel=scale, **given)


def test_a_segmenter_gives_true_lengths_and_grades_by_width(drive, tmp_path):
    thin, wide = surveyed(drive, tmp_path, 0.5).distresses
    assert (thin.length_m, wide.length_m) == pytest.approx((0.15, 0.04), rel=0.04)
    assert (thin.severity, thin.weight, wide.severity, wide.weight) == ("light", 0.6, "heavy", 1)
    assert [(row["severity"], row["width_mm"]) for row in csv_rows(tmp_path / "distress.csv")][1] == ("heavy", "6.0")


def test_coarse_pixels_grade_nothing(drive, tmp_path):
    survey = surveyed(drive, tmp_path, 8)
    assert {(found.severity, found.weight) for found in survey.distresses} == {(None, 1)}
    assert any("no severity" in note for note in survey.notes)


def test_only_the_lane_is_measured(drive, tmp_path):
    Image.fromarray(np.tile(np.arange(WIDTH) < 60, (WIDTH, 1))).save(tmp_path / "lane.png")
    survey = surveyed(drive, tmp_path / "out", 1, mask=tmp_path / "lane.png")
    assert survey.distresses[-1].length_m == pytest.approx(0.04, rel=0.06)
