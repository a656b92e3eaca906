"""One look at every image's pixels."""

import time
from collections import defaultdict
from dataclasses import dataclass

from blemish.core.errors import UnreadableImageError
from blemish.core.images import read_image
from blemish.core.threads import map_ahead
from blemish.data.dataset import Dataset, Problem, Sample
from blemish.data.loading import unreadable


@dataclass(frozen=True)
class Screening:
    dataset: Dataset
    copies: list[list[str]]
    seconds_per_image: float


def screen(dataset: Dataset) -> Screening:
    def look(sample: Sample) -> Problem | None:
        try:
            read_image(sample.content(), (64, 64), dataset.bit_depth)
        except UnreadableImageError as error:
            return unreadable(sample.name, error)
        return None

    started = time.monotonic()
    outcomes = list(map_ahead(look, dataset.samples))
    readable = [s for s, problem in zip(dataset.samples, outcomes, strict=True) if problem is None]
    same = defaultdict(list)
    for sample in readable:
        same[sample.digest].append(sample.name)
    pace = (time.monotonic() - started) / max(1, len(outcomes))
    return Screening(dataset.with_samples(readable, filter(None, outcomes)), [n for n in same.values() if n[1:]], pace)
