"""The line's cameras and products, from `line.toml` and from the options of `blemish serve`."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from blemish.core.errors import BlemishError
from blemish.serve.settings import Settings

DEFAULT_PRODUCT, DEFAULT_CAMERA = "default", "camera"

_NAME = re.compile(r"\w[\w .-]{0,63}")
_Table = TypeVar("_Table")


class _Strict(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    pass


class CameraConfig(_Strict, kw_only=True, frozen=True):
    """A table `[cameras.NAME]`."""

    source: str | int
    delay_ms: Annotated[float, Meta(ge=0, le=10_000)] | None = None
    """The longest time from taking a frame to its arrival. By default, one that suits the kind of camera."""
    loop: bool = False
    must_move: bool = False
    """Whether a trigger is refused if nothing in the picture has moved since the last one."""
    features: dict[str, bool | int | float | str] = {}
    """Settings to write to a GenICam or USB camera, in order."""


class ModelConfig(_Strict, kw_only=True, frozen=True):
    """A model, its shadow and its rules. In `[products.NAME.cameras.NAME]`, what is left out is the product's."""

    model: str | None = None
    shadow: str | None = None
    rules: dict[str, Any] = {}


class ProductConfig(ModelConfig, kw_only=True, frozen=True):
    """A table `[products.NAME]`."""

    number: Annotated[int, Meta(ge=1, le=65535)]
    """What the PLC calls the product."""
    cameras: dict[str, ModelConfig] = {}


class LineConfig(_Strict, kw_only=True, frozen=True):
    """The whole of `line.toml`."""

    modbus: str | int | None = None
    mqtt: str | None = None
    triggered: bool | None = None
    timeout_ms: Annotated[float, Meta(ge=10, le=60_000)] = 2000
    """How long after a trigger, or a free-running frame, a verdict may still be a pass."""
    cameras: dict[str, CameraConfig] = {}
    products: dict[str, ProductConfig] = {}


@contextmanager
def naming_place(path: Path | None, table: str) -> Iterator[None]:
    """Begin the message of an error in the block with the file and the table that caused it, if there is a file."""
    try:
        yield
    except (BlemishError, msgspec.ValidationError) as error:
        place = f"{path}, [{table}]: " if table else f"{path}: "
        raise BlemishError(f"{place if path else ''}{str(error).replace('`$.', '`').rstrip('.')}.") from error


def line_config(settings: Settings) -> LineConfig:
    """Return the file's settings, if there is one, under the options. There is at least one product."""
    line = _read(settings.config) if settings.config else LineConfig()
    options = {name: getattr(settings, name) for name in ("modbus", "mqtt", "triggered")}
    line = replace(line, **{name: value for name, value in options.items() if value is not None})
    if settings.camera is not None:
        if line.cameras:
            raise BlemishError(f"{settings.config} has cameras of its own. Leave out --camera.")
        camera = CameraConfig(source=settings.camera, delay_ms=settings.camera_delay, loop=settings.loop)
        line = replace(line, cameras={DEFAULT_CAMERA: camera})
    elif settings.loop or settings.camera_delay is not None:
        raise BlemishError("--loop and --camera-delay go with --camera. In line.toml, write `loop` and `delay_ms`.")
    if not line.products:
        product = ProductConfig(number=1, shadow=str(settings.shadow) if settings.shadow else None)
        line = replace(line, products={DEFAULT_PRODUCT: product})
    elif settings.shadow:
        raise BlemishError(f"Give `shadow` under a product in {settings.config}, and leave out --shadow.")
    if not line.cameras and (line.triggered or line.modbus is not None):
        raise BlemishError("A trigger needs a camera. Give --camera, or [cameras] in a --config file.")
    _check_products(line, settings.config)
    return replace(line, triggered=line.modbus is not None if line.triggered is None else line.triggered)


def _read(path: Path) -> LineConfig:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise BlemishError(f"{path} is not TOML: {error}.") from error
    # Each table is checked by itself first, since msgspec's messages do not name a dictionary's keys.
    _check_tables(path, "cameras", document.get("cameras"), CameraConfig)
    if isinstance(products := document.get("products"), dict):
        for name, table in products.items():
            if isinstance(table, dict):
                _check_tables(path, f"products.{name}.cameras", table.get("cameras"), ModelConfig)
    _check_tables(path, "products", products, ProductConfig)
    with naming_place(path, ""):
        return msgspec.convert(document, LineConfig)


def _check_tables(path: Path, prefix: str, tables: object, kind: type[_Table]) -> None:
    for name, table in tables.items() if isinstance(tables, Mapping) else ():
        with naming_place(path, f"{prefix}.{name}"):
            if not _NAME.fullmatch(name):
                raise BlemishError("A name takes up to 64 letters, digits, spaces, dots and dashes")
            msgspec.convert(table, kind)


def _check_products(line: LineConfig, path: Path | None) -> None:
    numbered: dict[int, str] = {}
    for name, product in line.products.items():
        with naming_place(path, f"products.{name}"):
            if (other := numbered.setdefault(product.number, name)) != name:
                raise BlemishError(f"The number {product.number} is taken by {other}")
            if unknown := sorted(product.cameras.keys() - line.cameras.keys()):
                raise BlemishError(f"There is no camera `{unknown[0]}`. Add [cameras.{unknown[0]}], or correct it")
