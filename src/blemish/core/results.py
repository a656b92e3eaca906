"""What a model says about one image."""

from typing import Any, Literal

import msgspec

TaskName = Literal["classify", "detect"]
Verdict = Literal["pass", "review", "fail"]
VERDICTS: tuple[Verdict, ...] = ("pass", "review", "fail")
"""From best to worst."""


def worst(*verdicts: Verdict) -> Verdict:
    return max(verdicts, key=VERDICTS.index)


class Detection(msgspec.Struct, frozen=True):
    label: str
    score: float
    box: tuple[float, float, float, float]
    """`x0, y0, x1, y1` in pixels of the upright original image."""


class Result(msgspec.Struct, kw_only=True):
    image: str | None
    """The path as given; None for an image from memory."""
    width: int | None = None
    height: int | None = None
    verdict: Verdict
    reason: str
    label: str | None = None
    """The class, or that of the strongest box that counts as a defect."""
    score: float | None = None
    detections: list[Detection] = msgspec.field(default_factory=list)
    error: str | None = None
    """Why the image could not be read."""
    tiles: int = 0
    """How many tiles the image was cut into; 0 if it was seen whole."""
    part: str | None = None
    """The part that it shows, if the model has a pattern for that."""
    page: int = 1
    """The page of a TIFF, or frame of an animation, that has the worst verdict. The other fields describe it."""

    def to_dict(self) -> dict[str, Any]:
        row: dict[str, Any] = msgspec.to_builtins(self)
        return row
