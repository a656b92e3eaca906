import numpy as np
import pytest

from blemish.deploy.quantisation import snapped


def test_snapped_weights_lie_on_the_grid_and_keep_each_windows_sum():
    kernel = np.random.default_rng(0).normal(size=(8, 16, 3, 3)).astype(np.float32)
    step = np.abs(kernel).max((1, 2, 3), keepdims=True) / 64
    levels = snapped(kernel) / step
    assert levels == pytest.approx(levels.round(), abs=1e-3)
    assert np.abs(levels - kernel / step).max() < 1
    assert np.abs((levels - kernel / step).sum((2, 3))).max() <= 0.501
