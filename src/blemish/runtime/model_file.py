"""The model file: an ONNX graph, and metadata that says how to use it. `docs/model-file.md` specifies it."""

import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from blemish.core.errors import BlemishError
from blemish.core.results import Task

FORMAT_VERSION = 1
MODEL_FILE = "model.onnx"
WEIGHTS_FILE = "weights.safetensors"
CARD_KEY = "blemish"
IMAGES_KEY = "blemish_images"
CHECKSUM_KEY = "blemish_crc32"
NMS_IOU = 0.5
MAX_ESCAPE = 0.05
MAX_OVERKILL = 0.02
SHIPPED_WEIGHTS = Path(__file__).parent.with_name("weights")
BUNDLED = ("pavement",)
OUTSIDE_WEIGHTS = b"location"
"""ONNX's key for weights in another file. A model file never holds these bytes."""

_CHECKSUM_DIGITS = 8
_Pixel = Annotated[int, msgspec.Meta(ge=0)]

Metadata = TypeVar("Metadata")
Precision = Literal["int8", "float"]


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


class Familiar(msgspec.Struct, kw_only=True, frozen=True):
    """What the training images look like. `runtime/familiarity.py` measures against it."""

    mean: list[float]
    whitening: list[list[float]]
    brightness: tuple[float, float]
    least_sharpness: float
    most_blank: tuple[float, float, float, float] | None = None
    """The largest shares of a view that may be black, white, of one shade, and without fine detail."""


class Card(msgspec.Struct, kw_only=True, frozen=True):
    format_version: int = FORMAT_VERSION
    task: Task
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
    calibration: tuple[float, float] = (1.0, 0.0)
    """The slope and offset that are applied to logits."""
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
    familiar: Familiar | None = None

    def changed(self, **changes: Any) -> "Card":
        return msgspec.structs.replace(self, **changes)


class _Versioned(msgspec.Struct):
    format_version: int


def located(model: str | os.PathLike[str]) -> Path:
    """A bundled model's name means that model, unless a run of the user's own has the name."""
    path = Path(model)
    is_own = any((path / name).is_file() for name in (MODEL_FILE, WEIGHTS_FILE))
    return SHIPPED_WEIGHTS / path if str(path) in BUNDLED and not is_own else path


def model_path(model: str | os.PathLike[str]) -> Path:
    """The model file that a run folder, a path or a bundled model's name means."""
    path = located(model)
    if path.is_file():
        return path
    if (path / MODEL_FILE).is_file():
        return path / MODEL_FILE
    if (path / WEIGHTS_FILE).is_file():
        raise BlemishError(f"{path} has weights but no {MODEL_FILE}. Run `blemish export {path}` to finish it.")
    cause = f"{path} holds no {MODEL_FILE}" if path.is_dir() else f"{path} does not exist"
    raise BlemishError(f"{cause}. Give a run folder, an .onnx file or a bundled model: {', '.join(BUNDLED)}.")


def check_target(out: Path) -> None:
    """For a copy of a model, which must not take the place of a run's own."""
    if out.suffix.lower() != ".onnx":
        raise BlemishError(f"{out} does not end in .onnx. Name the model file to write.")
    if out.name.lower() == MODEL_FILE and out.with_name(WEIGHTS_FILE).exists():
        raise BlemishError(f"{out} is the model that its report describes. Choose another --out.")


def parse_metadata(text: str | None, origin: Path, kind: type[Metadata]) -> Metadata:
    if text is None:
        raise BlemishError(f"{origin} was not made by Blemish. Give a model from `blemish train` or `blemish export`.")
    try:
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            cause = f"{origin} has format version {version}, and this Blemish reads up to {FORMAT_VERSION}"
            raise BlemishError(f"{cause}. Upgrade Blemish.")
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise BlemishError(f"{origin} is damaged: {error}. Copy or export it again.") from error


def _checksum(content: bytes) -> bytes:
    return b"%08x" % zlib.crc32(memoryview(content)[:-_CHECKSUM_DIGITS])


def checksum(content: bytes) -> str:
    """The file's last bytes. They tell one model, with its thresholds and rules, from another."""
    return content[-_CHECKSUM_DIGITS:].decode("ascii", "replace")


def check_intact(content: bytes, origin: Path) -> None:
    if not content.endswith(_checksum(content)):
        raise BlemishError(f"{origin} is damaged or was edited: its checksum is wrong. Copy or export it again.")


def with_metadata(graph: bytes, card: Card, images: Mapping[str, str]) -> bytes:
    """A model file from a serialised ONNX model without metadata. `images` gives the split of each digest."""
    entries = {
        CARD_KEY: msgspec.json.encode(card.changed(graph_bytes=len(graph))).replace(OUTSIDE_WEIGHTS, rb"\u006cocation"),
        IMAGES_KEY: msgspec.json.encode(images),
        CHECKSUM_KEY: bytes(_CHECKSUM_DIGITS),
    }
    # Protocol buffers merge when joined, so the metadata can be replaced without parsing the graph.
    content = graph + b"".join(_field(14, _field(1, key.encode()) + _field(2, value)) for key, value in entries.items())
    return content[:-_CHECKSUM_DIGITS] + _checksum(content)


def _field(number: int, content: bytes) -> bytes:
    length, rest = bytearray(), len(content)
    while rest >= 0x80:
        length.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes((number << 3 | 2, *length, rest)) + content
