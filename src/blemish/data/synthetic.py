"""Generated data sets of brushed metal with defects, for the demo and the tests.

The defects come from `synthetic_defects`. Here each kind keeps to one contrast and a narrow range of sizes, so that a
network learns to tell them apart in seconds. Scores on these pictures say nothing about real parts.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from blemish.core.arrays import Pixels, Size
from blemish.data.dataset import Dataset, Sample, Shape
from blemish.data.formats import voc
from blemish.data.synthetic_defects import Defect, noise, paint

GOOD = "good"
"""The name of the class without defects."""

DEFECTS = {
    "crack": (0.3, 0.5, -0.85),
    "pit": (0.17, 0.25, -1.2),
    "scratch": (0.3, 0.5, 0.45),
    "stain": (0.35, 0.55, -0.35),
}
"""Each kind's least and greatest side, as shares of the image's short side, and its change of log brightness."""

_LEAST_SIDE = 10


def surface_with_defects(
    size: Size, defects: int | Sequence[str], rng: np.random.Generator
) -> tuple[Pixels, list[Shape]]:
    """Return a picture of brushed metal, (height, width, 3), and a labelled box for each defect on it.

    `defects` names their kinds, or says how many to choose at random. Fewer appear if there is no room. The same seed
    gives the same metal, whatever the defects.
    """
    texture = 0.05 * noise(size, (96, 96), rng) + 0.025 * noise(size, (40, 2), rng) + 0.02 * noise(size, (6, 6), rng)
    grey = rng.uniform(105, 165) * (1 + texture + 0.015 * noise(size, (1, 1), rng))
    metal = (grey[..., None] * rng.uniform(0.97, 1.03, 3)).clip(0, 255).astype(np.uint8)
    kinds = rng.choice(list(DEFECTS), defects).tolist() if isinstance(defects, int) else defects
    return paint(metal, [_defect(kind, min(size)) for kind in kinds], rng)


def _defect(kind: str, short_side: int) -> Defect:
    least, most, contrast = DEFECTS[kind]
    return Defect(kind, max(_LEAST_SIDE, least * short_side), max(_LEAST_SIDE, most * short_side), contrast)


def _save(pixels: Pixels, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=90)


def write_class_folders(folder: Path, per_class: int, size: Size = (96, 96), seed: int = 0) -> None:
    """Write a classification set: a folder of good parts, and one for each kind of defect."""
    rng = np.random.default_rng(seed)
    for name in (GOOD, *DEFECTS):
        for number in range(1, per_class + 1):
            _save(surface_with_defects(size, [name] * (name != GOOD), rng)[0], folder / name / f"{number}.jpg")


def write_voc(folder: Path, count: int, size: Size = (192, 192), seed: int = 0) -> None:
    """Write a detection set in Pascal VOC format. An image has up to three defects, and about one in five has none."""
    rng, samples = np.random.default_rng(seed), []
    for number in range(1, count + 1):
        pixels, shapes = surface_with_defects(size, int(rng.choice(4, p=(0.2, 0.3, 0.3, 0.2))), rng)
        name = f"images/{number}.jpg"
        _save(pixels, folder / name)
        samples.append(Sample(name, folder / name, size, "", shapes=tuple(shapes)))
    (folder / "annotations").mkdir(exist_ok=True)
    for name, text in voc.write(Dataset(folder, "detect", "voc", tuple(DEFECTS), tuple(samples))):
        (folder / name).write_text(text, "utf-8")
