"""A segmenter's maps: joining those of tiles, and finding the defects in them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import cv2
import numpy as np

from blemish.core.arrays import Floats, Size, Window
from blemish.core.heat_maps import fading
from blemish.core.measurement import Dimensions, Region, measure, separate, trimmed
from blemish.core.polygons import traced

_MOST_ENLARGEMENT = 2.0
"""Defects are measured in the image's own pixels, or in a grid this many times finer than the network's."""
_PEAK_PIXELS = 4
"""A score is the mean of this many pixels around the peak, so that one stray pixel is no defect."""
_POSSIBLE_CLASS = 0.15
_SMALLEST_OF_OTHER_CLASS = 16


@dataclass(frozen=True)
class Defect:
    """One defect, in the pixels of its image."""

    index: int
    """The index of its class."""
    score: float
    polygon: Floats
    dimensions: Dimensions
    rivals: tuple[int, ...] = ()
    """The other classes that it might be."""
    coarseness: float = 1.0
    """How many of the image's pixels one of the network's is across."""

    @property
    def box(self) -> tuple[float, float, float, float]:
        x0, y0, x1, y1 = np.append(self.polygon.min(0), self.polygon.max(0)).astype(float).round(2).tolist()
        return x0, y0, x1, y1


class Piece(NamedTuple):
    """A defect that has not been measured yet, in the pixels of its map."""

    region: Region
    score: float
    classes: Floats
    """The probability of each class, (classes,)."""


@dataclass(frozen=True)
class Maps:
    """What the network made of an image of `size`. Each map is stretched over all of it."""

    size: Size
    defect: Floats
    """Each pixel's probability of being a defect, (height, width)."""
    classes: Floats
    """The probability of each class, if there is a defect, in coarser cells: (classes, rows, columns)."""

    @cached_property
    def coarseness(self) -> float:
        """How many of the image's pixels one of the network's is across, and 1 at the least."""
        return max(1.0, math.sqrt(math.prod(self.size) / self.defect.size))

    @cached_property
    def _square(self) -> Floats:
        """The map of defects with square pixels, so that a length does not depend on its direction."""
        step = max(1.0, self.coarseness / _MOST_ENLARGEMENT)
        width, height = (max(1, round(side / step)) for side in self.size)
        return (
            self.defect
            if self.defect.shape == (height, width)
            else cast(Floats, cv2.resize(self.defect, (width, height)))
        )

    @cached_property
    def _to_image(self) -> Floats:
        return np.divide(self.size, self._square.shape[::-1])

    def peak(self, within: Window | None) -> tuple[float, float]:
        """Return the highest probability in the window or the whole image, and the score at that place."""
        x0, y0, x1, y1 = self._on_map(within)
        _, highest, _, (x, y) = cv2.minMaxLoc(self._square[y0:y1, x0:x1])
        return highest, self._score_at(x0 + x, y0 + y)

    def pieces(self, level: float, touching: Window | None) -> Iterator[Piece]:
        """Yield the defects whose pixels reach a probability of `level`, and of which some lie in the window."""
        x0, y0, x1, y1 = self._on_map(touching)
        for whole in separate(self._square >= level):
            for region, classes in self._by_class(whole):
                top, left = max(0, y0 - region.y), max(0, x0 - region.x)
                inside = region.pixels[top : max(0, y1 - region.y), left : max(0, x1 - region.x)]
                if inside.any():
                    values = self._square[region.window][top : top + len(inside), left : left + inside.shape[1]]
                    _, peak, _, (x, y) = cv2.minMaxLoc(values, inside.view(np.uint8))
                    # A faint piece beside a strong defect must not borrow its score.
                    yield Piece(region, min(peak, self._score_at(region.x + left + x, region.y + top + y)), classes)

    def measured(self, piece: Piece) -> Defect:
        """Outline and measure a piece."""
        (pixels, x, y), index = piece.region, int(piece.classes.argmax())
        rivals = tuple(other for other in np.flatnonzero(piece.classes >= _POSSIBLE_CLASS).tolist() if other != index)
        polygon = ((traced(pixels) + np.array((x, y))) * self._to_image).astype(np.float32)
        return Defect(
            index, piece.score, polygon, measure(pixels).scaled(float(self._to_image.mean())), rivals, self.coarseness
        )

    def _on_map(self, window: Window | None) -> Window:
        if window is None:
            return 0, 0, self._square.shape[1], self._square.shape[0]
        corners, last = np.reshape(window, (2, 2)) / self._to_image, self._square.shape[::-1]
        (x0, y0), (x1, y1) = np.minimum(corners[0].astype(int), np.subtract(last, 1)), np.ceil(corners[1]).astype(int)
        return int(x0), int(y0), int(x1), int(y1)

    def _score_at(self, x: int, y: int) -> float:
        around = self._square[max(0, y - 3) : y + 4, max(0, x - 3) : x + 4]
        return float(np.sort(around, None)[-_PEAK_PIXELS:].mean())

    def _by_class(self, whole: Region) -> Iterator[tuple[Region, Floats]]:
        """Divide a region where it is clearly of another class than most of it, as where a crack leaves a stain.

        A crack that fell apart wherever the class wavers would be measured too short.
        """
        if len(self.classes) == 1:
            yield whole, np.ones(1)
            return
        rest, probabilities = whole.pixels.copy(), self._classes_in(whole)
        main = int(probabilities.mean(1).argmax())
        winners = np.where(probabilities[main] < _POSSIBLE_CLASS, probabilities.argmax(0), main)
        for other in set(np.unique(winners).tolist()) - {main}:
            own = np.zeros_like(rest)
            own[whole.pixels] = winners == other
            for region in separate(own):
                if region.pixels.sum() >= _SMALLEST_OF_OTHER_CLASS:
                    rest[region.window] &= ~region.pixels
                    placed = Region(region.pixels, whole.x + region.x, whole.y + region.y)
                    yield placed, self._classes_in(placed).mean(1)
        if rest.any():  # kept as one, even if another defect cuts through it
            placed = trimmed(rest, whole.x, whole.y)
            yield placed, self._classes_in(placed).mean(1)

    def _classes_in(self, region: Region) -> Floats:
        """Return the probability of each class at each of a region's pixels, (classes, pixels)."""
        rows, columns = np.nonzero(region.pixels)
        (height, width), (_, down, across) = self._square.shape, self.classes.shape
        return self.classes[:, (rows + region.y) * down // height, (columns + region.x) * across // width]


def joined_tiles(tiles: Sequence[tuple[Maps, Window]], size: Size, scaled: Size) -> Maps:
    """Blend tiles into one map of the size `scaled`, for an image of `size`. Each fades out towards its neighbours.

    So a defect is outlined once, across the tiles' borders, and mostly by the tile that saw its surroundings.
    """
    first = tiles[0][0]
    cell = first.defect.shape[0] // first.classes.shape[1]
    defect, weights = np.zeros((2, scaled[1], scaled[0]), np.float32)
    classes = np.zeros((len(first.classes), -(-scaled[1] // cell), -(-scaled[0] // cell)), np.float32)
    for maps, (x0, y0, x1, y1) in tiles:
        weight = np.outer(fading(y0, y1, scaled[1]), fading(x0, x1, scaled[0]))
        weighted = weight * maps.defect
        defect[y0:y1, x0:x1] += weighted
        weights[y0:y1, x0:x1] += weight
        _, down, across = maps.classes.shape
        say = cv2.resize(weighted, (across, down), interpolation=cv2.INTER_AREA) + 1e-9
        classes[:, y0 // cell : y0 // cell + down, x0 // cell : x0 // cell + across] += say * maps.classes
    defect /= np.maximum(weights, 1e-12, out=weights)
    return Maps(size, defect, classes / classes.sum(0).clip(1e-30))
