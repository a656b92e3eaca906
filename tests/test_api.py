import pytest
from conftest import python


def test_using_a_model_needs_no_training_library(detector, box_data, tmp_path):
    code = """
import sys
sys.modules.update(dict.fromkeys(["torch", "onnx", "onnxruntime", "safetensors", "scipy", "timm"]))
import blemish
run, data, out = sys.argv[1:]
rows = list(blemish.load(run).predict_many(data))
print(len(rows), blemish.evaluate(run, data, out=out).split, blemish.audit(data).leaks)
try:
    blemish.train(data, out)
except blemish.BlemishError as error:
    print(error)
"""
    first, second = python(code, detector.folder, box_data, tmp_path).splitlines()
    assert first == "240 test []" and 'pip install ".[train]"' in second


@pytest.mark.slow
def test_nothing_reports_home(small, tmp_path):
    code = """
import os, sys
attempts = []
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        attempts.append(event)
        raise OSError
sys.addaudithook(refuse)
import blemish
list(blemish.train(sys.argv[1], sys.argv[2], epochs=1).model.predict_many(sys.argv[1]))
from openvino_telemetry import Telemetry
print(attempts, Telemetry.opted_out_by_env(), os.environ["ORT_DISABLE_TELEMETRY"])
"""
    bare = {"HOME": str(tmp_path), "OMP_NUM_THREADS": "1"}
    assert python(code, small["classify"], tmp_path / "run", env=bare) == "[] True 1\n"
    assert not (tmp_path / "intel").exists()
