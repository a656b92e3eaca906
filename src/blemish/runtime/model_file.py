"""The model file: an ONNX graph, and metadata that says how to use it. `docs/model-file.md` specifies it."""

import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from blemish.core.errors import BlemishError
from blemish.core.results import Task

FORMAT_VERSION = 1
MODEL_FILE = "model.onnx"
WEIGHTS_FILE = "weights.safetensors"
CARD_KEY = "blemish"
IMAGES_KEY = "blemish_images"
NMS_IOU = 0.5

Metadata = TypeVar("Metadata")
Precision = Literal["int8", "float"]


class Card(msgspec.Struct, kw_only=True, frozen=True):
    format_version: int = FORMAT_VERSION
    task: Task
    network: str
    classes: tuple[str, ...]
    input_size: tuple[int, int]
    """Width and height."""
    resize: Literal["stretch"] = "stretch"
    bit_depth: int | None = None
    good_class: str | None = None
    score_threshold: float = 0.25
    """A box that scores this or more is a defect."""
    nms_iou: float = NMS_IOU
    precision: Precision = "float"
    source_classes: dict[str, str] = {}
    """The training data's class names, and what each became."""
    group_pattern: str | None = None
    validation: dict[str, float] = {}
    graph_bytes: int = 0
    graph_crc32: int = 0
    """Of the file's first `graph_bytes` bytes, which hold all but the metadata."""


class _Versioned(msgspec.Struct):
    format_version: int


def model_path(model: str | os.PathLike[str]) -> Path:
    """The model file that a run folder or a path means."""
    path = Path(model)
    if path.is_file():
        return path
    if (path / MODEL_FILE).is_file():
        return path / MODEL_FILE
    if (path / WEIGHTS_FILE).is_file():
        raise BlemishError(f"{path} has weights but no {MODEL_FILE}. Run `blemish export {path}` to finish it.")
    cause = f"{path} holds no {MODEL_FILE}" if path.is_dir() else f"{path} does not exist"
    raise BlemishError(f"{cause}. Give a run folder or an .onnx file that `blemish train` made.")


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


def check_intact(content: bytes, card: Card, origin: Path) -> None:
    if zlib.crc32(memoryview(content)[: card.graph_bytes]) != card.graph_crc32:
        raise BlemishError(f"{origin} is damaged or was edited: its checksum is wrong. Copy or export it again.")


def with_metadata(graph: bytes, card: Card, images: Mapping[str, str]) -> bytes:
    """A model file from a serialised ONNX model without metadata. `images` gives the split of each digest."""
    card = msgspec.structs.replace(card, graph_bytes=len(graph), graph_crc32=zlib.crc32(graph))
    entries = {CARD_KEY: msgspec.json.encode(card), IMAGES_KEY: msgspec.json.encode(images)}
    # Protocol buffers merge when joined, so the graph's own bytes stay as they were summed.
    return graph + b"".join(_field(14, _field(1, key.encode()) + _field(2, value)) for key, value in entries.items())


def _field(number: int, content: bytes) -> bytes:
    length, rest = bytearray(), len(content)
    while rest >= 0x80:
        length.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes((number << 3 | 2, *length, rest)) + content
