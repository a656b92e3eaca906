"""Cutting labelled images to a region of interest, or into tiles."""

import math
from dataclasses import replace

import numpy as np

from blemish.core.arrays import Size, Window
from blemish.core.card import Card
from blemish.core.errors import BlemishError
from blemish.core.polygons import rasterised
from blemish.data.dataset import Dataset, Sample, Shape
from blemish.data.sizes import typical_size
from blemish.data.split import lot
from blemish.inference.tiling import FAR_LARGER, windows
from blemish.training.augment import seen_in

_FEWEST_EMPTY_TILES = 100


def check_region(dataset: Dataset, region: Window) -> None:
    """Refuse a region that does not lie inside every image."""
    for sample in dataset.samples:
        if not (region[0] < region[2] <= sample.size[0] and region[1] < region[3] <= sample.size[1]):
            raise BlemishError(
                f"The region {list(region)} does not lie inside {sample.name}. Give x0,y0,x1,y1 in pixels."
            )


def tiled(dataset: Dataset, tile: Size) -> Dataset:
    """Return a sample for each tile. Of the tiles that show nothing, only as many are kept as have defects."""
    tiles = [cropped(sample, window) for sample in dataset.samples for window in windows(sample.size, tile)]
    with_defects = sum(bool(tile.shapes) for tile in tiles)
    share = max(with_defects, _FEWEST_EMPTY_TILES) / max(1, len(tiles) - with_defects)
    return dataset.with_samples(tile for tile in tiles if tile.shapes or lot(f"{tile.name}{tile.window}", 0) < share)


def with_tiling(card: Card, training: Dataset, tile: Size | None) -> Card:
    """Set how large an image must be before prediction cuts it into tiles."""
    if tile:
        return card.changed(tile_from=round(1.5 * math.prod(tile)))
    largest = max(math.prod(sample.size) for sample in training.samples)
    return card.changed(tile_from=round(max(FAR_LARGER * math.prod(typical_size(training)), 1.5 * largest)))


def cropped(sample: Sample, window: Window) -> Sample:
    """Return the sample as seen through a window, with the shapes that still show."""
    size, shapes = (window[2] - window[0], window[3] - window[1]), []
    if sample.shapes and sample.shapes[0].outline:
        moved = (
            Shape(shape.label, *np.subtract(shape.corners, window[:2] * 2).tolist()).with_outline(
                shape.polygon - window[:2]
            )
            for shape in sample.shapes
            if shape.x0 < window[2] and shape.x1 > window[0] and shape.y0 < window[3] and shape.y1 > window[1]
        )
        shapes = [shape for shape in moved if rasterised(shape.polygon, (0, 0, *size)).any()]
    elif sample.shapes:
        boxes = np.array([(*shape.corners, index) for index, shape in enumerate(sample.shapes)], float)
        seen = seen_in(boxes, np.eye(2), -np.array(window[:2], float), np.array(size, float))
        shapes = [Shape(sample.shapes[int(index)].label, x0, y0, x1, y1) for x0, y0, x1, y1, index in seen.tolist()]
    return replace(sample, window=window, size=size, shapes=tuple(shapes))
