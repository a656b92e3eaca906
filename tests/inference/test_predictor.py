from itertools import count, islice

import numpy as np
import pytest
from conftest import put, surface

from blemish.core.threads import usable_cores


def test_an_endless_input_is_read_only_a_little_ahead(classifier):
    taken, frame = count(), np.zeros((64, 64, 3), np.uint8)

    def camera():
        while True:
            frame[:] = surface(next(taken), (64, 64))
            yield frame

    results = list(islice(classifier.model.predict_many(camera()), 40))
    assert next(taken) <= 41 + 8 * (usable_cores() + 1)
    expected = [classifier.model.predict(surface(seed, (64, 64))).score for seed in range(40)]
    assert [result.score for result in results] == pytest.approx(expected, abs=1e-3)


def test_runs_of_files_give_what_each_file_gives_alone(detector, tmp_path, monkeypatch):
    monkeypatch.setattr("blemish.inference.predictor._STAGE_BYTES", 100_000)
    sizes = [(128, 96), (64, 64), (1024, 768)]
    files = [put(tmp_path / f"{n}.png", surface(n, sizes[n % 11 % 3], 2) if n % 7 else b"junk") for n in range(40)]
    assert list(detector.model.predict_many(files)) == [detector.model.inspect(file, str(file)) for file in files]
