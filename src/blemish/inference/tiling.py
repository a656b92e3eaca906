"""Deciding when an image is cut into overlapping tiles, and where."""

import math
from dataclasses import dataclass

from blemish.core.arrays import Size, Window
from blemish.core.card import Card
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.images import MAX_PIXELS

OVERLAP = 0.2
"""The least share of a tile that its neighbour sees too."""
FAR_LARGER = 3.5
"""An image counts as far larger than a typical training image from this many times its pixels."""

_SMALLEST_TILE = 32
_STRIP_OVERLAP = 0.5
_MOST_SQUEEZE = 1.4
"""How many times wider or narrower than any training image a frame may be, and still be stretched whole."""
_ASSUMED_VARIETY = 1.4
"""For a detector that records only its typical image: how much its training images' shapes may have varied."""


@dataclass(frozen=True)
class Tiler:
    """The choice of tiles for one model."""

    card: Card
    long_side: int | None = None
    """The user's choice of a tile's long side in pixels. 0 never tiles, and None leaves it to the model."""

    def __post_init__(self) -> None:
        check_tile(self.long_side)

    def tile_for(self, size: Size) -> Size | None:
        """Return the tile for an image of this size, in its own pixels, or None if it is seen whole."""
        card = self.card
        if self.long_side is not None:
            return tile_shaped_like(card.input_size, self.long_side) if self.long_side else None
        if card.image_size is None or card.tile_from is None or size[0] * size[1] < card.tile_from:
            return self.unsqueezed(size)
        return self.unsqueezed((min(card.image_size[0], size[0]), min(card.image_size[1], size[1]))) or card.image_size

    def unsqueezed(self, size: Size) -> Size | None:
        """Return the largest tile of the training images' shape that fits, or None if `size` has such a shape."""
        card = self.card
        if card.image_size is None or (card.aspect_ratios is None and card.tile_from is None):
            return None
        typical = card.image_size[0] / card.image_size[1]
        least, greatest = card.aspect_ratios or (typical / _ASSUMED_VARIETY, typical * _ASSUMED_VARIETY)
        if least / _MOST_SQUEEZE <= size[0] / size[1] <= greatest * _MOST_SQUEEZE:
            return None
        return max(1, min(size[0], round(size[1] * typical))), max(1, min(size[1], round(size[0] / typical)))

    def scaled(self, size: Size, tile: Size | None) -> Size:
        """Return the size to stretch an image to, so that each of its tiles is the network's input."""
        if tile is None:
            return self.card.input_size
        width, height = (
            round(extent * wanted / min(side, extent))
            for extent, side, wanted in zip(size, tile, self.card.input_size, strict=True)
        )
        if width * height > MAX_PIXELS:
            raise UnreadableImageError(f"its tiles would pass the limit of {MAX_PIXELS:,} pixels; give a larger --tile")
        return width, height

    def windows(self, scaled: Size) -> list[Window]:
        """Return the tiles of a scaled image. Those of a strip overlap by half, so nothing is seen only at an edge."""
        tile = self.card.input_size
        return windows(scaled, tile, _STRIP_OVERLAP if scaled[0] <= tile[0] or scaled[1] <= tile[1] else OVERLAP)


def check_tile(tile: int | None) -> None:
    """Raise a `BlemishError` for a tile that is too small. None and 0 are allowed."""
    if tile and tile < _SMALLEST_TILE:
        raise BlemishError(f"A tile must be at least {_SMALLEST_TILE} pixels, or 0 for no tiles, not {tile}.")


def tile_shaped_like(input_size: Size, long_side: int) -> Size:
    """Return the width and height of a tile with this long side and the aspect ratio of `input_size`."""
    width, height = (round(side * long_side / max(input_size)) for side in input_size)
    return width, height


def windows(size: Size, tile: Size, overlap: float = OVERLAP) -> list[Window]:
    """Spread tiles evenly over an image, row by row. Where the image is narrower than a tile, so is the tile."""
    width, height = min(tile[0], size[0]), min(tile[1], size[1])
    columns, rows = _starts(size[0], width, overlap), _starts(size[1], height, overlap)
    return [(x, y, x + width, y + height) for y in rows for x in columns]


def _starts(extent: int, side: int, overlap: float) -> list[int]:
    steps = math.ceil((extent - side) / (side * (1 - overlap)))
    return [round(step * (extent - side) / max(1, steps)) for step in range(steps + 1)]
