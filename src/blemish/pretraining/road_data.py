"""The road model's images: two labelled sets, sound road, and copies with painted things that are no distress."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import cv2
import numpy as np
import simplejpeg

from blemish.core.arrays import Floats, Size
from blemish.core.images import read_image
from blemish.data.classes import renamed
from blemish.data.dataset import SPLITS, Dataset, Sample, content_digest
from blemish.data.loading import load_dataset
from blemish.data.split import lot
from blemish.data.synthetic_defects import between, blurred, noise
from blemish.training.config import Config
from blemish.training.preparation import TrainingData, read_data

_PAINTED_SHARE = 0.3
_CLEARANCE = 6


def read_roads(config: Config, folders: list[Path]) -> TrainingData:
    """Read split data sets as one, whose images are named by their set's folder. The first has all the classes."""
    first = read_data(config.changed(data=str(folders[0])))
    sets = [first.dataset, *(renamed(load_dataset(folder), config.classes or {}) for folder in folders[1:])]
    samples = (
        replace(sample, name=f"{folder.name}/{sample.name}", group=f"{folder.name}/{sample.group}")
        for folder, dataset in zip(folders, sets, strict=True)
        for sample in dataset.samples
    )
    return replace(first, dataset=first.dataset.with_samples(samples))


def sound_road(folder: Path) -> Iterator[Sample]:
    """Yield the JPEG files under `train`, `val` and `test` as images without distress."""
    for split in SPLITS:
        for path in sorted((folder / split).glob("*.jpg")):
            name, content = f"{folder.name}/{split}/{path.name}", path.read_bytes()
            size = cast(Size, simplejpeg.decode_jpeg_header(content)[1::-1])
            yield Sample(name, path, size, content_digest(content), split=split, group=name)


def with_distractors(training: Dataset) -> Dataset:
    """Add copies of some images, with shadows, markings, joints or manhole covers painted on, and the same boxes."""
    chosen = (sample for sample in training.samples if lot(sample.name, 1) < _PAINTED_SHARE)
    copies = [replace(one, name=f"painted/{one.name}", render=partial(_painted, one)) for one in chosen]
    return training.with_samples([*training.samples, *copies])


def _painted(sample: Sample) -> bytes:
    rng = np.random.default_rng(int(2**32 * lot(sample.name, 2)))
    scene = read_image(sample.content()).pixels.astype(np.float32)
    free = np.ones(scene.shape[:2], np.float32)
    for x0, y0, x1, y1 in np.array([shape.corners for shape in sample.shapes], int).reshape(-1, 4).tolist():
        free[max(0, y0 - _CLEARANCE) : y1 + _CLEARANCE, max(0, x0 - _CLEARANCE) : x1 + _CLEARANCE] = 0
    for paint in (_MARKS[index] for index in rng.integers(len(_MARKS), size=6)):
        cover, levels = paint(sample.size, float(scene.mean()), rng)
        if not cover[free == 0].any():  # it would hide distress that has a box
            scene += blurred(cover, 0.7)[..., None] * (levels - scene * rng.uniform(0.8, 1))
            free *= cover == 0
    if rng.random() < 0.7:
        scene *= 1 - _shadow(sample.size, rng)[..., None] * rng.uniform(0.25, 0.65) * np.array((1, 0.95, 0.85))
    return cast(bytes, simplejpeg.encode_jpeg(scene.clip(0, 255).astype(np.uint8), 90))


def _line(size: Size, thickness: float, rng: np.random.Generator) -> Floats:
    """Return the mask of a straight line that runs out of the image at both ends."""
    mask, centre, angle = np.zeros(size[::-1], np.uint8), rng.random(2) * size, rng.uniform(0, np.pi)
    ends = (centre + np.outer((-1, 1), (np.cos(angle), np.sin(angle))) * sum(size)).astype(int).tolist()
    cv2.line(mask, ends[0], ends[1], 255, round(thickness), cv2.LINE_AA)
    return mask / np.float32(255)


def _shadow(size: Size, rng: np.random.Generator) -> Floats:
    """Return the mask of the shadow of leaves, a building, or poles and wires."""
    if rng.random() < 0.5:
        mask = np.max([_line(size, between(2, 30, rng), rng) for _ in range(rng.integers(1, 4))], 0)
    else:
        grain = between(6, 200, rng)
        mask = noise(size, (300, 200), rng) + rng.uniform(0.2, 1) * noise(size, (grain, grain / 2), rng) > 0.3
    return blurred(mask.astype(np.float32), between(0.8, 4, rng))


def _marking(size: Size, _level: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
    wear = (noise(size, (2, 2), rng) + noise(size, (30, 30), rng) + rng.uniform(0.5, 4)).clip(0, 1)
    colour = ((230, 230, 225), (225, 185, 70))[rng.integers(2)]
    return _line(size, between(4, 30, rng), rng) * wear, np.array(colour) * rng.uniform(0.75, 1)


def _joint(size: Size, level: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
    return _line(size, between(1, 3.5, rng), rng), np.full(3, level * rng.uniform(0.2, 0.7))


def _cover(size: Size, level: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Draw a round manhole cover with a rim and a raised pattern, seen from above or at a slant."""
    radius, (x, y), slant = between(14, 70, rng), rng.random(2) * size, rng.uniform(1, 2.5)
    across, down = (np.arange(size[0]) - x) / radius, (np.arange(size[1])[:, None] - y) / radius * slant
    distance, ribs = np.hypot(across, down), rng.uniform(10, 30)
    pattern = np.sign(np.sin(ribs * across) * np.sin(ribs * down) if rng.random() < 0.6 else np.sin(ribs * distance))
    shade = np.where(distance < 0.82, 1 + rng.uniform(0.03, 0.2) * pattern, np.where(distance < 0.88, 0.5, 1.15))
    return (distance < 1).astype(np.float32), shade[..., None] * level * rng.uniform(0.45, 1.1) * rng.normal(1, 0.04, 3)


_MARKS: tuple[Callable[[Size, float, np.random.Generator], tuple[Floats, Floats]], ...] = (_marking, _joint, _cover)
"""Each takes an image's size and mean level, and returns a mask, (H, W), and the levels to paint there."""
