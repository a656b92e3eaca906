"""What a survey keeps of each frame."""

import msgspec
import numpy as np

from blemish.core.arrays import Size, Window
from blemish.core.boxes import Boxes
from blemish.road.footage import Place
from blemish.road.perspective import Convergence
from blemish.tasks.base import Outline


class Frame(msgspec.Struct, omit_defaults=True):
    """One row of the file: what was found in a frame, and how the frame relates to the one before."""

    name: str
    size: Size
    boxes: list[tuple[int, float, float, float, float, float]] = []
    """Each box's class index, score and corners."""
    outlines: list[tuple[bytes, float, float]] = []
    """From a segmenter, for each box: the polygon's points as float32, its width, and the error of that, in pixels."""
    tiles: int = 0
    shift: tuple[float, float] | None = None
    """The offset of its corner from that of the frame before, if that could be measured."""
    place: Place | None = None
    objection: str | None = None
    """Why the frame is out of distribution, if it is."""
    unseen: list[Window] = []
    """The areas that are out of distribution."""
    error: str | None = None
    checksum: int | None = None
    """The CRC-32 of its file. None for a frame of a video."""
    blank: bool = False
    texture_hash: bytes = b""
    convergence: Convergence | None = None

    def found(self) -> Boxes:
        """Return the boxes as arrays."""
        rows = np.array(self.boxes, float).reshape(-1, 6)
        return Boxes(rows[:, 2:], rows[:, 0].astype(int), rows[:, 1])

    def outlined(self) -> list[Outline]:
        """Return each box's outline, or none if the model is a detector."""
        return [Outline(np.frombuffer(points, np.float32).reshape(-1, 2), *widths) for points, *widths in self.outlines]
