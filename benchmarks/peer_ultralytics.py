"""Ultralytics' side of `speed.py`. Runs in the peers' environment."""

import shutil
import sys
import time
from pathlib import Path

import torch
import yaml
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel


def export(data: str, size: str, name: str, file_format: str, bits: str, batch: str, nms: str) -> None:
    """Random weights cost the same to run as trained ones, and find no boxes, which spares the peer some work."""
    model = YOLO("yolo26n.yaml")
    network = DetectionModel("yolo26n.yaml", nc=len(yaml.safe_load(Path(data).read_bytes())["names"]), verbose=False)
    network.args, network.task = model.model.args, "detect"
    with torch.no_grad():  # settles the batch norms, so that the quantiser meets activations of a real size
        for _ in range(60):
            network(torch.rand(2, 3, 128, 128))
    model.model = network
    settings = {"quantize": 8, "data": data, "fraction": 0.2} if bits == "8" else {}
    settings |= {"default": {}, "none": {"nms": False}}[nms]
    shutil.move(model.export(format=file_format, imgsz=int(size), batch=int(batch), **settings), name)


def predict(model_path: str, size: str, batch: str, images: str, warm_up: str = "") -> None:
    model = YOLO(model_path, task="detect")

    def run(source: str) -> int:
        results = model.predict(source, imgsz=int(size), batch=int(batch), stream=True, verbose=False, device="cpu")
        return sum(result.boxes is not None for result in results)

    if warm_up:
        run(warm_up)
    started = time.perf_counter()
    print(run(images) / (time.perf_counter() - started))


if __name__ == "__main__":
    {"export": export, "predict": predict}[sys.argv[1]](*sys.argv[2:])
