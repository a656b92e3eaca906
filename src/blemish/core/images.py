"""Reading an image upright as 8-bit RGB, and resizing it. Training and prediction both come through here."""

import io
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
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
MAX_PAGES = 1000
MAX_FILE_BYTES = 2**30
FORMAT_NAMES = "JPEG, PNG, BMP, PPM, TIFF, WebP, AVIF, GIF or JPEG 2000"
BIT_DEPTHS = (8, 10, 12, 14, 16)

# Naming the formats keeps Pillow from handing a file to an outside program, as it does with PostScript.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "GIF", "JPEG2000")
_WHITE_IS_ZERO = 0
_PREVIEW_OR_MASK = 0b101  # bits of TIFF's NewSubfileType
_RAW_SIGNS = (ExifTags.Base.DNGVersion, ExifTags.Base.SubIFDs)
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, cv2.error)
"""What decoders raise for a bad file."""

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
    pages: int = 1
    """Of a TIFF, or frames of an animation. The other fields describe the first."""


def read_header(data: bytes) -> Header:
    with _as_unreadable():
        image = _open(data)
        pages = _page_numbers(image)
        image.seek(pages[0])
        return replace(_header(image), pages=len(pages))


def has_image_header(path: str) -> bool:
    """Say whether a file begins as one of the formats that can be decoded, whatever its name."""
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except _DAMAGE:
        return False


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
    page: int = 1,
) -> Picture:
    """Decode one page of an image, cut out `window` and stretch it to `size`.

    `bit_depth` says how many bits of a 16-bit file are used. With `grey`, the pixels have no colour axis.
    """
    return _read(source, size, bit_depth, grey, window, slice(page - 1, page))[0]


def read_pages(
    source: ImageSource, size: Size | Sizer | None = None, bit_depth: int | None = None, window: Window | None = None
) -> list[Picture]:
    """Decode every page of a TIFF, or frame of an animation, as `read_image` does one. Other images have one page."""
    return _read(source, size, bit_depth, False, window, slice(None))


def _read(
    source: ImageSource,
    size: Size | Sizer | None,
    bit_depth: int | None,
    grey: bool,
    window: Window | None,
    pages: slice,
) -> list[Picture]:
    sizer = size if callable(size) else lambda _original: size
    pictures, held = [], 0
    with _as_unreadable():
        for values, original in _decode(source, None if window else sizer, grey, pages):
            pixels = _eight_bit(values if window is None else cut_out(values, window), bit_depth)
            if wanted := sizer(original):
                if (held := held + wanted[0] * wanted[1]) > MAX_PIXELS:
                    raise _too_many_pixels()
                pixels = resize(pixels, wanted)
            if grey != (pixels.ndim == 2):
                pixels = cast(Pixels, cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if grey else cv2.COLOR_GRAY2RGB))
            pictures.append(Picture(np.ascontiguousarray(pixels), original))
    return pictures


def cut_out(values: NDArray[Any], window: Window) -> NDArray[Any]:
    if window[2] > values.shape[1] or window[3] > values.shape[0]:
        raise UnreadableImageError(f"at {values.shape[1]}x{values.shape[0]} it does not hold the region {list(window)}")
    return values[window[1] : window[3], window[0] : window[2]]


def used_bits(source: ImageSource) -> int:
    """The smallest usual bit depth that holds the image's brightest value."""
    with _as_unreadable():
        brightest = max(int(values.max()) for values, _ in _decode(source, None, False, slice(None)))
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
        raise UnreadableImageError(f"not a {FORMAT_NAMES} image; save it as one of those") from error
    except Image.DecompressionBombError as error:
        raise _too_many_pixels() from error
    except _DAMAGE as error:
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


def _page_numbers(image: Image.Image) -> list[int]:
    """Return the frames that hold pictures of their own, within the limits on pages and on their pixels together."""
    if image.format == "MPO" or not getattr(image, "is_animated", image.format == "TIFF"):
        # A JPEG's further pictures are previews, depth maps and gain maps. In a raw file, the first is a preview.
        _refuse_raw(image)
        return [0]
    numbers, pixels = [], 0
    for number in count():
        try:
            image.seek(number)
        except EOFError:
            break
        _refuse_raw(image)
        if (pixels := pixels + image.width * image.height) > MAX_PIXELS:
            raise _too_many_pixels()
        if number >= MAX_PAGES:
            raise UnreadableImageError(f"the image has more than the limit of {MAX_PAGES:,} pages")
        if not getattr(image, "tag_v2", {}).get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK:
            numbers.append(number)
    if getattr(image, "n_frames", number) != number:
        raise UnreadableImageError("the image is truncated or damaged")
    return numbers or [0]


def _refuse_raw(image: Image.Image) -> None:
    tags = getattr(image, "tag_v2", {})
    if tags.get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK and any(tag in tags for tag in _RAW_SIGNS):
        raise UnreadableImageError("a camera's raw file shows only a preview; save it as TIFF or PNG")


def _decode(source: ImageSource, sizer: Sizer | None, grey: bool, pages: slice) -> Iterator[tuple[NDArray[Any], Size]]:
    """Yield each page's upright values, (H, W) or (H, W, 3), and its size. A JPEG's values may be reduced already."""
    if isinstance(source, UnreadableImageError):
        raise source
    if isinstance(source, np.ndarray):
        yield _from_array(source), (source.shape[1], source.shape[0])
    elif isinstance(source, Image.Image):
        yield from _from_pages(source, None, pages)
    else:
        data = source if isinstance(source, bytes) else read_bytes(source)
        if (decoded := _from_jpeg(data, sizer, grey)) is not None:
            yield decoded
        else:
            yield from _from_pages(_open(data), data, pages)


def _from_pages(image: Image.Image, data: bytes | None, pages: slice) -> Iterator[tuple[NDArray[Any], Size]]:
    shown = image.tell()
    numbers = _page_numbers(image) if getattr(image, "is_animated", False) or data else [shown]
    for number in numbers[pages]:
        image.seek(number)
        values = _from_deep_file(image, data) if data and _needs_opencv(image) else _from_pillow(image)
        yield values, (values.shape[1], values.shape[0])
    image.seek(shown)


def _needs_opencv(image: Image.Image) -> bool:
    """Pillow drops the low bits of 16-bit colour, and stretches a PGM's values."""
    return (image.mode in ("RGB", "RGBA") or image.format == "PPM") and _header(image).deep


def _from_deep_file(image: Image.Image, data: bytes) -> NDArray[Any]:
    colours = cv2.IMREAD_COLOR_RGB if len(image.getbands()) > 1 else cv2.IMREAD_GRAYSCALE
    flags, page = colours | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION, image.tell()
    is_read, decoded = cv2.imdecodemulti(np.frombuffer(data, np.uint8), flags, range=(page, page + 1))
    if not is_read:
        raise UnreadableImageError("the image is truncated or damaged")
    # Both libraries turn a TIFF upright as they decode it.
    return decoded[0] if image.format == "TIFF" else _upright(decoded[0], _header(image).orientation)


def _from_jpeg(data: bytes, sizer: Sizer | None, grey: bool) -> tuple[Pixels, Size] | None:
    if (stored := jpeg.stored_size(data)) is None:
        return None
    size, is_grey = stored
    if size[0] * size[1] > MAX_PIXELS:
        raise _too_many_pixels()
    orientation = _header(_open(data)).orientation if jpeg.has_metadata(data) else 1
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
