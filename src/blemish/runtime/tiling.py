"""Cutting a large image into overlapping tiles."""

import math

from blemish.core.arrays import Size, Window
from blemish.core.errors import BlemishError

OVERLAP = 0.2
"""The least share of a tile that its neighbour sees too."""
FAR_LARGER = 3.5
"""Times the pixels of a typical training image."""

_SMALLEST_TILE = 32


def check_tile(tile: int | None) -> None:
    if tile and tile < _SMALLEST_TILE:
        raise BlemishError(f"A tile must be at least {_SMALLEST_TILE} pixels, or 0 for no tiles, not {tile}.")


def tile_shaped_like(input_size: Size, long_side: int) -> Size:
    width, height = (round(side * long_side / max(input_size)) for side in input_size)
    return width, height


def windows(size: Size, tile: Size) -> list[Window]:
    """Evenly spread, row by row. Where the image is narrower than a tile, so is the tile."""
    width, height = min(tile[0], size[0]), min(tile[1], size[1])
    return [(x, y, x + width, y + height) for y in _starts(size[1], height) for x in _starts(size[0], width)]


def _starts(extent: int, side: int) -> list[int]:
    steps = math.ceil((extent - side) / (side * (1 - OVERLAP)))
    return [round(step * (extent - side) / max(1, steps)) for step in range(steps + 1)]


def scaled_for_tiles(size: Size, tile: Size, input_size: Size) -> Size:
    """The size at which each tile of the image is the network's input."""
    width, height = (
        round(extent * wanted / min(side, extent)) for extent, side, wanted in zip(size, tile, input_size, strict=True)
    )
    return width, height
