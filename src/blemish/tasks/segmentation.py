"""A segmenter's prediction for one image."""

from dataclasses import dataclass

from blemish.core.arrays import Floats, Pixels, Size
from blemish.core.polygons import painted
from blemish.core.results import Allowance
from blemish.tasks.probability_maps import Defect, Maps


@dataclass(frozen=True)
class Segmentation:
    """The network's maps at first, and once calibrated only the defects in them, which take far less memory."""

    size: Size
    maps: Maps | None = None
    defects: tuple[tuple[Defect, Allowance], ...] = ()
    """The defects that the model is sure of, with the riskiest first."""
    faint: Defect | None = None
    """What gives the risk, if it is too faint to be among `defects`."""
    risk: float = 0.0

    @property
    def outlines(self) -> tuple[tuple[int, Floats], ...]:
        """Each defect's class number, from 1, and its polygon."""
        return tuple((1 + defect.index, defect.polygon) for defect, _ in self.defects)

    def class_map(self) -> Pixels:
        """Return each pixel's class number, (height, width), with 0 for sound surface."""
        return painted(self.outlines, self.size)
