import math

import cv2
import numpy as np
import pytest

from blemish.core.measurement import measure, separate
from blemish.data.synthetic_scratches import coverage


def measured(*drawings):
    mask = np.zeros((400, 400), np.uint8)
    for draw, *arguments in drawings:
        draw(mask, *arguments)
    return [measure(region.pixels) for region in separate(mask > 0)]


def bar(x0, y0, x1, y1):
    return cv2.rectangle, (x0, y0), (x1 - 1, y1 - 1), 1, cv2.FILLED


@pytest.mark.parametrize("widths", [(4, 12), (2, 2)])
def test_curved_scratches_measure_as_they_were_drawn(widths):
    rng = np.random.default_rng(0)
    for _ in range(15):
        length, width = rng.uniform(40, 200), rng.uniform(*widths)
        (region,) = separate(coverage((220, 220), length, width, rng) >= 0.5)
        found = measure(region.pixels)
        assert found.length == found.total_length == pytest.approx(length, rel=0.04)
        assert found.width == pytest.approx(width, abs=1.1)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 9, 30])
def test_a_bar_has_its_exact_width_and_area_even_at_the_edge(width):
    (found,) = measured(bar(0, 0, 300, width))
    assert (found.width, found.area) == (width, 300 * width) and found.length == pytest.approx(300, rel=0.01)


def test_branches_add_to_the_total_length_and_a_crossing_not_to_the_width():
    (found,) = measured(bar(50, 196, 350, 204), bar(196, 150, 204, 250))
    assert found.length == pytest.approx(300, rel=0.02) and found.total_length == pytest.approx(392, rel=0.02)
    assert found.width == pytest.approx(8, abs=1)


def test_a_pit_where_cracks_meet_keeps_its_width():
    rays = [(cv2.line, (200, 200), tip, 1, 2) for tip in ((100, 200), (300, 100), (280, 300))]
    (found,) = measured((cv2.circle, (200, 200), 20, 1, cv2.FILLED), *rays)
    assert found.width == pytest.approx(40, abs=2)


@pytest.mark.parametrize("thickness", [2, 40])
def test_a_ring_is_as_long_as_its_circumference(thickness):
    (found,) = measured((cv2.circle, (200, 200), 120, 1, thickness))
    assert 0.97 < found.length / (2 * math.pi * 120) < 1.12


def test_small_gaps_are_bridged_and_large_ones_are_not():
    (dashed,) = measured(*(bar(x, 50, x + 20, 52) for x in range(0, 200, 26)))
    assert dashed.length == pytest.approx(202, abs=2) and dashed.area == 8 * 40
    assert len(measured(bar(0, 50, 20, 52), bar(27, 50, 50, 52))) == 2


def test_any_mask_has_plausible_measurements():
    rng = np.random.default_rng(0)
    for _ in range(150):
        grain = cv2.GaussianBlur(rng.random(rng.integers(1, 70, 2)), (0, 0), rng.uniform(0.3, 5))
        mask = grain >= np.quantile(grain, rng.random())
        regions = list(separate(mask))
        assert sum(region.pixels.sum() for region in regions) == mask.sum()
        for region in regions:
            found = measure(region.pixels)
            assert 1 <= found.width <= found.length <= found.total_length and found.length >= max(region.pixels.shape)
