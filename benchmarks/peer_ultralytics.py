"""Ultralytics' side of the benchmarks. Runs in the peers' environment."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import torch
from ultralytics import YOLO
from ultralytics.data.augment import classify_transforms


def _untrained(network: str, classes: str, size: str) -> YOLO:
    """Random weights cost the same to run as trained ones, and find no boxes, which spares the peer some work."""
    model = YOLO(f"{network}.yaml")
    fresh = type(model.model)(f"{network}.yaml", nc=int(classes), verbose=False)
    fresh.args, fresh.task = model.model.args, model.task
    if model.task == "classify":
        fresh.transforms = classify_transforms(int(size))
    with torch.no_grad():  # settles the batch norms, so that the quantiser meets activations of a real size
        for _ in range(60):
            fresh(torch.rand(2, 3, 128, 128))
    model.model = fresh
    return model


def export(network: str, data: str, classes: str, size: str, name: str, bits: str, batch: str, nms: str) -> None:
    model = _untrained(network, classes, size)
    settings = {"quantize": 8, "data": data, "fraction": 0.2} if bits == "8" else {}
    settings |= {"default": {}, "none": {"nms": False}}[nms]
    shutil.move(model.export(format="openvino", imgsz=int(size), batch=int(batch), **settings), name)


def sliced(model_path: str, size: str, tile: str, overlap: str, images: str) -> None:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained("ultralytics", model_path=model_path, image_size=int(size), device="cpu")
    settings = {"slice_height": int(tile), "slice_width": int(tile), "perform_standard_pred": False, "verbose": 0}
    settings |= {"overlap_height_ratio": float(overlap), "overlap_width_ratio": float(overlap)}
    paths = sorted(map(str, Path(images).iterdir()))
    get_sliced_prediction(paths[0], model, **settings)
    started = time.perf_counter()
    for path in paths:
        get_sliced_prediction(path, model, **settings)
    print(len(paths) / (time.perf_counter() - started))


def predict(model_path: str, size: str, batch: str, images: str, warm_up: str = "") -> None:
    model = YOLO(model_path, task="classify" if "-cls" in model_path else "detect")

    def run(source: str) -> int:
        results = model.predict(source, imgsz=int(size), batch=int(batch), stream=True, verbose=False, device="cpu")
        return sum(1 for _ in results)

    if warm_up:
        run(warm_up)
    started = time.perf_counter()
    print(run(images) / (time.perf_counter() - started))


def predict_on_gpu(network: str, classes: str, size: str, images: str, warm_up: str) -> None:
    """The best rate in half precision, over several batch sizes."""
    model, rates = _untrained(network, classes, size), []

    def run(source: str, batch: int) -> float:
        started = time.perf_counter()
        results = model.predict(source, imgsz=int(size), batch=batch, stream=True, verbose=False, device=0, quantize=16)
        return sum(1 for _ in results) / (time.perf_counter() - started)

    for batch in (16, 64):
        run(warm_up, batch)
        rates.append(run(images, batch))
    print(max(rates))


def train_on_gpu(network: str, data: str, size: str, batch: str, epochs: str, out: str) -> None:
    """Seconds for an epoch with its validation, after the first. It stops there, before the weights are scored."""
    model, ends = YOLO(f"{network}.yaml"), []

    def on_epoch_end(_: object) -> None:
        ends.append(time.perf_counter())
        if len(ends) == int(epochs):
            print(f"\n{(ends[-1] - ends[0]) / (len(ends) - 1)}")
            sys.exit()

    model.add_callback("on_fit_epoch_end", on_epoch_end)
    model.train(
        data=data, imgsz=int(size), batch=int(batch), device=0, cache="ram", workers=len(os.sched_getaffinity(0)),
        save=False, plots=False, project=out, name="run", exist_ok=True,
    )  # fmt: skip


def train(network: str, data: str, size: str, minutes: str, out: str) -> None:
    """Writes the boxes that the best weights find in the test images. A small set wants a step after every batch."""
    model = YOLO(network)
    # Choosing a CPU sets the threads to one fewer than the machine has, so they are set again once that is done.
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(len(os.sched_getaffinity(0))))
    settings = {"batch": 8, "nbs": 8, "optimizer": "AdamW", "lr0": 0.00125, "flipud": 0.5, "warmup_bias_lr": 0.0}
    model.train(
        data=data, imgsz=int(size), time=float(minutes) / 60, device="cpu", cache="ram", amp=False, plots=False,
        project=out, name="run", exist_ok=True, **settings,
    )  # fmt: skip
    results = model.predict(Path(data).parent / "test/images", imgsz=int(size), conf=0.001, stream=True, verbose=False)
    found = {Path(result.path).name: result.boxes.data.tolist() for result in results}
    Path(out, "test.json").write_text(json.dumps(found), "utf-8")


if __name__ == "__main__":
    {job.__name__: job for job in (export, predict, predict_on_gpu, sliced, train, train_on_gpu)}[sys.argv[1]](
        *sys.argv[2:]
    )
