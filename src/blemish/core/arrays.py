"""Type aliases for arrays, sizes and windows, and even sampling of a sequence."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""An 8-bit image: (height, width, 3) in RGB, or (height, width) if it is grey."""
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

Size = tuple[int, int]
"""(width, height) in pixels."""
Window = tuple[int, int, int, int]
"""x0, y0, x1, y1 in pixels."""

_Item = TypeVar("_Item")


def evenly_spaced(items: Sequence[_Item], count: int) -> Sequence[_Item]:
    """Return at most `count` of the items at equal steps, starting with the first."""
    return items[:: -(-len(items) // count) or 1]
