"""What a model says about one image."""

from typing import Any, Literal

import msgspec

TaskName = Literal["classify", "detect"]
Verdict = Literal["pass", "review", "fail"]
VERDICTS: tuple[Verdict, ...] = ("pass", "review", "fail")
"""The verdicts, from best to worst."""


def worst(*verdicts: Verdict) -> Verdict:
    """Return the worst of the verdicts: fail before review before pass."""
    return max(verdicts, key=VERDICTS.index)


class Detection(msgspec.Struct, frozen=True):
    """One defect that a model found in an image."""

    label: str
    """The name of the defect's class."""
    score: float
    """The model's confidence, from 0 to 1."""
    box: tuple[float, float, float, float]
    """The corners `x0, y0, x1, y1`, in pixels of the upright original image."""


class Result(msgspec.Struct, kw_only=True):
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
    """The defects that a detector found. It is empty for a classifier."""
    error: str | None = None
    """Why the image could not be read, or None if it could."""
    tiles: int = 0
    """How many tiles the image was cut into, or 0 if the model saw it whole."""
    part: str | None = None
    """The name of the part that the image shows, if the model has a pattern to take it from the path."""
    page: int = 1
    """The page of a TIFF, or frame of an animation, that has the worst verdict. The other fields describe it."""

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to built-in types, ready to be written as JSON.

        Returns:
            A dictionary with a key for each field. Each detection is a dictionary too.
        """
        row: dict[str, Any] = msgspec.to_builtins(self)
        return row
