"""A mask file's pixels: whether they are a mask at all, and which regions they mark."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from blemish.core.arrays import Pixels
from blemish.core.errors import UnreadableImageError
from blemish.core.images import read_bytes, read_header, read_image
from blemish.core.measurement import Region
from blemish.data.class_maps import MOST_CLASSES

Codes = NDArray[np.int32]
"""(H, W). A pixel's code is 0 for sound surface, a class number or grey level up to 255, or a colour as 0x1RRGGBB."""

COLOUR = 1 << 24

_WHITE = 255
_FEW_COLOURS = 16
_EDGE_CONTRAST = 48
_RINGING_REACH = 31  # pixels: JPEG disturbs the whole block that an edge lies in
_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class MaskImage:
    """A decoded mask, and whether its file format has lossy compression."""

    pixels: Pixels
    """The upright values: (H, W) for grey levels and palette indices, otherwise (H, W, 3)."""
    is_lossy: bool


def read_mask(path: Path) -> MaskImage:
    """Decode a mask without blending its values. Raise `UnreadableImageError` if that fails."""
    content = read_bytes(path)
    read_header(content)  # refuses unknown formats and too many pixels
    try:
        image = Image.open(io.BytesIO(content))
        if image.format in ("JPEG", "MPO", "AVIF") or content[12:16] == b"VP8 ":
            return MaskImage(_grey_if_so(read_image(content).pixels), is_lossy=True)
        return MaskImage(_values(ImageOps.exif_transpose(image)), is_lossy=False)
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise UnreadableImageError(str(error)) from error


def _values(image: Image.Image) -> Pixels:
    if image.mode in ("L", "F") or image.mode.startswith("I"):
        values = np.asarray(image)
        return (values if values.max() <= _WHITE else values * (_WHITE / values.max())).round().astype(np.uint8)
    if image.mode == "P" and "transparency" not in image.info:
        palette = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
        indices = np.asarray(image)
        used = palette[np.unique(indices).clip(max=len(palette) - 1)]
        if not palette[0].any() and len(used) <= _FEW_COLOURS and (used != used[:, :1]).any():
            return indices
    rgba = np.asarray(image.convert("RGBA"))
    colours, alpha = rgba[..., :3], rgba[..., 3]
    if alpha.min() == alpha.max():
        return _grey_if_so(colours)
    painted = (colours * (alpha[..., None] / _WHITE)).round().astype(np.uint8)
    return _grey_if_so(painted) if painted.any() else alpha


def _grey_if_so(colours: Pixels) -> Pixels:
    is_grey = (colours[..., 0] == colours[..., 1]).all() and (colours[..., 0] == colours[..., 2]).all()
    return np.ascontiguousarray(colours[..., 0] if is_grey else colours)


def _packed(pixels: NDArray[Any]) -> Codes:
    """Turn (H, W) or (H, W, 3) pixels into one code for each pixel."""
    values = pixels.astype(np.int32)
    if pixels.ndim == 2:
        return values
    is_grey = (values[..., 0] == values[..., 1]) & (values[..., 0] == values[..., 2])
    return np.where(is_grey, values[..., 0], COLOUR | values[..., 0] << 16 | values[..., 1] << 8 | values[..., 2])


def _strongest(values: NDArray[Any]) -> NDArray[Any]:
    return values if values.ndim == 2 else np.maximum(np.maximum(values[..., 0], values[..., 1]), values[..., 2])


def _contrast(pixels: Pixels) -> NDArray[Any]:
    """Return the range of values around each pixel, as (H, W)."""
    return _strongest(cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, _SQUARE))


def is_shaded(mask: MaskImage) -> bool:
    """Say whether too little of a picture is flat for it to be a mask."""
    return bool((_contrast(mask.pixels) <= mask.is_lossy * 4).mean() < 0.3)


def looks_drawn(mask: MaskImage) -> bool:
    """Say whether a picture is a few flat colours that vary only along their outlines, as no photograph is."""
    contrast = _contrast(mask.pixels)
    flat = contrast == 0
    if flat.mean() < 0.2:
        return False
    codes = _packed(mask.pixels)
    if not mask.is_lossy and len(np.unique(codes)) <= _FEW_COLOURS and flat.mean() > 0.5:
        return True
    counts = np.sort(np.unique(codes[flat], return_counts=True)[1])
    reach = np.ones((_RINGING_REACH,) * 2 if mask.is_lossy else (9, 9), np.uint8)
    near_edge = cv2.dilate((contrast >= _EDGE_CONTRAST).view(np.uint8), reach) > 0
    return bool(
        counts[-_FEW_COLOURS:].sum() >= 0.98 * counts.sum() and (~flat & ~near_edge).sum() <= 0.1 * (~flat).sum()
    )


