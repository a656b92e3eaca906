"""Decoded images at the network's input size, with their labels."""

from collections import defaultdict, deque
from functools import lru_cache
from itertools import takewhile

import numpy as np

from blemish.core.arrays import Pixels, Size
from blemish.core.images import cut_out, read_image, resize
from blemish.core.threads import map_ahead
from blemish.data.class_maps import class_map
from blemish.data.dataset import Dataset
from blemish.training.augment import Labelled

_CACHE_BYTES = 2 * 2**30


class ImageDataset:
    """A data set at the input size. As many images as fit the cache are decoded once; the rest stream from disk."""

    def __init__(self, dataset: Dataset, size: Size, cache_bytes: int = _CACHE_BYTES) -> None:
        self.dataset, self.size = dataset, size
        self._cache: dict[int, Pixels] = {}
        self._room = cache_bytes // ((3 + dataset.has_outlines) * size[0] * size[1])
        self._class_map = lru_cache(self._room)(lambda index: class_map(dataset.samples[index], dataset.classes, size))
        self._windows_of: dict[str, list[int]] = defaultdict(list)
        for index, sample in enumerate(dataset.samples):
            if sample.window:
                self._windows_of[sample.name].append(index)

    def __len__(self) -> int:
        return len(self.dataset.samples)

    def pixels(self, index: int) -> Pixels:
        """Return one image, or tile, at the input size, (height, width, 3)."""
        if index in self._cache:
            return self._cache[index]
        samples, has_room = self.dataset.samples, len(self._cache) < self._room
        sample = samples[index]
        whole = read_image(sample.content(), None if sample.window else self.size, self.dataset.bit_depth).pixels
        # A large frame takes long to decode, so all its tiles are cut while it is at hand.
        wanted = self._windows_of[sample.name] if sample.window and has_room else [index]
        cut = {i: resize(cut_out(whole, w), self.size).copy() if (w := samples[i].window) else whole for i in wanted}
        if has_room:
            self._cache |= cut
        return cut[index]

    def preload(self) -> None:
        """Fill the cache, using all cores."""
        tiles = [indices[0] for indices in self._windows_of.values()]
        wanted = tiles + [index for index, sample in enumerate(self.dataset.samples) if not sample.window]
        deque(map_ahead(self.pixels, takewhile(lambda _: len(self._cache) < self._room, wanted)), maxlen=0)

    def labelled(self, index: int) -> Labelled:
        """Return one image with its boxes, (N, 5), or with its class map, both scaled to the input size."""
        sample = self.dataset.samples[index]
        if self.dataset.has_outlines:
            return self.pixels(index), self._class_map(index)
        boxes = sample.boxes(self.dataset.classes)
        scale = np.tile(np.divide(self.size, sample.size), 2)
        return self.pixels(index), np.column_stack((boxes.corners * scale, boxes.classes))
