"""One look at every image's pixels: whether it decodes, how it is exposed, and which others it copies."""

import time
from collections import defaultdict
from dataclasses import dataclass

import cv2
import numpy as np

from blemish.core.arrays import Floats, Pixels
from blemish.core.errors import UnreadableImageError
from blemish.core.images import read_image, resize
from blemish.core.threads import map_ahead
from blemish.data.dataset import Dataset, Problem
from blemish.data.loading import unreadable
from blemish.data.near_copies import SIDE, near_copies

_LOOKED_AT = (2 * SIDE, 2 * SIDE)
_CHUNK = 32


@dataclass(frozen=True)
class Screening:
    dataset: Dataset
    """Without the images that cannot be decoded."""
    copies: list[list[str]]
    brightness: Floats
    """(images,): the mean grey level."""
    sharpness: Floats
    """(images,): fine detail over coarser detail, which exposure and contrast leave alone."""
    seconds_per_image: float


def screen(dataset: Dataset) -> Screening:
    samples, started = dataset.samples, time.monotonic()
    thumbnails = np.empty((len(samples), SIDE, SIDE), np.uint8)
    brightness, sharpness = np.empty((2, len(samples)))
    failures: dict[int, Problem] = {}

    def look(start: int) -> None:
        for index, sample in enumerate(samples[start : start + _CHUNK], start):
            try:
                grey = read_image(sample.content(), _LOOKED_AT, dataset.bit_depth, grey=True).pixels
            except UnreadableImageError as error:
                failures[index] = unreadable(sample.name, error)
                continue
            thumbnails[index] = small = resize(grey, (SIDE, SIDE))
            brightness[index] = cv2.mean(small)[0]
            sharpness[index] = _roughness(grey) / max(_roughness(resize(small, (SIDE // 2, SIDE // 2))), 0.5)

    list(map_ahead(look, range(0, len(samples), _CHUNK)))
    pace = (time.monotonic() - started) / max(1, len(samples))
    kept = [index for index in range(len(samples)) if index not in failures]
    dataset = dataset.with_samples((samples[index] for index in kept), (failures[index] for index in sorted(failures)))
    # Identical files are searched once, so that any number of them cannot crowd out an image's other neighbours.
    by_content: dict[str, list[int]] = defaultdict(list)
    for index in kept:
        by_content[samples[index].digest].append(index)
    sets = list(by_content.values())
    for members in near_copies(thumbnails if len(sets) == len(samples) else thumbnails[[same[0] for same in sets]]):
        joined = sorted(index for member in members for index in sets[member])
        for member in members:
            sets[member] = joined if member == members[0] else []
    copies = [[samples[index].name for index in members] for members in sets if len(members) > 1]
    return Screening(dataset, copies, brightness[kept], sharpness[kept], pace)


def _roughness(grey: Pixels) -> float:
    return float(cv2.norm(cv2.Laplacian(grey, cv2.CV_16S), cv2.NORM_L2)) / len(grey)
