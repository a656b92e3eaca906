"""Trainable weights inside a calibrated model file, so that it can be fine-tuned wherever it is moved."""

import base64
import json
from pathlib import Path

from blemish.core.errors import BlemishError
from blemish.inference.model_file import CARD_KEY, MODEL_FILE, WEIGHTS_FILE, metadata_entry

WEIGHTS_KEY = "blemish_weights"

_LENGTH_BYTES = 8
"""A safetensors file begins with the length of its JSON header."""


def with_weights(graph: bytes, source: Path) -> bytes:
    """Add the weights of the run whose model file is `source`, as a metadata entry that later copies keep."""
    weights = source.with_name(WEIGHTS_FILE)
    if source.name != MODEL_FILE or not weights.is_file() or WEIGHTS_KEY.encode() in graph:
        return graph
    try:
        content = _without_notes(weights.read_bytes())
    except (ValueError, KeyError) as error:
        raise BlemishError(f"{weights} is damaged. Copy it again, or calibrate a copy of {source}.") from error
    return graph + metadata_entry(WEIGHTS_KEY, base64.b64encode(content))


def _without_notes(weights: bytes) -> bytes:
    """Remove a run's notes and its lists of images from a weights file, since a model file holds no file names."""
    end = _LENGTH_BYTES + int.from_bytes(weights[:_LENGTH_BYTES], "little")
    header = json.loads(weights[_LENGTH_BYTES:end])
    metadata = header["__metadata__"]
    metadata[CARD_KEY] = json.dumps(json.loads(metadata[CARD_KEY]) | {"notes": [], "images": {}, "files": {}})
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)  # keeps the tensors aligned
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text + weights[end:]
