"""The segmenter against a U-Net with a pretrained ResNet18, and its measurements against generated scratches.

`deepcrack` is that set's own folder. `tile-cracks` and any other set hold images with masks of one class.
"""

import json
import random
from pathlib import Path

import numpy as np
from harness import fill, measure, row, run_parts, speed_row, trained, unet
from PIL import Image

import blemish
from blemish.data.class_maps import class_map
from blemish.data.loading import load_dataset
from blemish.data.synthetic_scratches import scratched, write_scratches

SETS = ("deepcrack", "tile-cracks")
MINUTES = 5
SIZE, LENGTHS, WIDTHS = (320, 320), (40, 260), (4, 12)


def own_run(data: Path, work: Path, name: str, minutes: float = MINUTES) -> blemish.Run:
    return blemish.Run(trained(data / name, work / f"masks-{name}-{minutes}", "--minutes", minutes))


def fitted_peer(data: Path, work: Path, name: str) -> Path:
    """The peer gets the split of our run, and the masks as Blemish read them."""
    out = work / f"unet-{name}"
    if not (out / "model.xml").exists():
        out.mkdir(exist_ok=True)
        dataset, files = own_run(data, work, name).with_recorded_split(load_dataset(data / name)), {}
        for number, sample in enumerate(dataset.samples):
            Image.fromarray(class_map(sample, dataset.classes)).save(mask := out / f"{number}.png")
            files.setdefault(sample.split, []).append((str(sample.path), str(mask)))
        (out / "files.json").write_text(json.dumps(files), "utf-8")
        print(" ", measure(*unet(), "fit", out, MINUTES).last_line)
    return out


def accuracy(data: Path, work: Path, sets: list[str]) -> None:
    """Test pixel F1 after equal minutes."""
    row("set", "Blemish", "U-Net")
    for name in sets:
        if not (scores := fitted_peer(data, work, name) / "scores.json").exists():
            measure(*unet(), "score", scores.parent)
        row(name, own_run(data, work, name).metrics["pixel_f1"], json.loads(scores.read_bytes())["pixel_f1"])


def speed(data: Path, work: Path, sets: list[str]) -> None:
    """Test files a second, on all cores and without start-up: the median of rounds in which both run."""
    row("set", "Blemish", "U-Net", "decoding alone", "lead")
    for name in sets:
        peer = fitted_peer(data, work, name)
        paths = [Path(image) for image, _ in json.loads((peer / "files.json").read_bytes())["test"]]
        files = fill(work / f"files-{name}", random.Random(0).sample(paths, min(64, len(paths))), 64)
        speed_row(name, own_run(data, work, name).folder, [*unet(), "speed", peer], files)


def default(data: Path, work: Path, sets: list[str]) -> None:
    """The default ten minutes on `deepcrack`."""
    names = ("pixel_f1", "miou", "length_error", "width_error")
    row(*names)
    row(*map(own_run(data, work, "deepcrack", 10).metrics.get, names))


def scratches(data: Path, work: Path, sets: list[str]) -> None:
    """Train on generated scratches, and measure 200 new ones. One that is missed counts as wrong."""
    if not (work / "scratches").exists():
        write_scratches(work / "scratches", 160, SIZE, LENGTHS, WIDTHS)
    model, rng = own_run(work, work, "scratches", 2).model, np.random.default_rng(1)
    row("widths", "within 8% and 1.5 pixels", "median length error", "median width error")
    for widths in (WIDTHS, (2, 2)):
        made = [scratched(SIZE, rng.uniform(*LENGTHS), rng.uniform(*widths), rng) for _ in range(200)]
        errors = np.full((len(made), 2), np.inf)
        for error, truth, result in zip(errors, made, model.predict_many([each.pixels for each in made]), strict=True):
            if found := max(result.detections, key=lambda detection: detection.area_px, default=None):
                error[:] = found.length_px / truth.length - 1, found.width_px - truth.width
        row(widths, float((abs(errors) <= (0.08, 1.5)).all(1).mean()), *np.median(errors, 0).tolist())


if __name__ == "__main__":
    run_parts(__doc__, accuracy, speed, default, scratches, sets=SETS)
