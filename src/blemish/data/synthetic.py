"""Generated pictures of brushed metal with defects, for the demo and the tests."""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from blemish.core.arrays import Pixels, Size
from blemish.data.dataset import Dataset, Sample, Shape
from blemish.data.formats import voc
from blemish.data.synthetic_defects import noise

GOOD = "good"

_Painter = Callable[[Pixels, np.random.Generator], float]
"""Marks where a defect is on a square mask, and returns how it changes the brightness there."""


def _scratch(mask: Pixels, rng: np.random.Generator) -> float:
    side, angle = len(mask), rng.uniform(0.3, np.pi - 0.3)
    reach = 0.45 * side * np.array((np.cos(angle), np.sin(angle)))
    ends = np.array((side / 2 - reach, side / 2 + reach), np.int32)
    cv2.polylines(mask, [ends], False, 255, int(rng.integers(1, 3)), cv2.LINE_AA)
    return rng.uniform(0.4, 0.7)


def _crack(mask: Pixels, rng: np.random.Generator) -> float:
    side = len(mask)
    headings = rng.uniform(0, np.pi) + rng.normal(0, 0.7, 12)
    path = np.column_stack((np.cos(headings), np.sin(headings))).cumsum(0)
    path = (path - (path.min(0) + path.max(0)) / 2) / np.ptp(path, axis=0).max()
    cv2.polylines(mask, [(side * (0.5 + 0.9 * path)).astype(np.int32)], False, 255, 2, cv2.LINE_AA)
    return -rng.uniform(0.45, 0.7)


def _pit(mask: Pixels, rng: np.random.Generator) -> float:
    side = len(mask)
    radii = np.maximum(3, side * rng.uniform(0.1, 0.16, 2)).astype(int).tolist()
    cv2.ellipse(mask, (side // 2, side // 2), radii, rng.uniform(0, 180), 0, 360, 255, -1, cv2.LINE_AA)
    return -rng.uniform(0.55, 0.8)


def _stain(mask: Pixels, rng: np.random.Generator) -> float:
    side = len(mask)
    for x, y, radius in side * rng.uniform((0.35, 0.35, 0.12), (0.65, 0.65, 0.22), (5, 3)):
        cv2.circle(mask, (int(x), int(y)), int(radius), 255, -1)
    mask[:] = cv2.GaussianBlur(mask, (0, 0), side / 30)
    return -rng.uniform(0.22, 0.35)


DEFECTS: dict[str, _Painter] = {"crack": _crack, "pit": _pit, "scratch": _scratch, "stain": _stain}


def surface_with_defects(
    size: Size, defects: int | Sequence[str], rng: np.random.Generator
) -> tuple[Pixels, list[Shape]]:
    """`defects` names them, or says how many to draw at random. Fewer appear if there is no room."""
    names = rng.choice(list(DEFECTS), defects).tolist() if isinstance(defects, int) else defects
    texture = 0.05 * noise(size, (96, 96), rng) + 0.025 * noise(size, (40, 2), rng) + 0.02 * noise(size, (6, 6), rng)
    grey = rng.uniform(105, 165) * (1 + texture + 0.015 * noise(size, (1, 1), rng))
    taken, shapes = np.zeros(grey.shape, bool), []
    for name in names:
        side = round(min(size) * rng.uniform(0.25, 0.45))
        x, y = (int(rng.integers(extent - side + 1)) for extent in size)
        mask, window = np.zeros((side, side), np.uint8), np.s_[y : y + side, x : x + side]
        change = DEFECTS[name](mask, rng)
        left, top, width, height = cv2.boundingRect((mask > 64).astype(np.uint8))
        box = np.s_[y + top : y + top + height, x + left : x + left + width]
        if not taken[box].any():
            taken[box] = True
            grey[window] *= 1 + change * mask / 255
            shapes.append(Shape(name, x + left, y + top, x + left + width, y + top + height))
    return (grey[..., None] * rng.uniform(0.97, 1.03, 3)).clip(0, 255).astype(np.uint8), shapes


def _save(pixels: Pixels, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=90)


def write_class_folders(folder: Path, per_class: int, size: Size = (96, 96), seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    for name in (GOOD, *DEFECTS):
        for number in range(1, per_class + 1):
            _save(surface_with_defects(size, [name] * (name != GOOD), rng)[0], folder / name / f"{number}.jpg")


def write_voc(folder: Path, count: int, size: Size = (192, 192), seed: int = 0) -> None:
    """About one image in five is a good part."""
    rng, samples = np.random.default_rng(seed), []
    for number in range(1, count + 1):
        pixels, shapes = surface_with_defects(size, int(rng.choice(4, p=(0.2, 0.3, 0.3, 0.2))), rng)
        name = f"images/{number}.jpg"
        _save(pixels, folder / name)
        samples.append(Sample(name, folder / name, size, "", shapes=tuple(shapes)))
    (folder / "annotations").mkdir(exist_ok=True)
    for name, text in voc.write(Dataset(folder, "detect", "voc", tuple(DEFECTS), tuple(samples))):
        (folder / name).write_text(text, "utf-8")
