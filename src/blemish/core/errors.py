"""The errors that a user is meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager

_EXTRAS = {
    **dict.fromkeys(
        (
            "torch",
            "torchvision",
            "timm",
            "onnx",
            "onnxruntime",
            "onnxscript",
            "onnx_ir",
            "safetensors",
            "scipy",
            "tomli_w",
        ),
        "train",
    ),
    **dict.fromkeys(("dask", "distributed"), "cluster"),
}


class BlemishError(Exception):
    """A request that is refused. The message gives the cause and the remedy."""


class UnreadableImageError(BlemishError):
    """One image cannot be read. Batches record it and go on."""


@contextmanager
def naming_missing_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get((error.name or "").partition(".")[0])) is None:
            raise
        remedy = f'In the Blemish folder, run: pip install ".[{extra}]"'
        raise BlemishError(f"This needs the {extra} extra, and {error.name} is missing. {remedy}") from error
