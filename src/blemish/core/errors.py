"""The errors that a user is meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager

_TRAINING_LIBRARIES = ("torch", "torchvision", "timm", "onnx", "onnxruntime", "safetensors", "tomli_w")


class BlemishError(Exception):
    """A request that is refused. The message gives the cause and the remedy."""


class UnreadableImageError(BlemishError):
    """One image cannot be read. Batches record it and go on."""


@contextmanager
def needing_train_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _TRAINING_LIBRARIES:
            raise
        remedy = 'In the Blemish folder, run: pip install ".[train]"'
        raise BlemishError(f"This needs the training extra, and {error.name} is missing. {remedy}") from error
