"""What a person says of an image, and the checks on it. The review page and `blemish label` share both."""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from blemish.core.arrays import Size
from blemish.core.card import Card
from blemish.core.errors import BlemishError
from blemish.core.results import Result
from blemish.data.classes import GOOD, named, sounds_good
from blemish.data.dataset import LEARNS_FROM_BOXES, Shape

Decision = Literal["pass", "fail", "discarded"]
Tool = Literal["box", "outline"]
TOOLS: tuple[Tool, ...] = ("box", "outline")

_Name = Annotated[str, msgspec.Meta(max_length=100, pattern=r"\A[^\x00-\x1f\x7f]*\S[^\x00-\x1f\x7f]*\Z")]
_Outline = Annotated[tuple[tuple[float, float], ...], msgspec.Meta(min_length=3, max_length=500_000)]
_TASK_TOOLS: dict[str, tuple[Tool, ...]] = {"detect": ("box",), "segment": ("outline",)}


class StaleReviewError(BlemishError):
    """Somebody else has decided the image since the sender looked at it."""

    def __init__(self) -> None:
        super().__init__("This image was decided in the meantime. Look at that decision, and send yours again.")


class Box(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A defect that a person drew: its class, (x0, y0, x1, y1) in the image's pixels, and any outline."""

    label: _Name
    box: tuple[float, float, float, float]
    outline: _Outline | None = None

    def shape(self) -> Shape:
        """Return it as a data set holds it."""
        plain = Shape(self.label, *self.box)
        return plain.with_outline(self.outline) if self.outline else plain


class Review(msgspec.Struct, forbid_unknown_fields=True):
    """A person's answer: the `label` of the whole image, or all the `boxes` around its defects."""

    label: _Name | None = None
    boxes: Annotated[list[Box], msgspec.Meta(max_length=1000)] | None = None
    acceptable: bool = False
    """Whether the part is good in spite of its `boxes`, because they are within the limits."""

    @property
    def labels(self) -> list[str]:
        """The image's class as a list of one, or else the class of each box."""
        return [self.label] if self.label is not None else [drawn.label for drawn in self.boxes or ()]


class EditorSettings(msgspec.Struct, frozen=True):
    """What the editor offers for an image. The page knows nothing else of a model's task."""

    classes: tuple[str, ...]
    """The classes of defects."""
    good: str | None
    """The label of a good image, or None if images have only boxes, and a good one has none."""
    tools: tuple[Tool, ...]
    """What can be drawn."""
    proposes: bool
    """Whether the model's detections are shapes to start from. An anomaly model's only point the way."""


def editor_settings(card: Card) -> EditorSettings:
    """Return the editor's settings for the results of a model."""
    good = None if LEARNS_FROM_BOXES[card.task] else card.good_class or GOOD
    tools = _TASK_TOOLS.get(card.task, ())
    return EditorSettings(tuple(name for name in card.classes if name != good), good, tools, bool(tools))


def decision_of(review: Review | None, good: str | None) -> Decision:
    """Return what a review means for the part. None stands for a discarded image, and `good` is the good class."""
    if review is None:
        return "discarded"
    return "pass" if review.acceptable or review.labels == [] or review.label == (good or GOOD) else "fail"


def checked_review(review: Review, size: Size, editor: EditorSettings) -> Review:
    """Return a review with its classes spelled as known ones are and its shapes inside the image, or refuse it."""
    if review.label is not None and review.boxes is None and editor.good and not review.acceptable:
        return Review(named(review.label, [editor.good]) or _defect_class(review.label, editor.classes))
    if review.boxes is not None and review.label is None and editor.tools:
        boxes = [_clipped(drawn, _defect_class(drawn.label, editor.classes), size) for drawn in review.boxes]
        return Review(boxes=boxes, acceptable=review.acceptable)
    ways = ["a `label` for the whole image"] * bool(editor.good)
    ways += ["all the `boxes`, which are an empty list for a good part"] * bool(editor.tools)
    raise BlemishError(f"Send {' or '.join(ways)}, and nothing else.")


def corrects(review: Review, result: Result) -> bool:
    """Return whether a review differs from what the model said."""
    if review.boxes is None:
        return review.label != result.label
    drawn = [(own.label, own.outline or own.box) for own in review.boxes]
    found = [(own.label, own.outline or own.box) for own in result.detections]
    return drawn != found or result.verdict not in ("review", decision_of(review, None))


def _defect_class(label: str, classes: Sequence[str]) -> str:
    if (known := named(label, classes)) is None and sounds_good(label):
        raise BlemishError(f"{label!r} would be read as a name for good parts. Give the defect another name.")
    return known or label.strip()


def _clipped(drawn: Box, label: str, size: Size) -> Box:
    given = drawn.outline or (drawn.box[:2], drawn.box[2:])
    points = tuple((min(max(0.0, x), size[0]), min(max(0.0, y), size[1])) for x, y in given)
    xs, ys = zip(*points, strict=True)
    x0, y0, x1, y1 = (min(xs), min(ys), max(xs), max(ys)) if drawn.outline else (*points[0], *points[1])
    if x0 >= x1 or y0 >= y1:
        raise BlemishError(f"The box {list(drawn.box)} has no area inside the image.")
    return Box(label, (x0, y0, x1, y1), points if drawn.outline else None)
