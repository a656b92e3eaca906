"""The model file: an ONNX graph, and metadata that says how to use it. `docs/model-file.md` specifies it."""

import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from blemish.core.card import FORMAT_VERSION, Card
from blemish.core.errors import BlemishError

MODEL_FILE = "model.onnx"
WEIGHTS_FILE = "weights.safetensors"
CARD_KEY = "blemish"
IMAGES_KEY = "blemish_images"
CHECKSUM_KEY = "blemish_crc32"
SHIPPED_WEIGHTS = Path(__file__).parent.with_name("weights")
BUNDLED = ("pavement",)
OUTSIDE_WEIGHTS = b"location"
"""ONNX's key for weights in another file. A model file never holds these bytes."""

_CHECKSUM_DIGITS = 8

Metadata = TypeVar("Metadata")


class _Versioned(msgspec.Struct):
    format_version: int


def located(model: str | os.PathLike[str]) -> Path:
    """Return the folder of a bundled model's name, unless a run has that name. Return any other path as it is."""
    path = Path(model)
    is_own = any((path / name).is_file() for name in (MODEL_FILE, WEIGHTS_FILE))
    return SHIPPED_WEIGHTS / path if str(path) in BUNDLED and not is_own else path


def model_path(model: str | os.PathLike[str]) -> Path:
    """Return the model file that a run folder, a path or a bundled model's name refers to."""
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
    """Raise a `BlemishError` unless `out` suits a copy of a model: an `.onnx` file that is not a run's own."""
    if out.suffix.lower() != ".onnx":
        raise BlemishError(f"{out} does not end in .onnx. Name the model file to write.")
    if out.name.lower() == MODEL_FILE and out.with_name(WEIGHTS_FILE).exists():
        raise BlemishError(f"{out} is the model that its report describes. Choose another --out.")


def parse_metadata(text: str | None, origin: Path, kind: type[Metadata]) -> Metadata:
    """Decode JSON metadata from the file `origin` as `kind`. Refuse it if it is missing, damaged or too new."""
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
    """Return the checksum that ends a model file. It differs whenever the graph, thresholds or rules do."""
    return content[-_CHECKSUM_DIGITS:].decode("ascii", "replace")


def check_intact(content: bytes, origin: Path) -> None:
    """Raise a `BlemishError` if a model file's checksum does not match its content."""
    if not content.endswith(_checksum(content)):
        raise BlemishError(f"{origin} is damaged or was edited: its checksum is wrong. Copy or export it again.")


def with_metadata(graph: bytes, card: Card, images: Mapping[str, str]) -> bytes:
    """Return a model file's bytes, from a serialised ONNX graph, its card, and the split of each image's digest."""
    entries = {
        CARD_KEY: msgspec.json.encode(card.changed(graph_bytes=len(graph))).replace(OUTSIDE_WEIGHTS, rb"\u006cocation"),
        IMAGES_KEY: msgspec.json.encode(images),
        CHECKSUM_KEY: bytes(_CHECKSUM_DIGITS),
    }
    # Protocol buffers merge when joined, so the metadata can be replaced without parsing the graph.
    content = graph + b"".join(metadata_entry(key, value) for key, value in entries.items())
    return content[:-_CHECKSUM_DIGITS] + _checksum(content)


def metadata_entry(key: str, value: bytes) -> bytes:
    """Return the bytes that add one entry to `metadata_props` when they are appended to a serialised ONNX model."""
    return _field(14, _field(1, key.encode()) + _field(2, value))


def _field(number: int, content: bytes) -> bytes:
    """Encode one length-delimited protocol buffer field."""
    length, rest = bytearray(), len(content)
    while rest >= 0x80:
        length.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes((number << 3 | 2, *length, rest)) + content
