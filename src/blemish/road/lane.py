"""The lane mask, which says which area of each frame is surveyed."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from blemish.core.arrays import Floats, Size, Window
from blemish.core.boxes import Boxes
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.images import fit_within, read_image
from blemish.core.polygons import bounds, rasterised, traced
from blemish.road.birds_eye import BirdsEye


class Lane:
    """A mask read from a picture that is white on the lane and black elsewhere, and stretched over each frame."""

    def __init__(self, path: Path, view: BirdsEye | None = None) -> None:
        """Read the mask. With a `view`, it is painted on a frame, and carried over to that view."""
        try:
            self._mask = (read_image(path, grey=True).pixels > 127).astype(np.uint8)
        except UnreadableImageError as error:
            raise BlemishError(f"The mask {path} cannot be read: {error}.") from error
        if view:
            self._mask = view.render(self._mask, view.size)
        self.share = float(self._mask.mean())
        """The share of the frame that is lane, from 0 to 1."""
        if not self.share:
            raise BlemishError(f"The mask {path} is all black where the road is surveyed. Paint the lane white.")
        self.mask_at = lru_cache(maxsize=4)(
            lambda size: cv2.resize(self._mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
        )

    def clip(self, boxes: Boxes, size: Size) -> tuple[Boxes, Floats]:
        """Clip boxes to the lane in a frame of (width, height), dropping those outside it.

        Return the N remaining boxes, and the (N,) share of each that is lane.
        """
        corners, shares = boxes.corners.copy(), np.zeros(len(boxes))
        for index, (x0, y0, x1, y1) in enumerate(boxes.corners.round().astype(int).tolist()):
            inside = self.mask_at(size)[y0:y1, x0:x1]
            if lane := np.count_nonzero(inside):
                left, top, width, height = cv2.boundingRect(inside)
                corners[index] = x0 + left, y0 + top, x0 + left + width, y0 + top + height
                shares[index] = lane / (width * height)
        return Boxes(corners, boxes.classes, boxes.scores)[shares > 0], shares[shares > 0]

    def clip_outline(self, polygon: Floats, size: Size) -> Floats | None:
        """Return the part of a polygon that lies on the lane, or None if none does."""
        x0, y0, x1, y1 = window = bounds(polygon.clip(0, size))
        inside = rasterised(polygon, window) & (self.mask_at(size)[y0:y1, x0:x1] > 0)
        return traced(inside) + np.array((x0, y0)) if inside.any() else None


def lane_share_in(windows: Sequence[Window], size: Size, lane: Lane | None) -> float:
    """Return the share of a frame's lane that the windows cover. Without a `lane`, the whole frame is lane."""
    small = fit_within(size, 512)
    covered = np.zeros(small[::-1], bool)
    for x0, y0, x1, y1 in (np.array(windows) * small[0] / size[0]).round().astype(int).tolist():
        covered[y0:y1, x0:x1] = True
    is_lane = lane.mask_at(small) > 0 if lane else np.ones_like(covered)
    return float((covered & is_lane).sum() / max(1, is_lane.sum()))
