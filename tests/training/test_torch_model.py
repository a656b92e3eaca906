import pytest
from conftest import surface

import blemish
from blemish.training.torch_model import load_in_pytorch


def test_weights_in_pytorch_predict_what_their_float_file_does(detector, tmp_path):
    images = [surface(seed, (128, 96), 2) for seed in range(12)]
    exported = blemish.load(blemish.export(detector, tmp_path / "m.onnx", precision="float"))
    for pixels, by_torch in zip(
        images, load_in_pytorch(detector, "cpu").predict_many(images, min_score=0.001), strict=True
    ):
        by_file = exported.predict(pixels, min_score=0.001)
        assert by_torch.detections[0].box == pytest.approx(by_file.detections[0].box, abs=0.05)
