"""Find frames that repeat an earlier picture, as those of a frozen camera or a waiting vehicle do."""

from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from blemish.core.arrays import Pixels

_CELLS = 48
_FLAT = 0.1
"""The weakest detail that sets a bit, in grey levels, so that plain borders do not make two frames alike."""
_SAME_PICTURE = 0.62
"""The share of set bits that two hashes have in common. Unrelated pictures have about half."""
_BLOCKS = 4
_SAME_BLOCKS = 0.6
"""The share of signs that agree in the least similar quarter of the blocks. Unrelated blocks have about half."""
_WORDS = 2 * _CELLS**2 // 64


def texture_hash(thumbnail: Pixels) -> bytes:
    """Return a perceptual hash of a grey (height, width) picture, robust to compression and a burnt-in clock.

    It holds the signs of the mixed second derivative. That is blind to shading and to lines along either axis, such as
    lane markings, which stay in place while the vehicle moves.
    """
    cells = cv2.resize(thumbnail.astype(np.float32), (_CELLS + 1, _CELLS + 1), interpolation=cv2.INTER_AREA)
    detail = np.diff(np.diff(cells, axis=0), axis=1)
    return np.packbits([detail > _FLAT, detail < -_FLAT]).tobytes()


class DuplicateFinder:
    """Compares each frame's `texture_hash` with those of the last `remembered` different pictures."""

    def __init__(self, remembered: int) -> None:
        self._hashes = np.zeros((remembered, _WORDS), np.uint64)
        self._set_bits, self._numbers = np.zeros((2, remembered), int)
        self._count = 0

    def original_of(self, number: int, hashed: bytes) -> int:
        """Return the number of the frame that first showed this picture. If it is new, remember it as `number`."""
        words = np.frombuffer(hashed, np.uint64)
        set_bits, known = _bit_count(words), slice(self._count)
        # The ones added to both sides make two pictures without any detail equal.
        dice = (2 * _bit_count(self._hashes[known] & words) + 1) / (self._set_bits[known] + set_bits + 1)
        if dice.max(initial=0) >= _SAME_PICTURE and _agree_all_over(words, self._hashes[dice.argmax()]):
            return int(self._numbers[dice.argmax()])
        slot = self._count % len(self._hashes)
        self._hashes[slot], self._set_bits[slot], self._numbers[slot] = words, set_bits, number
        self._count += 1
        return number


def _agree_all_over(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> bool:
    """Return False if two hashes differ in a quarter of the picture, as when road moves beside the vehicle's body."""
    shape = (2, _BLOCKS, _CELLS // _BLOCKS, _BLOCKS, _CELLS // _BLOCKS)
    a, b = (np.unpackbits(words.view(np.uint8)).reshape(shape) for words in (first, second))
    same, opposite = ((a & signs).sum((0, 2, 4)) for signs in (b, b[::-1]))
    agreements = np.sort((same + 1) / (same + opposite + 1), axis=None)
    return bool(agreements[: len(agreements) // 4].mean() >= _SAME_BLOCKS)


def _bit_count(words: NDArray[np.uint64]) -> NDArray[np.int64]:
    return cast(NDArray[np.int64], np.bitwise_count(words).sum(-1, dtype=np.int64))
