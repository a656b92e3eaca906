"""Heat maps, kept as the network's coarse grids until someone asks for pixels."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from blemish.core.arrays import Floats, Size, Window

_FADE = 0.08
"""The share of a tile's side over which its map fades out. Tiles overlap by more than twice this."""


@dataclass(frozen=True, slots=True)
class HeatMap:
    """How anomalous each place in an image is, from 0 to 1, on one scale for all images."""

    size: Size
    """The width and height of the image."""
    tiles: tuple[tuple[Floats, tuple[float, float, float, float]], ...]
    """Each view's grid of cells, (rows, columns), with the corners of the area that it covers in the image."""
    region: Window | None = None
    """The area that counts, if not the whole image. The map is 0 outside it."""

    def render(self, size: Size | None = None, fade: bool = True) -> Floats:
        """Return the map as float32, (height, width), at `size` or else at the image's size.

        Where tiles overlap, the higher value counts. With `fade`, each fades out towards its neighbours, so that
        its border leaves no seam.
        """
        width, height = size or self.size
        scale = np.tile(np.divide((width, height), self.size), 2)
        heat = np.zeros((height, width), np.float32)
        for cells, corners in self.tiles:
            x0, y0, x1, y1 = (scale * corners).round().astype(int).tolist()
            if x1 > x0 and y1 > y0:
                tile = cast(Floats, cv2.resize(cells, (x1 - x0, y1 - y0)))
                if fade and len(self.tiles) > 1:
                    tile *= np.outer(fading(y0, y1, height), fading(x0, x1, width))
                np.maximum(heat[y0:y1, x0:x1], tile, out=heat[y0:y1, x0:x1])
        if self.region:
            corners_at_size = scale * self.region
            x0, y0, x1, y1 = np.append(np.floor(corners_at_size[:2]), np.ceil(corners_at_size[2:])).astype(int).tolist()
            heat[:y0] = heat[y1:] = heat[:, :x0] = heat[:, x1:] = 0
        return heat

    def coarse(self) -> Floats:
        """Return the map without fading, at twice the resolution of its cells, which is enough to find its peaks."""
        cells, (x0, y0, x1, y1) = self.tiles[0]
        density = np.minimum(1, 2 * np.divide(cells.shape[::-1], (x1 - x0, y1 - y0)))
        width, height = np.maximum(1, density * self.size).round().astype(int).tolist()
        return self.render((width, height), fade=False)


def fading(start: int, end: int, extent: int) -> Floats:
    """Return a tile's weights along one axis: 1, falling to 0 at each end that lies inside the image."""
    rising = np.minimum(1, (np.arange(end - start, dtype=np.float32) + 0.5) / (_FADE * (end - start)))
    return cast(Floats, np.where(start > 0, rising, 1) * np.where(end < extent, rising[::-1], 1))
