"""Tell a live picture from a frozen one."""

import zlib
from collections import deque

import cv2
import numpy as np

from blemish.core.arrays import Pixels

_REMEMBERED = 8
_NOISY_SHARE = 0.2
"""A sensor's noise changes more of the values than this. An encoder soon changes fewer of a frozen picture."""
_MOVED_LEVELS = 32
_MOTION_GRID, _MOTION_LEVELS = (16, 16), 12


class Freshness:
    """Says whether each frame is new. A sensor never gives the same pixels twice.

    A compressed stream does not repeat a frozen picture exactly, so its frames must show movement or lasting noise.
    """

    def __init__(self, is_compressed: bool) -> None:
        self._is_compressed, self._was_noisy = is_compressed, False
        self._digests: deque[int] = deque(maxlen=_REMEMBERED)
        self._last: Pixels | None = None

    def is_new(self, pixels: Pixels) -> bool:
        is_repeat = (digest := zlib.crc32(np.ascontiguousarray(pixels).data)) in self._digests
        if not is_repeat:
            self._digests.append(digest)
        last, self._last = self._last, pixels
        if not self._is_compressed or last is None or last.shape != pixels.shape:
            return not is_repeat
        change = cv2.absdiff(pixels, last)
        # A key frame changes everything, but only once.
        was_noisy, self._was_noisy = self._was_noisy, bool(np.count_nonzero(change) > _NOISY_SHARE * change.size)
        return not is_repeat and ((was_noisy and self._was_noisy) or bool(change.max() >= _MOVED_LEVELS))


class Motion:
    """Notices that parts come and go."""

    def __init__(self) -> None:
        self._now = self._claimed = np.zeros((*_MOTION_GRID, 3), np.uint8)
        self._has_moved = True

    def see(self, pixels: Pixels) -> None:
        self._now = np.asarray(cv2.resize(pixels, _MOTION_GRID, interpolation=cv2.INTER_AREA), np.uint8)
        self._has_moved |= bool(cv2.absdiff(self._now, self._claimed).max() >= _MOTION_LEVELS)

    def claim(self) -> bool:
        """Return whether anything has moved since the last call."""
        has_moved, self._has_moved, self._claimed = self._has_moved, False, self._now
        return has_moved
