import pytest
from conftest import snapshot

import blemish
from blemish import BlemishError
from blemish.models import compact


def test_an_export_that_disagrees_with_the_network_is_refused(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(compact.ContrastStem, "folded", compact.ConvNorm.folded)
    with pytest.raises(BlemishError, match="differ from the trained network"):
        blemish.export(classifier, tmp_path / "a.onnx")
    assert not snapshot(tmp_path)
