import numpy as np
import pytest

from blemish.calibration.scores import minimise
from blemish.tasks.classify import fit_temperature
from blemish.tasks.detect import fit_platt, platt_scaled, raw_score_for


def test_calibration_undoes_overconfidence():
    rng = np.random.default_rng(0)
    true = rng.dirichlet(np.ones(3), 4000)
    labels, boastful = (rng.random((4000, 1)) > true.cumsum(1)).sum(1), true**2 / (true**2).sum(1, keepdims=True)
    assert fit_temperature(boastful, labels, minimise)[0] == pytest.approx(0.5, abs=0.04)
    scores = rng.random(8000)
    assert fit_platt(scores, rng.random(8000) < platt_scaled(scores, (1.5, 1.0)), minimise) == pytest.approx(
        (1.5, 1.0), abs=0.12
    )
    assert platt_scaled(np.array(raw_score_for(0.3, (1.5, 1.0))), (1.5, 1.0)) == pytest.approx(0.2995, abs=0.0005)
