import numpy as np
import pytest
from matplotlib.path import Path

from blemish.core.polygons import rasterised, traced


@pytest.mark.parametrize("density", [0.05, 0.5, 0.95])
def test_any_mask_comes_back_from_its_polygon_pixel_for_pixel(density):
    rng = np.random.default_rng(0)
    for _ in range(12):
        width, height = rng.integers(1, 60, 2).tolist()
        mask = rng.random((height, width)) < density
        mask[0, 0] = True
        assert (rasterised(traced(mask), (0, 0, width, height)) == mask).all()


def test_a_polygon_holds_the_pixels_whose_centres_matplotlib_puts_inside_it():
    rng = np.random.default_rng(1)
    centres = np.stack(np.meshgrid(np.arange(5, 45), np.arange(-3, 27)), -1).reshape(-1, 2) + 0.5
    for _ in range(50):
        polygon = rng.uniform(-10, 55, (rng.integers(3, 12), 2))
        assert (rasterised(polygon, (5, -3, 45, 27)).ravel() == Path(polygon).contains_points(centres)).all()