def background_of(masks: Iterable[MaskImage]) -> int:
    """Return the code that stands for sound surface: the commonest along the masks' borders."""
    votes: Counter[int] = Counter()
    for mask in masks:
        rim = np.concatenate([mask.pixels[0], mask.pixels[-1], mask.pixels[:, 0], mask.pixels[:, -1]])
        codes, counts = np.unique(_packed(rim[None]), return_counts=True)
        votes[int(codes[counts.argmax()])] += 1
    commonest = max(votes, key=votes.__getitem__, default=0)
    return 0 if commonest <= MOST_CLASSES else commonest


def marked(mask: MaskImage, background: int = 0) -> Codes:
    """Return each pixel's code, without JPEG noise and the blended pixels of smoothed outlines."""
    codes = _packed(mask.pixels)
    if mask.is_lossy:
        return _thresholded(mask, background)
    drawn = codes != background
    present = np.unique(codes[drawn])
    if not len(present):
        return np.zeros_like(codes)
    solid = np.unique(codes[drawn & (_contrast(mask.pixels) == 0)])
    numbers = present[present <= MOST_CLASSES]
    if background == 0 and len(numbers) == len(present):
        return codes
    if background == 0 and present[len(numbers) :].tolist() == [_WHITE] and np.isin(numbers, solid).any():
        return np.where(codes == _WHITE, 0, codes)  # beside class numbers, 255 means "not judged", as in VOC
    is_few_colours = present.min() >= COLOUR and len(present) <= _FEW_COLOURS // 4
    if len(present) == 1 or len(solid) == len(present) or is_few_colours:
        return np.where(drawn, np.where(codes == 0, _WHITE, codes), 0).astype(np.int32)
    return _thresholded(mask, background)


def _thresholded(mask: MaskImage, background: int) -> Codes:
    """Mark the pixels that are nearer to the paint than to the background, each region in its nearest pure colour."""
    ground = (
        [background >> 16 & _WHITE, background >> 8 & _WHITE, background & _WHITE]
        if background >= COLOUR
        else [background] * 3
    )
    pixels = mask.pixels
    distance = _strongest(np.abs(pixels.astype(np.int16) - (ground if pixels.ndim == 3 else max(ground))))
    peak = int(distance.max())
    if peak < _EDGE_CONTRAST:
        if mask.is_lossy and peak > 0 and not background:
            raise UnreadableImageError("its values are too faint to tell from JPEG noise; save masks as PNG")
        return np.zeros(distance.shape, np.int32)
    inside = distance * 2 >= peak
    # A class painted in a darker shade counts too, where it stands apart and is too wide to be ringing.
    faint = cv2.morphologyEx((distance >= _EDGE_CONTRAST).view(np.uint8), cv2.MORPH_OPEN, _SQUARE)
    patches = cv2.connectedComponents(faint)[1]
    inside |= (faint > 0) & ~np.isin(patches, patches[inside])
    if pixels.ndim == 2:
        return np.where(inside, _WHITE, 0).astype(np.int32)
    count, components = cv2.connectedComponents(inside.view(np.uint8))
    sums = np.stack([np.bincount(components[inside], pixels[..., c][inside], count) for c in range(3)], -1)
    pure = _packed((sums * 2 >= sums.max(-1, keepdims=True))[None] * _WHITE)[0]
    return np.where(inside, pure[components], 0).astype(np.int32)


def regions(codes: Codes) -> Iterator[tuple[int, Region]]:
    """Yield the code and the pixels of each connected region. Pixels that touch at a corner are connected."""
    for code in np.unique(codes[codes != 0]).tolist():
        _, numbers, boxes, _ = cv2.connectedComponentsWithStats((codes == code).view(np.uint8))
        for number, (x, y, width, height, _) in enumerate(boxes[1:].tolist(), 1):
            yield code, Region(numbers[y : y + height, x : x + width] == number, x, y)
