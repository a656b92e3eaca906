"""Random changes to training images: rotation, flips, zoom, brightness, contrast, colour and mosaics."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from blemish.core.arrays import Floats, Ints, Pixels, Size
from blemish.training.plan import Augmentation

Labelled = tuple[Pixels, NDArray[Any]]
"""An image and its boxes, (N, 5): corners in pixels, then the class index. For a segmenter, its class map, (H, W)."""

_TURNED_SHARE = 0.5
_SHIFT = 0.1
_ON_A_DEFECT = 0.6


def augment_image(pixels: Pixels, settings: Augmentation, rng: np.random.Generator) -> Pixels:
    """Augment an image for classification. The defect could be anywhere, so all of the image stays in the frame."""
    height, width = pixels.shape[:2]
    linear = _flips(settings, rng)
    sides = np.array((width, height), float)
    shift = np.zeros(2)
    if rng.random() < _TURNED_SHARE:
        linear = _rotation(settings.rotation, rng) @ linear
        fit = (sides / (np.abs(linear) @ sides)).min()
        linear = linear * min(fit, 1 - rng.uniform(0, settings.zoom))
        shift = rng.uniform(-0.5, 0.5, 2) * (sides - np.abs(linear) @ sides)
    matrix = _index_matrix(linear, sides / 2 + shift - linear @ sides / 2)
    warped = cv2.warpAffine(pixels, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
    return _relit(cast(Pixels, warped), settings, rng)


def augment_boxes(
    sources: Iterator[Labelled], size: Size, settings: Augmentation, rng: np.random.Generator
) -> Labelled:
    """Return one augmented picture with its boxes, from the first of `sources` and any that mosaic and mixup need."""
    pixels, boxes = compose(lay_out(sources, size, settings, rng), size, settings, rng)
    if settings.mixup and rng.random() < settings.mixup:
        other, more = compose(lay_out(sources, size, settings, rng), size, settings, rng)
        share = rng.uniform(0.4, 0.6)
        return cast(Pixels, cv2.addWeighted(pixels, share, other, 1 - share, 0)), np.concatenate((boxes, more))
    return pixels, boxes


def augment_crop(source: Labelled, size: Size, settings: Augmentation, rng: np.random.Generator) -> Labelled:
    """Return a randomly changed crop of an image and of its class map. Most crops are placed to show a defect."""
    pixels, numbers = source
    sides, extent, linear = np.array(pixels.shape[1::-1], float), np.array(size), _random_linear(settings, rng)[0]
    centre = rng.random(2) * sides
    if rng.random() < _ON_A_DEFECT and (marked := cv2.findNonZero(numbers)) is not None:
        places = marked.reshape(-1, 2).astype(int)
        classes = numbers[places[:, 1], places[:, 0]]
        # The class is drawn first, so that a pinhole is shown as often as the stain beside it.
        centre = rng.choice(places[classes == rng.choice(np.unique(classes))]) + rng.uniform(-0.4, 0.4, 2) * extent
    margin = np.minimum(extent / np.hypot(*linear), sides) / 2
    matrix = _index_matrix(linear, extent / 2 - linear @ centre.clip(margin, sides - margin))
    warped, numbers = (
        cv2.warpAffine(each, matrix, size, flags=flags, borderMode=cv2.BORDER_REFLECT)
        for each, flags in ((pixels, cv2.INTER_LINEAR), (numbers, cv2.INTER_NEAREST))
    )
    return _relit(cast(Pixels, warped), settings, rng), numbers


class Piece(NamedTuple):
    """One image's placement in a training picture: its point p lands at `linear @ p + offset` within `window`."""

    source: Labelled
    window: tuple[int, int, int, int]
    linear: Floats
    offset: Floats


def lay_out(sources: Iterator[Labelled], size: Size, settings: Augmentation, rng: np.random.Generator) -> list[Piece]:
    """Place the first of `sources` alone, or the first four as a mosaic, each with a random transform."""
    width, height = size
    windows = [(0, 0, width, height)]
    if rng.random() < settings.mosaic:
        x, y = (round(side * rng.uniform(0.25, 0.75)) for side in size)
        quarters = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        windows = [quarters[index] for index in rng.permutation(4)]
    return [_piece(next(sources), window, settings, rng) for window in windows]


def compose(pieces: Sequence[Piece], size: Size, settings: Augmentation, rng: np.random.Generator) -> Labelled:
    """Render the pieces into one picture of `size`, each relit at random, and return it with the visible boxes."""
    canvas, seen = np.empty((size[1], size[0], 3), np.uint8), []
    for (pixels, boxes), (x0, y0, x1, y1), linear, offset in pieces:
        window = (x1 - x0, y1 - y0)
        # A flat border: a mirrored one would show defects that have no box.
        fill = cv2.mean(pixels[::8, ::8])
        warped = cv2.warpAffine(
            pixels, _index_matrix(linear, offset), window, borderMode=cv2.BORDER_CONSTANT, borderValue=fill
        )
        canvas[y0:y1, x0:x1] = _relit(cast(Pixels, warped), settings, rng)
        seen.append(seen_in(boxes, linear, offset, np.array(window, float)) + np.array((x0, y0, x0, y0, 0)))
    return canvas, np.concatenate(seen)


