"""Images as the network sees them: whole, cut to the region of interest, or in tiles."""

from dataclasses import replace

import numpy as np

from blemish.core.arrays import Size, Window
from blemish.core.errors import BlemishError
from blemish.data.dataset import Dataset, Sample, Shape
from blemish.data.split import lot
from blemish.inference.tiling import tile_shaped_like, windows
from blemish.training.augment import seen_in
from blemish.training.config import Config

_FEWEST_EMPTY_TILES = 100


def tile_size(recipe: Config) -> Size | None:
    if not recipe.tile:
        return None
    sides = recipe.size if isinstance(recipe.size, tuple) else (1, 1)
    return tile_shaped_like((sides[0], sides[1]), recipe.tile)


def check_region(dataset: Dataset, region: Window) -> None:
    for sample in dataset.samples:
        if not (region[0] < region[2] <= sample.size[0] and region[1] < region[3] <= sample.size[1]):
            raise BlemishError(
                f"The region {list(region)} does not lie inside {sample.name}. Give x0,y0,x1,y1 in pixels."
            )


def views(dataset: Dataset, recipe: Config) -> Dataset:
    """Of the tiles that show nothing, only as many are kept as there are tiles with defects."""
    if dataset.task == "classify" and (region := recipe.rules.in_force().region):
        return dataset.with_samples(_through(sample, region) for sample in dataset.samples)
    if (tile := tile_size(recipe)) is None:
        return dataset
    places = [(sample, window) for sample in dataset.samples for window in windows(sample.size, tile)]
    tiles = [_through(sample, window) for sample, window in places]
    marked = sum(bool(tile.shapes) for tile in tiles)
    share = max(marked, _FEWEST_EMPTY_TILES) / max(1, len(tiles) - marked)
    return dataset.with_samples(tile for tile in tiles if tile.shapes or lot(f"{tile.name}{tile.window}", 0) < share)


def _through(sample: Sample, window: Window) -> Sample:
    size, shapes = (window[2] - window[0], window[3] - window[1]), []
    if sample.shapes:
        boxes = np.array([(*shape.corners, index) for index, shape in enumerate(sample.shapes)], float)
        seen = seen_in(boxes, np.eye(2), -np.array(window[:2], float), np.array(size, float))
        shapes = [Shape(sample.shapes[int(index)].label, x0, y0, x1, y1) for x0, y0, x1, y1, index in seen.tolist()]
    return replace(sample, window=window, size=size, shapes=tuple(shapes))
