"""Names for the NumPy arrays that cross module borders."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""(height, width, 3), RGB."""
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

Size = tuple[int, int]
"""(width, height) in pixels."""
Window = tuple[int, int, int, int]
"""x0, y0, x1, y1 in pixels."""
