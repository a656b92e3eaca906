import pytest
from conftest import surface

import blemish


@pytest.mark.slow
def test_a_classifier_sees_only_its_region(small, tmp_path):
    model = blemish.train(
        small["classify"], tmp_path, epochs=1, rules={"region": [0, 0, 64, 40]}, precision="float"
    ).model
    pixels, changed = surface(1, (64, 64)), surface(1, (64, 64))
    changed[40:] = 0
    assert model.predict(changed) == model.predict(pixels) != model.predict(pixels[::-1])
    assert "region" in model.predict(pixels[:30]).error
