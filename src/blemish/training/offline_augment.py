"""The RepVGG-CBAM paper's class balancing: each image is multiplied into a fixed set of changed copies."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from blemish.core.arrays import Size
from blemish.core.images import read_image
from blemish.data.dataset import Dataset, Sample
from blemish.training.augment import augment_image
from blemish.training.config import Copies
from blemish.training.plan import Augmentation

_COPY_SUFFIX = "#copy"


def with_multipliers(copies: Copies, dataset: Dataset) -> Copies:
    """Return the setting with a multiplier for every class."""
    counts = dataset.counts()
    goal = 1.5 * max(counts.values())
    times = {name: copies.multipliers.get(name, round(goal / max(1, count))) for name, count in counts.items()}
    return Copies(made=copies.made, multipliers=times)


def is_copy(sample: Sample) -> bool:
    """Return whether a sample is an augmented copy that `with_copies` made."""
    return sample.render is not None


def with_copies(dataset: Dataset, copies: Copies, settings: Augmentation, size: Size, seed: int) -> Dataset:
    """Return the data set with augmented copies of each image, in their original's split.

    A copy is rendered whenever it is read, always alike, so it takes no space.
    """

    def render(sample: Sample, number: int) -> bytes:
        pixels = read_image(sample.content(), size, dataset.bit_depth).pixels
        changed = augment_image(pixels, settings, np.random.default_rng((seed, int(sample.digest, 16), number)))
        return cv2.imencode(".bmp", changed[..., ::-1])[1].tobytes()

    def family(sample: Sample) -> Iterator[Sample]:
        yield sample
        for number in range(1, copies.multipliers[sample.labels[0]]):
            name = f"{sample.name}{_COPY_SUFFIX}{number}"
            yield replace(sample, name=name, size=size, render=partial(render, sample, number))

    return dataset.with_samples(each for sample in dataset.samples for each in family(sample))
