from types import SimpleNamespace

import numpy as np

from blemish.core.card import OodStatistics
from blemish.inference.ood import compressed
from blemish.pretraining.outliers import with_outliers


def test_surfaces_that_the_gaussian_takes_in_become_unfamiliar_and_roads_do_not():
    rng, engine = np.random.default_rng(0), SimpleNamespace(run=lambda features: [features])

    def features(count, shift=0):
        """Once compressed, they are standard normal in 60 dimensions, but for a shift in one."""
        return 0.02 * np.sinh(rng.normal(size=(count, 60)) + shift * np.eye(60)[7])

    def unfamiliar(statistics, shift):
        return (np.square(compressed(features(1000, shift)) @ np.array(statistics.whitening).T).sum(1) > 1).mean()

    plain = OodStatistics(mean=[0.0] * 60, whitening=(np.eye(60) / 10).tolist(), brightness=(0, 255), least_sharpness=0)
    exposed = with_outliers(plain, engine, features(600), features(600, 5), features(600))
    assert unfamiliar(plain, 5) < 0.3 and unfamiliar(exposed, 5) > 0.85 and unfamiliar(exposed, 0) < 0.07
    assert not np.triu(exposed.whitening, 1).any()
