"""The errors that a user is meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager

_EXTRAS = {
    **dict.fromkeys(("av", "genicam", "harvesters"), "camera"),
    **dict.fromkeys(("paho", "pymodbus"), "plc"),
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
    """Blemish refused a request, because of its arguments, its data or its files.

    The message names the cause and the remedy, and can be shown to an operator as it is.
    """


class UnreadableImageError(BlemishError):
    """An image cannot be read. Batch prediction records this in the image's result and continues."""


@contextmanager
def naming_missing_extra() -> Iterator[None]:
    """Turn the failed import of an optional package into a `BlemishError` that says which extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get((error.name or "").partition(".")[0])) is None:
            raise
        remedy = f'In the Blemish folder, run: pip install ".[{extra}]"'
        raise BlemishError(f"This needs the {extra} extra, and {error.name} is missing. {remedy}") from error
