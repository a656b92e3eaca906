"""A model's card: all that its file says about how to use it. `docs/model-file.md` specifies each field."""

from typing import Annotated, Any, Literal

import msgspec

from blemish.core.results import TaskName

FORMAT_VERSION = 1
NMS_IOU = 0.5
MAX_ESCAPE = 0.05
MAX_OVERKILL = 0.02
_Pixel = Annotated[int, msgspec.Meta(ge=0)]
Precision = Literal["int8", "float"]
Calibration = tuple[float, float]
"""The slope and the offset that are applied to the logits of the network's scores."""
NEUTRAL_CALIBRATION: Calibration = (1.0, 0.0)


class Rules(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """What the factory counts as a defect, and as a part."""

    region: tuple[_Pixel, _Pixel, _Pixel, _Pixel] | None = None
    """A detector ignores boxes that lie wholly outside it; a classifier sees nothing else."""
    min_size: dict[str, Annotated[float, msgspec.Meta(ge=0)]] = {}
    """By class: a box whose longer side has fewer pixels is ignored."""
    part_pattern: str | None = None
    """Files whose names give the same match are shots of one part."""


class Evidence(msgspec.Struct, frozen=True):
    """The risks of validation parts, and how many of each kind are independent.

    There is one risk for each independent part. Files from version 0.1 hold one for each image.
    """

    good: list[float] = []
    defective: list[float] = []
    good_groups: int = 0
    defective_groups: int = 0
    under_other_rules: bool = False
    """The rules have changed since these parts were judged, so they support no ceiling."""


class Thresholds(msgspec.Struct, kw_only=True, frozen=True):
    """On an image's risk: a detector's strongest box, or a classifier's chance of any defect."""

    pass_below: float = 0.5
    fail_from: float | None = 0.5
    """None for a model that has seen no real defect."""
    max_escape: float = MAX_ESCAPE
    max_overkill: float = MAX_OVERKILL
    escape_ceiling: float | None = None
    """With 95% confidence, the true rate is at most this. None where no ceiling is known."""
    overkill_ceiling: float | None = None
    more_defective_parts: int | None = None
    """How many more validation parts it takes to bring the ceiling down to its target."""
    more_good_parts: int | None = None
    evidence: Evidence = msgspec.field(default_factory=Evidence)


class OodStatistics(msgspec.Struct, kw_only=True, frozen=True):
    """What the training images look like. `runtime/familiarity.py` measures against it."""

    mean: list[float]
    whitening: list[list[float]]
    brightness: tuple[float, float]
    least_sharpness: float
    most_blank: tuple[float, float, float, float] | None = None
    """The largest shares of a view that may be black, white, of one shade, and without fine detail."""


class Card(msgspec.Struct, kw_only=True, frozen=True):
    format_version: int = FORMAT_VERSION
    task: TaskName
    network: str
    classes: tuple[str, ...]
    input_size: tuple[int, int]
    """Width and height."""
    resize: Literal["stretch"] = "stretch"
    image_size: tuple[int, int] | None = None
    """Of a typical training image, or of a tile."""
    tile_from: int | None = None
    """An image with this many pixels or more is cut into tiles of `image_size`."""
    aspect_ratios: tuple[float, float] | None = None
    """The least and greatest width over height among the training images, or their tiles."""
    bit_depth: int | None = None
    good_class: str | None = None
    good_only: bool = False
    """Trained on good parts and generated defects alone."""
    calibration: Calibration = NEUTRAL_CALIBRATION
    score_threshold: float = 0.25
    """Boxes that score this or more are listed."""
    nms_iou: float = NMS_IOU
    thresholds: Thresholds = msgspec.field(default_factory=Thresholds)
    rules: Rules = msgspec.field(default_factory=Rules)
    precision: Precision = "float"
    source_classes: dict[str, str] = {}
    """The training data's class names, and what each became."""
    group_pattern: str | None = None
    validation: dict[str, float] = {}
    graph_bytes: int = 0
    """The file's first bytes, which hold all but the metadata."""
    familiar: OodStatistics | None = None

    @property
    def task_name(self) -> str:
        """The key of its task in the tables of tasks. The file calls a model of good parts alone a classifier."""
        return "anomaly" if self.good_only else self.task

    def changed(self, **changes: Any) -> "Card":
        return msgspec.structs.replace(self, **changes)
