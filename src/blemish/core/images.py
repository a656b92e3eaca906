"""Reading an image upright as 8-bit RGB, and resizing it. Training and prediction both come through here."""

import io
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from blemish.core import jpeg
from blemish.core.arrays import Pixels, Size, Window
from blemish.core.errors import UnreadableImageError

ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any] | UnreadableImageError
"""An error stands for a file that could not be fetched."""
Sizer = Callable[[Size], Size | None]
"""From the original size to the one that is wanted."""

MAX_PIXELS = 170_000_000
MAX_FILE_BYTES = 2**30
BIT_DEPTHS = (8, 10, 12, 14, 16)

# Naming the formats keeps Pillow from handing a file to an outside program, as it does with PostScript.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP")
_WHITE_IS_ZERO = 0

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit


@dataclass(frozen=True, slots=True)
class Picture:
    pixels: Pixels
    size: Size
    """Of the upright original, whatever size `pixels` has."""


@dataclass(frozen=True, slots=True)
class Header:
    size: Size
    """Upright."""
    orientation: int
    """The EXIF code, 1 to 8."""
    deep: bool
    """More than 8 bits a channel."""


def read_header(data: bytes) -> Header:
    with _as_unreadable():
        return _header(_open(data))


def is_unfinished(data: bytes) -> bool:
    """A PNG decodes without its last chunk, which only a writer that has finished adds."""
    return data.startswith(b"\x89PNG") and b"IEND" not in data[-64:]


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    with _as_unreadable():
        # Every call to the system gives up the interpreter lock and must queue for it again, so these are few.
        file = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            if (size := os.fstat(file).st_size) > MAX_FILE_BYTES:
                raise UnreadableImageError(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
            content = os.read(file, size)
            while len(content) < size and (more := os.read(file, size - len(content))):
                content += more
            return content
        finally:
            os.close(file)


def read_image(
    source: ImageSource,
    size: Size | Sizer | None = None,
    bit_depth: int | None = None,
    grey: bool = False,
    window: Window | None = None,
) -> Picture:
    """Decode, cut out `window` and stretch to `size`. `bit_depth` says how many bits of a 16-bit file are used.

    With `grey`, the pixels have no colour axis.
    """
    sizer = size if callable(size) else lambda _original: size
    with _as_unreadable():
        values, original = _decode(source, None if window else sizer, grey)
        pixels = _eight_bit(values if window is None else cut_out(values, window), bit_depth)
        if wanted := sizer(original):
            pixels = resize(pixels, wanted)
        if grey != (pixels.ndim == 2):
            pixels = cast(Pixels, cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if grey else cv2.COLOR_GRAY2RGB))
        return Picture(np.ascontiguousarray(pixels), original)


def cut_out(values: NDArray[Any], window: Window) -> NDArray[Any]:
    if window[2] > values.shape[1] or window[3] > values.shape[0]:
        raise UnreadableImageError(f"at {values.shape[1]}x{values.shape[0]} it does not hold the region {list(window)}")
    return values[window[1] : window[3], window[0] : window[2]]


def used_bits(source: ImageSource) -> int:
    """The smallest usual bit depth that holds the image's brightest value."""
    with _as_unreadable():
        brightest = int(_decode(source, None)[0].max())
    return next(depth for depth in BIT_DEPTHS if brightest < 2**depth)


