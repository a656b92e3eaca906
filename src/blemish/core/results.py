"""What a model says about one image."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec

if TYPE_CHECKING:  # the command line imports this module, and must start without NumPy or OpenCV
    from PIL import Image

    from blemish.core.arrays import Floats, Pixels
    from blemish.core.heat_maps import HeatMap
    from blemish.core.images import ImageSource

TaskName = Literal["classify", "detect", "anomaly", "segment"]
Allowance = Literal["within", "near", "over"]
Verdict = Literal["pass", "review", "fail"]
VERDICTS: tuple[Verdict, ...] = ("pass", "review", "fail")
"""The verdicts, from best to worst."""


def worst(*verdicts: Verdict) -> Verdict:
    """Return the worst of the verdicts: fail before review before pass."""
    return max(verdicts, key=VERDICTS.index)


class Detection(msgspec.Struct, frozen=True, omit_defaults=True):
    """One defect that a model found in an image. Only a segmenter gives the fields after `box`."""

    label: str
    """The name of the defect's class."""
    score: float
    """The model's confidence, from 0 to 1."""
    box: tuple[float, float, float, float]
    """The corners `x0, y0, x1, y1`, in pixels of the upright original image."""
    outline: tuple[tuple[float, float], ...] | None = None
    """The points `x, y` of a polygon around the defect. Holes and separate pieces hang on it by lines of no width."""
    area_px: float | None = None
    """The area in pixels."""
    length_px: float | None = None
    """The length in pixels, from tip to tip along the defect's longest path."""
    width_px: float | None = None
    """The width in pixels, where the defect is widest."""
    total_length_px: float | None = None
    """The length in pixels with all branches added."""
    area_mm2: float | None = None
    """The area in square millimetres, if the model has a scale."""
    length_mm: float | None = None
    """The length in millimetres, if the model has a scale."""
    width_mm: float | None = None
    """The width in millimetres, if the model has a scale."""
    allowance: Allowance | None = None
    """Whether the defect is `within`, `near` or `over` the limits of its class. None if the class has no limits."""

    def __str__(self) -> str:
        if self.length_px is None:
            return f"{self.label} {self.score:.2f}"
        if self.length_mm is None:
            return f"{self.label} {self.length_px:.0f} x {self.width_px:.1f} px"
        return f"{self.label} {float(f'{self.length_mm:.3g}'):g} x {float(f'{self.width_mm:.2g}'):g} mm"


class Extras(NamedTuple):
    """What a result needs for its pictures. None of it is written to rows or logs."""

    heat: "HeatMap | None" = None
    pass_below: float = 0.5
    """The model's pass threshold, which sets the colours of a heat map."""
    bit_depth: int | None = None
    outlines: "tuple[tuple[int, Floats], ...] | None" = None
    """The class number and the exact polygon of each defect that a segmenter is sure of."""


class Result(msgspec.Struct, kw_only=True, dict=True):
    """A model's verdict on one image, and what it found there.

    An image that cannot be read also gets a result, with the verdict `review` and the cause in `error`.
    """

    image: str | None
    """The image's path as it was given, or None for an image from memory."""
    width: int | None = None
    """The width of the upright image in pixels, or None if it could not be read."""
    height: int | None = None
    """The height of the upright image in pixels, or None if it could not be read."""
    verdict: Verdict
    """What to do with the part: `pass`, `review` (a person should look at it) or `fail`."""
    reason: str
    """Why the image got this verdict, in a few words."""
    label: str | None = None
    """The predicted class. For a detector, the class of the strongest box that counts as a defect, if any."""
    score: float | None = None
    """The model's confidence in `label`, from 0 to 1."""
    detections: list[Detection] = msgspec.field(default_factory=list)
    """The defects that a detector or a segmenter found, or an anomaly model's hot regions. A classifier has none."""
    error: str | None = None
    """Why the image could not be read, or None if it could."""
    tiles: int = 0
    """How many tiles the image was cut into, or 0 if the model saw it whole."""
    part: str | None = None
    """The name of the part that the image shows, if the model has a pattern to take it from the path."""
    page: int = 1
    """The page of a TIFF, or frame of an animation, that has the worst verdict. The other fields describe it."""
    risk: float | None = None
    """The figure that the thresholds apply to: from 0 to 1, where higher is worse. None if it could not be read."""
    novelty: float | None = None
    """The distance from the training images. Above 1, the image is unfamiliar. None if it could not be read."""

    @cached_property
    def extras(self) -> Extras:
        return Extras()

    @cached_property
    def heat_map(self) -> "Floats | None":
        """An anomaly model's heat map: float32, (height, width), from 0 to 1 on one scale for all images.

        It is computed when it is first used. It is None for other tasks, and for an unreadable image.
        """
        return None if self.extras.heat is None else self.extras.heat.render()

    @cached_property
    def mask(self) -> "Pixels | None":
        """A segmenter's mask: uint8, (height, width), with 0 for sound surface and 1 for the model's first class.

        It is computed when it is first used. It is None for other tasks, and for an unreadable image.
        """
        from blemish.core.polygons import painted

        outlines = self.extras.outlines
        return None if outlines is None else painted(outlines, (self.width or 0, self.height or 0))

    def plot(self, image: "ImageSource", *, bgr: bool = False) -> "Image.Image":
        """Draw the verdict, the boxes or outlines, and any heat map on a copy of the image, as `predict --draw` does.

        Args:
            image: The image that was inspected, in any form that `predict` takes.
            bgr: An array's colours are in OpenCV's order, blue first.

        Returns:
            An RGB picture of the image's size, which `save("drawn.jpg")` writes and `numpy.asarray` converts.

        Raises:
            BlemishError: The image cannot be read.
        """
        from blemish.core.drawing import draw_result
        from blemish.core.images import as_source, read_image

        return draw_result(read_image(as_source(image, bgr), None, self.extras.bit_depth, page=self.page).pixels, self)

    def __reduce__(self) -> tuple[Any, ...]:
        # msgspec pickles only the fields, and a result from another process needs its heat map too.
        return *super().__reduce__(), {"extras": self.extras}

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to built-in types, ready to be written as JSON.

        Returns:
            A dictionary with a key for each field. Each detection is a dictionary too.
        """
        row: dict[str, Any] = msgspec.to_builtins(self)
        return row
