"""The peer's side of the mask benchmark: a U-Net with a pretrained ResNet18, run through OpenVINO.

Runs in the peers' environment. It learns from the images and the split that `masks.py` lists for it.
"""

import json
import math
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

STARTED = time.monotonic()
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", HF_HUB_DISABLE_TELEMETRY="1")

import cv2  # noqa: E402
import numpy as np  # noqa: E402
import openvino as ov  # noqa: E402

CROP, BATCH, RATE = 192, 8, 1e-3
CORES = len(os.sched_getaffinity(0))
THRESHOLDS = np.arange(0.2, 0.85, 0.1)


def read(path: str) -> np.ndarray:
    return cv2.imread(path, cv2.IMREAD_COLOR_RGB)


def crop(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a turned, flipped and relit square, which shows a defect more often than not."""
    image, mask = (
        np.pad(a, [(0, max(0, CROP - s)) for s in mask.shape] + [(0, 0)] * (a.ndim - 2), "symmetric")
        for a in (image, mask)
    )
    centre = rng.random(2) * mask.shape
    if rng.random() < 0.6 and (marked := cv2.findNonZero(mask)) is not None:
        centre = rng.choice(marked.reshape(-1, 2))[::-1] + rng.uniform(-0.4, 0.4, 2) * CROP
    y, x = np.clip(centre - CROP / 2, 0, np.subtract(mask.shape, CROP)).astype(int)
    turns, step = rng.integers(4), rng.choice((1, -1))
    image, mask = (np.rot90(a[y : y + CROP, x : x + CROP], turns)[::step] for a in (image, mask))
    contrast, brightness = rng.uniform(0.7, 1.3, 2)
    return (((image - image.mean()) * contrast + image.mean()) * brightness).clip(0, 255).astype(np.uint8), mask


def fit(out: Path, minutes: float) -> None:
    """Train for the whole time, with BCE and Dice under a one-cycle schedule. Export and tuning are on top."""
    import segmentation_models_pytorch as smp
    import torch

    class OnPixels(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.unet = smp.Unet("tu-resnet18.a1_in1k")

        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            mean, deviation = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
            return self.unet(((pixels.float() / 255 - mean) / deviation).permute(0, 3, 1, 2))

    torch.manual_seed(0)
    torch.set_num_threads(CORES)
    files, rng = json.loads((out / "files.json").read_bytes()), np.random.default_rng(0)
    pairs = [(read(image), cv2.imread(mask, cv2.IMREAD_GRAYSCALE)) for image, mask in files["train"]]
    network, dice = OnPixels().to(memory_format=torch.channels_last), smp.losses.DiceLoss("binary")
    optimiser, began, steps = torch.optim.AdamW(network.parameters(), RATE, fused=True), time.monotonic(), 0
    while (done := (time.monotonic() - began) / (STARTED + 60 * minutes - began)) < 1:
        optimiser.param_groups[0]["lr"] = RATE * min(0.05 + 10 * done, (1 + math.cos(math.pi * done)) / 2)
        crops = [crop(*pairs[index], rng) for index in rng.integers(len(pairs), size=BATCH)]
        images, masks = (torch.from_numpy(np.stack(each)) for each in zip(*crops, strict=True))
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            logits = network(images)
        logits, truth = logits.float(), (masks[:, None] > 0).float()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, truth) + dice(logits, truth)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        steps += 1
    print(f"{steps} steps")
    ov.save_model(ov.convert_model(network.eval(), example_input=images[:1], input=[1, -1, -1, 3]), out / "model.xml")


class Segmenter:
    """The exported network, compiled once for each size of image, with a stream for each core."""

    def __init__(self, out: Path) -> None:
        self.path, self.by_size = out / "model.xml", {}

    def logits(self, path: str) -> np.ndarray:
        image = read(path)
        height, width = image.shape[:2]
        padded = cv2.copyMakeBorder(image, 0, -height % 32, 0, -width % 32, cv2.BORDER_REFLECT)[None]
        if padded.shape not in self.by_size:
            model = ov.Core().read_model(self.path)
            model.reshape(padded.shape)
            self.by_size[padded.shape] = ov.compile_model(model, "CPU", {"NUM_STREAMS": CORES})
        return self.by_size[padded.shape].create_infer_request().infer(padded)[0][0, 0, :height, :width]


def score(out: Path) -> None:
    """Write the test pixel F1, at the threshold that is best on the validation images."""
    files, segmenter = json.loads((out / "files.json").read_bytes()), Segmenter(out)

    def counts(pair: list[str]) -> np.ndarray:
        truth = cv2.imread(pair[1], cv2.IMREAD_GRAYSCALE) > 0
        found = segmenter.logits(pair[0]) >= np.log(THRESHOLDS / (1 - THRESHOLDS))[:, None, None]
        return np.array((2 * (found & truth).sum((1, 2)), found.sum((1, 2)) + truth.sum()))

    with ThreadPoolExecutor(CORES) as pool:
        validation, test = (np.divide(*sum(pool.map(counts, files[split]))) for split in ("val", "test"))
    (out / "scores.json").write_text(json.dumps({"pixel_f1": test[validation.argmax()]}), "utf-8")


def speed(out: Path, folder: Path, seconds: float) -> None:
    """Print how many files a second become masks. Nothing is outlined or measured."""
    segmenter, paths = Segmenter(out), sorted(map(str, folder.iterdir()))

    def rate(count: float) -> float:
        started = time.perf_counter()
        done = len(list(pool.map(lambda path: segmenter.logits(path) > 0, islice(cycle(paths), max(8, round(count))))))
        return done / (time.perf_counter() - started)

    for path in {read(path).shape: path for path in paths}.values():
        segmenter.logits(path)
    with ThreadPoolExecutor(CORES) as pool:
        print(rate(seconds * rate(8)))


if __name__ == "__main__":
    action, place, *rest = sys.argv[1:]
    if action == "fit":
        fit(Path(place), float(rest[0]))
    elif action == "score":
        score(Path(place))
    else:
        speed(Path(place), Path(rest[0]), float(rest[1]))
