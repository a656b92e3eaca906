"""Untested: training and prediction on an NVIDIA GPU, against Ultralytics on the same one. Needs no OpenVINO."""

import sys
from pathlib import Path

from harness import fill, measure, run_parts, ultralytics
from speed import rate, row

import blemish
from blemish.core.card import Card

PEERS = ("yolo26n", "yolo11n")
BATCH, EPOCHS = 64, 4
PREDICTING = """
import sys, time, blemish
model = blemish.load("pavement", device="cuda")
list(model.predict_many(sys.argv[2]))
started = time.perf_counter()
print(sum(result.error is None for result in model.predict_many(sys.argv[1])) / (time.perf_counter() - started))
"""
TRAINING = f"""
import sys, blemish
settings = dict(size=int(sys.argv[3]), batch={BATCH}, epochs={EPOCHS}, frozen_stages=0, device="cuda", export=False)
history = blemish.train(sys.argv[1], sys.argv[2], resume=True, **settings).history
print((history[-1]["seconds"] - history[0]["seconds"]) / (len(history) - 1))
"""


def _road_card() -> Card:
    return blemish.load("pavement", device="cuda").card


def prediction(data: Path, work: Path) -> None:
    card, sources = _road_card(), sorted((data / "pavement").rglob("*.jpg"))
    warm, many = (fill(work / f"pavement-{count}", sources, count) for count in (128, 1280))
    peer = [len(card.classes), card.input_size[0], many, warm]
    theirs = max(rate(*ultralytics(), "predict_on_gpu", name, *peer, work=work) for name in PEERS)
    row("JPEG files to boxes, images a second", rate(sys.executable, "-c", PREDICTING, many, warm, work=work), theirs)


def training(data: Path, work: Path) -> None:
    """All layers, with augmentation, and validation after each epoch. The first epoch is left out."""
    card = _road_card()
    if not (folder := work / "yolo").exists():
        blemish.convert(data / "pavement", "yolo", folder, classes=card.source_classes)
    size = card.input_size[0]
    peer = [folder / "data.yaml", size, BATCH, EPOCHS, work / "gpu-peer"]
    theirs = min(rate(*ultralytics(), "train_on_gpu", name, *peer, work=work) for name in PEERS)
    ours = float(measure(sys.executable, "-c", TRAINING, folder, work / "gpu-run", size).last_line)
    row("Seconds for an epoch", ours, theirs, lower_wins=True)


if __name__ == "__main__":
    run_parts(__doc__, prediction, training)