def transposed(labelled: Labelled, turned_classes: Ints) -> Labelled:
    """Transpose an image and its boxes, which with a flip is a quarter turn. `turned_classes` maps the classes."""
    pixels, boxes = labelled
    if boxes.dtype == np.uint8:  # a class map
        return cast(Pixels, cv2.transpose(pixels)), np.append(0, 1 + turned_classes).astype(np.uint8)[boxes.T.copy()]
    turned = np.column_stack((boxes[:, (1, 0, 3, 2)], turned_classes[boxes[:, 4].astype(int)]))
    return cast(Pixels, cv2.transpose(pixels)), turned


def _piece(
    source: Labelled, window: tuple[int, int, int, int], settings: Augmentation, rng: np.random.Generator
) -> Piece:
    sides, extent = np.array(source[0].shape[1::-1], float), np.subtract(window[2:], window[:2])
    linear, scales = _random_linear(settings, rng)
    slack = np.abs(sides * scales - extent) / 2 + _SHIFT * extent * (settings.zoom > 0)
    shift = rng.uniform(-1, 1, 2) * slack
    if len(boxes := source[1]) and rng.random() < settings.focus:
        box = boxes[rng.integers(len(boxes))]
        room = np.abs(extent - (box[2:4] - box[:2]) * scales) / 2
        centring = linear @ (sides - box[:2] - box[2:4]) / 2
        shift = rng.uniform((centring - room).clip(-slack, slack), (centring + room).clip(-slack, slack))
    return Piece(source, window, linear, extent / 2 + shift - linear @ sides / 2)


def _random_linear(settings: Augmentation, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return a random zoom, flip and rotation as a matrix, (2, 2), and the zoom along each axis alone, (2,)."""
    zoom, aspect = (1 + settings.zoom) ** rng.uniform(-1, 1), rng.uniform(-0.5, 0.5) * np.array((1, -1))
    scales = zoom * (1 + settings.aspect) ** aspect
    linear = _flips(settings, rng) * scales
    return _rotation(settings.rotation, rng) @ linear if rng.random() < _TURNED_SHARE else linear, scales


def seen_in(boxes: Floats, linear: Floats, offset: Floats, window: Floats) -> Floats:
    """Transform boxes, (N, 5), clip them to a window of that width and height, and return those that still show."""
    centres = (boxes[:, :2] + boxes[:, 2:4]) / 2 @ linear.T + offset
    # A defect fills its box like an ellipse; enclosing the turned corners would fatten a thin crack's box.
    halves = np.sqrt(((boxes[:, 2:4] - boxes[:, :2]) / 2) ** 2 @ (linear**2).T)
    low, high = (centres - halves).clip(0, window), (centres + halves).clip(0, window)
    # A crack cut short is still a crack, but a sliver along its side shows nothing.
    needed = np.minimum(0.8 * halves, np.maximum(0.8 * halves.min(1, keepdims=True), 16))
    return np.column_stack((low, high, boxes[:, 4])).compress((high - low > needed).all(1), axis=0)


def _index_matrix(linear: Floats, offset: Floats) -> Floats:
    """Return a transform as OpenCV's (2, 3) matrix. OpenCV counts from pixel centres, and boxes from pixel corners."""
    return np.column_stack((linear, offset + linear.sum(1) / 2 - 0.5))


def _flips(settings: Augmentation, rng: np.random.Generator) -> Floats:
    allowed = np.array((settings.flip != "none", settings.flip == "both"))
    return np.diag(np.where(allowed & (rng.random(2) < 0.5), -1.0, 1.0))


def _rotation(degrees: float, rng: np.random.Generator) -> Floats:
    angle = math.radians(rng.uniform(-degrees, degrees))
    return np.array(((math.cos(angle), -math.sin(angle)), (math.sin(angle), math.cos(angle))))


def _relit(pixels: Pixels, settings: Augmentation, rng: np.random.Generator) -> Pixels:
    """Change an image's hue, saturation, brightness and contrast at random."""
    levels = np.arange(256)
    if settings.hue or settings.saturation:
        hues = (levels + 180 * rng.uniform(-settings.hue, settings.hue)) % 180
        saturations = (levels * (1 + settings.saturation) ** rng.uniform(-1, 1)).clip(0, 255)
        table = np.stack((hues, saturations, levels), -1).astype(np.uint8)[None]
        pixels = cast(Pixels, cv2.cvtColor(cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table), cv2.COLOR_HSV2RGB))
    brightness, contrast = 1 + rng.uniform(-1, 1, 2) * (settings.brightness, settings.contrast)
    mean = pixels[::8, ::8].mean()
    curve = ((levels - mean) * contrast + mean) * brightness
    return cast(Pixels, cv2.LUT(pixels, curve.round().clip(0, 255).astype(np.uint8)))