def resize(pixels: Pixels, size: Size) -> Pixels:
    """Bilinear stretch that at most halves a side in one step, so that no pixel, and no thin crack, is skipped."""
    while (current := (pixels.shape[1], pixels.shape[0])) != size:
        step = (max(size[0], (current[0] + 1) // 2), max(size[1], (current[1] + 1) // 2))
        pixels = cast(Pixels, cv2.resize(pixels, step, interpolation=cv2.INTER_LINEAR))
    return pixels


def fit_within(size: Size, longest: int) -> Size:
    scale = min(1.0, longest / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise UnreadableImageError("not a JPEG, PNG, BMP, PPM, TIFF or WebP image") from error
    except Image.DecompressionBombError as error:
        raise _too_many_pixels() from error
    except (OSError, ValueError, SyntaxError, EOFError, cv2.error) as error:
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error)) from error


def _too_many_pixels() -> UnreadableImageError:
    return UnreadableImageError(f"the image has more than the limit of {MAX_PIXELS:,} pixels")


def _open(data: bytes) -> Image.Image:
    if not data:
        raise UnreadableImageError("the file is empty")
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise _too_many_pixels()
    return image


def _header(image: Image.Image) -> Header:
    # The base method reads what the header holds; PNG's own would decode the whole image to look further.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    orientation = orientation if orientation in range(1, 9) else 1
    turned = orientation >= 5 and image.format != "TIFF"  # Pillow gives a TIFF's size upright
    tiles = getattr(image, "tile", ())
    deep = image.mode.startswith("I") or any(";16" in str(tile.args) for tile in tiles)
    deep = deep or any(tile.codec_name == "ppm" and tile.args[-1] > 255 for tile in tiles)
    return Header(image.size[::-1] if turned else image.size, orientation, deep and image.format != "BMP")


def _decode(source: ImageSource, sizer: Sizer | None, grey: bool = False) -> tuple[NDArray[Any], Size]:
    """Upright values, (H, W) or (H, W, 3), at full size or reduced towards what `sizer` asks; and the original size."""
    if isinstance(source, UnreadableImageError):
        raise source
    if isinstance(source, np.ndarray):
        return _from_array(source), (source.shape[1], source.shape[0])
    if isinstance(source, Image.Image):
        values = _from_pillow(source)
        return values, (values.shape[1], values.shape[0])
    data = source if isinstance(source, bytes) else read_bytes(source)
    if (decoded := _from_jpeg(data, sizer, grey)) is not None:
        return decoded
    image = _open(data)
    header = _header(image)
    if not (header.deep and (image.mode in ("RGB", "RGBA") or image.format == "PPM")):
        return _from_pillow(image), header.size
    # Pillow drops the low bits of 16-bit colour, and stretches a PGM's values.
    colours = cv2.IMREAD_COLOR_RGB if len(image.getbands()) > 1 else cv2.IMREAD_GRAYSCALE
    deep = cv2.imdecode(np.frombuffer(data, np.uint8), colours | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION)
    if deep is None:
        raise UnreadableImageError("the image is truncated or damaged")
    # Both libraries turn a TIFF upright as they decode it.
    return (deep if image.format == "TIFF" else _upright(deep, header.orientation)), header.size


def _from_jpeg(data: bytes, sizer: Sizer | None, grey: bool) -> tuple[Pixels, Size] | None:
    if (stored := jpeg.stored_size(data)) is None:
        return None
    size, is_grey = stored
    if size[0] * size[1] > MAX_PIXELS:
        raise _too_many_pixels()
    orientation = read_header(data).orientation if jpeg.may_be_turned(data) else 1
    upright = size[::-1] if orientation >= 5 else size
    wanted = (sizer and sizer(upright)) or upright
    pixels = jpeg.decode(data, size, min(upright[0] / wanted[0], upright[1] / wanted[1]), grey or is_grey)
    return None if pixels is None else (_upright(pixels, orientation), upright)


def _from_pillow(image: Image.Image) -> NDArray[Any]:
    orientation = 1 if image.format == "TIFF" else _header(image).orientation
    if image.mode not in ("L", "RGB", "F") and not image.mode.startswith("I"):
        image = image.convert("RGBA").convert("RGB") if image.mode == "P" else image.convert("RGB")
    values = _upright(np.asarray(image), orientation)
    # Pillow inverts such a file of 8 bits, but not one of 16.
    is_deep_tiff = image.format == "TIFF" and image.mode.startswith("I;16")
    is_negative = is_deep_tiff and image.getexif().get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    return ~values if is_negative else values


def _from_array(array: NDArray[Any]) -> NDArray[Any]:
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))):
        raise UnreadableImageError(f"an array must be (height, width) or (height, width, 3), not {array.shape}")
    if array.dtype not in (np.uint8, np.uint16):
        raise UnreadableImageError(f"an array must be uint8 or uint16, not {array.dtype}")
    if array.ndim == 2:
        return array
    return array[..., 0] if array.shape[2] == 1 else array[..., :3]


def _upright(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation >= 5:
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values


def _eight_bit(values: NDArray[Any], bit_depth: int | None) -> Pixels:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "ui" or values.min() < 0:
        raise UnreadableImageError("floating-point and signed pixels have no known scale; save as 8 or 16 bits")
    brightest = int(values.max())
    if bit_depth is None and brightest < 2**14:
        raise UnreadableImageError(
            f"a 16-bit image whose brightest value is {brightest} may be dark or use fewer bits; give --bit-depth"
        )
    white = 2 ** (bit_depth or 16) - 1
    if brightest > white:
        raise UnreadableImageError(f"the value {brightest} does not fit {bit_depth or 16} bits; give --bit-depth")
    return cast(Pixels, cv2.convertScaleAbs(values.astype(np.uint16), alpha=255 / white))
