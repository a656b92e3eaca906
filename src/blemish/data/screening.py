"""Decoding every image once, to find those that are unreadable, badly exposed or duplicates."""

import time
from collections import defaultdict
from dataclasses import dataclass

import cv2
import numpy as np

from blemish.core.arrays import Floats, Pixels
from blemish.core.errors import UnreadableImageError
from blemish.core.images import read_image, resize
from blemish.core.threads import map_ahead, opencv_on_one_thread
from blemish.data.bursts import bursts
from blemish.data.capture_times import capture_time
from blemish.data.dataset import Dataset, Problem
from blemish.data.duplicates import near_duplicates
from blemish.data.frames import SIDE, Frames, pixel_noise
from blemish.data.problems import unreadable
from blemish.data.union_find import UnionFind

_DECODED_SIZE = (2 * SIDE, 2 * SIDE)
_CHUNK = 32


@dataclass(frozen=True)
class Screening:
    """What decoding every image of a data set showed."""

    dataset: Dataset
    """The data set without the images that cannot be decoded."""
    copies: list[list[str]]
    """The names in each set of copies of one picture, or shots of one part."""
    brightness: Floats
    """(images,): the mean grey level."""
    sharpness: Floats
    """(images,): the ratio of fine to coarser detail, which exposure and contrast do not change."""
    seconds_per_image: float


def screen(dataset: Dataset) -> Screening:
    """Decode every image at a small size, measure its brightness and sharpness, and find the duplicates."""
    samples, started = dataset.samples, time.monotonic()
    thumbnails = np.empty((len(samples), SIDE, SIDE), np.uint8)
    brightness, sharpness = np.empty((2, len(samples)))
    times: list[float | None] = [None] * len(samples)
    failures: dict[int, Problem] = {}

    def measure(start: int) -> None:
        for index, sample in enumerate(samples[start : start + _CHUNK], start):
            try:
                content = sample.content()
                grey = read_image(content, _DECODED_SIZE, dataset.bit_depth, grey=True).pixels
            except UnreadableImageError as error:
                failures[index] = unreadable(sample.name, error)
                continue
            times[index] = capture_time(content, sample.name)
            thumbnails[index] = small = resize(grey, (SIDE, SIDE))
            brightness[index] = cv2.mean(small)[0]
            sharpness[index] = _laplacian_energy(grey) / max(
                _laplacian_energy(resize(small, (SIDE // 2, SIDE // 2))), 0.5
            )

    list(map_ahead(measure, range(0, len(samples), _CHUNK)))
    pace = (time.monotonic() - started) / max(1, len(samples))
    kept = [index for index in range(len(samples)) if index not in failures]
    dataset = dataset.with_samples((samples[index] for index in kept), (failures[index] for index in sorted(failures)))
    if failures:
        thumbnails = thumbnails[kept]
    copies = _duplicate_sets(dataset, thumbnails, [times[index] for index in kept])
    return Screening(dataset, copies, brightness[kept], sharpness[kept], pace)


def _duplicate_sets(dataset: Dataset, thumbnails: Pixels, times: list[float | None]) -> list[list[str]]:
    """Return the names in each set of identical files, frames of one burst and near-duplicates.

    Identical files are searched as one image, so that they cannot crowd out its other neighbours.
    """
    by_content: dict[str, list[int]] = defaultdict(list)
    for index, sample in enumerate(dataset.samples):
        by_content[sample.digest].append(index)
    distinct = [same[0] for same in by_content.values()]
    samples = [dataset.samples[index] for index in distinct]

    def measure_noise(image: int) -> float:
        return pixel_noise(read_image(samples[image].content(), None, dataset.bit_depth, grey=True).pixels)

    if len(distinct) < len(thumbnails):
        thumbnails = thumbnails[distinct]
    frames = Frames(thumbnails, [sample.size for sample in samples], measure_noise)
    with opencv_on_one_thread():
        parts = bursts(frames, [times[index] for index in distinct])
        parts += near_duplicates(frames, parts)
    sets = UnionFind(range(len(dataset.samples)))
    for members in (*by_content.values(), *([distinct[image] for image in part] for part in parts)):
        sets.merge_all(members)
    found = sorted(sorted(members) for members in sets.subsets() if len(members) > 1)
    return [[dataset.samples[index].name for index in members] for members in found]


def _laplacian_energy(grey: Pixels) -> float:
    return float(cv2.norm(cv2.Laplacian(grey, cv2.CV_16S), cv2.NORM_L2)) / len(grey)
