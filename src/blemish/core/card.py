"""A model's card: all that its file says about how to use it. `docs/model-file.md` specifies each field."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from blemish.core.errors import BlemishError
from blemish.core.results import TaskName

FORMAT_VERSION = 1
NMS_IOU = 0.5
MAX_ESCAPE = 0.05
MAX_OVERKILL = 0.02
_Pixel = Annotated[int, msgspec.Meta(ge=0)]
_Positive = Annotated[float, msgspec.Meta(gt=0, lt=1e12)]
Precision = Literal["int8", "float"]
Calibration = tuple[float, float]
"""The slope and the offset that are applied to the logits of the network's scores."""
NEUTRAL_CALIBRATION: Calibration = (1.0, 0.0)


class Limits(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The largest defect of one class that a good part may have. A measure that is None has no limit."""

    length: _Positive | None = None
    """The length along the defect, in millimetres, or in pixels if the model has no scale."""
    width: _Positive | None = None
    """The width where the defect is widest, in the same unit."""
    area: _Positive | None = None
    """The area, in the square of that unit."""

    def scaled(self, factor: float) -> "Limits":
        """Return the limits in a unit of which there are `factor` in the present one."""
        length, width = self.length and self.length * factor, self.width and self.width * factor
        return Limits(length=length, width=width, area=self.area and self.area * factor**2)


class Rules(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """The factory's rules: what counts as a defect, and which images show one part."""

    region: tuple[_Pixel, _Pixel, _Pixel, _Pixel] | None = None
    """The area to inspect, as `x0, y0, x1, y1` in pixels, or None for the whole image.

    A detector or a segmenter ignores defects that lie wholly outside it, and an anomaly model the heat there. A
    classifier sees nothing else.
    """
    min_size: dict[str, Annotated[float, msgspec.Meta(ge=0)]] = {}
    """The smallest defect of each class, in pixels. A box whose longer side is shorter is ignored."""
    part_pattern: str | None = None
    """A regular expression. Files whose paths give the same match are shots of one part."""
    mm_per_pixel: _Positive | None = None
    """A segmenter's scale: the millimetres of surface in one pixel of an image."""
    allow: dict[str, Limits] = {}
    """A segmenter's limits, by class. A class that has none is not allowed at any size."""

    def judge_like(self, other: "Rules") -> bool:
        """Return whether other rules give every image the same verdict. A scale alone changes none."""
        unscaled = {} if self.allow else {"mm_per_pixel": other.mm_per_pixel}
        return msgspec.structs.replace(self, **unscaled) == other

    def changed(self, changes: Mapping[str, Any]) -> "Rules":
        """Return the rules with some fields replaced, from plain values. Raise a `BlemishError` if one is wrong.

        Limits that are kept mean the same defects as before: with a first scale they turn into millimetres, and
        without one into pixels.
        """
        try:
            new = msgspec.convert(msgspec.to_builtins(self) | msgspec.to_builtins(dict(changes)), Rules)
        except msgspec.ValidationError as error:
            raise BlemishError(f"A rule is wrong: {error}.") from error
        if "allow" in changes or bool(new.mm_per_pixel) == bool(self.mm_per_pixel):
            return new
        factor = (new.mm_per_pixel or 1) / (self.mm_per_pixel or 1)
        return msgspec.structs.replace(new, allow={name: own.scaled(factor) for name, own in self.allow.items()})


class Evidence(msgspec.Struct, frozen=True):
    """The risks of validation parts, and how many of each kind are independent.

    There is one risk for each independent part. Files from version 0.1 hold one for each image.
    """

    good: list[float] = []
    defective: list[float] = []
    good_groups: int = 0
    defective_groups: int = 0
    under_other_rules: bool = False
    """Whether the rules have changed since these parts were judged. If so, they support no ceiling."""


class Thresholds(msgspec.Struct, kw_only=True, frozen=True):
    """The risks at which a part passes or fails. Between them it goes to review.

    An image's risk is the score of a detector's strongest box, a classifier's probability of any defect, an
    anomaly score, or the score of a segmenter's strongest defect that is not within the limits.
    """

    pass_below: float = 0.5
    """An image passes if its risk is below this, and it is like the training images."""
    fail_from: float | None = 0.5
    """An image fails if its risk is this or more. None for a good-only model that may not fail a part yet."""
    max_escape: float = MAX_ESCAPE
    """The target for the share of defective parts that pass."""
    max_overkill: float = MAX_OVERKILL
    """The target for the share of good parts that fail."""
    has_overkill_target: bool = False
    """Whether the user chose `max_overkill`, which lets a model fail parts before it has seen a real defect."""
    escape_ceiling: float | None = None
    """With 95% confidence, the true escape rate is at most this. None where no ceiling is known."""
    overkill_ceiling: float | None = None
    """With 95% confidence, the true overkill rate is at most this. None where no ceiling is known."""
    more_defective_parts: int | None = None
    """How many more defective validation parts would bring `escape_ceiling` down to its target. None if not known."""
    more_good_parts: int | None = None
    """How many more good validation parts would bring `overkill_ceiling` down to its target. None if not known."""
    evidence: Evidence = msgspec.field(default_factory=Evidence)
    """The validation risks that the thresholds were set from, kept so that they can be set again without data."""


class OodStatistics(msgspec.Struct, kw_only=True, frozen=True):
    """What the training images look like, for the out-of-distribution check in `inference/ood.py`."""

    mean: list[float]
    """The mean of the network's `features` output on a compressed scale, (F,)."""
    whitening: list[list[float]]
    """The matrix, (F, F), that scales the distance from `mean` so that 1 is the limit."""
    brightness: tuple[float, float]
    """The lowest and highest mean brightness that an image may have."""
    least_sharpness: float
    """An unfamiliar image that is less sharp than this is called blurred. Far below it, none can fail."""
    most_blank: tuple[float, float, float, float] | None = None
    """The largest shares of a view that may be black, white, of one shade, and without fine detail."""


class Card(msgspec.Struct, kw_only=True, frozen=True):
    """All that a model file says about itself. `Model.card` holds it."""

    format_version: int = FORMAT_VERSION
    """The version of the file's format. A file that is newer than this Blemish is refused."""
    task: TaskName
    """What the model does: `classify`, `detect`, `anomaly` or `segment`."""
    network: str
    """The name of the network, as `blemish models` lists it."""
    classes: tuple[str, ...]
    """The class names, in the order of the network's outputs."""
    input_size: tuple[int, int]
    """The width and height of the network's input, in pixels."""
    resize: Literal["stretch"] = "stretch"
    """How an image is brought to `input_size`. It is always stretched, with no padding."""
    image_size: tuple[int, int] | None = None
    """The width and height of a typical training image, or of a tile if they were tiled."""
    tile_from: int | None = None
    """An image with this many pixels or more is cut into tiles of `image_size`."""
    aspect_ratios: tuple[float, float] | None = None
    """The least and greatest width over height among the training images, or their tiles."""
    bit_depth: int | None = None
    """How many bits the 16-bit training images used. None if they were 8-bit."""
    good_class: str | None = None
    """A classifier's class for parts without defects. A classifier that has none passes nothing."""
    good_only: bool = False
    """Whether a classifier was trained on good parts and synthetic defects alone."""
    calibration: Calibration = NEUTRAL_CALIBRATION
    """The slope and the offset for the scores' logits, fitted on validation images."""
    score_threshold: float = 0.25
    """Boxes that score this or more are listed."""
    nms_iou: float = NMS_IOU
    """Of two boxes of one class that overlap by more than this IoU, the weaker is dropped."""
    thresholds: Thresholds = msgspec.field(default_factory=Thresholds)
    """The risks at which a part passes or fails."""
    rules: Rules = msgspec.field(default_factory=Rules)
    """The factory's rules."""
    precision: Precision = "float"
    """Whether the graph computes in `int8` or `float`."""
    source_classes: dict[str, str] = {}
    """The training data's class names, and what each became."""
    group_pattern: str | None = None
    """The regular expression that kept related images in one split, which evaluation applies again."""
    validation: dict[str, float] = {}
    """This file's figures on the validation images, by name."""
    graph_bytes: int = 0
    """How many of the file's first bytes hold the graph. The metadata follows them."""
    familiar: OodStatistics | None = None
    """Statistics of the training images, for the out-of-distribution check. None turns the check off."""

    def changed(self, **changes: Any) -> "Card":
        """Return a copy with some fields replaced."""
        return msgspec.structs.replace(self, **changes)
