"""Synthetic defects, such as cracks, pits and stains, painted onto any image.

Training paints them onto photographs of good parts, pretraining onto generated textures, and `synthetic` onto the
metal of the demo. Each kind has a painter, which draws a new random defect of that kind every time. A defect
multiplies the brightness under it, so the surface's own texture shows through.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, cast

import cv2
import numpy as np

from blemish.core.arrays import Floats, Pixels, Size
from blemish.data.dataset import Shape

_Painter = Callable[[int, np.random.Generator], Floats]
"""Takes a square's side, and returns the change of log brightness, (side, side). Negative values darken."""

_SUBPIXEL_BITS = 3


def noise(size: Size, grain: tuple[float, float], rng: np.random.Generator) -> Floats:
    """Return random values, (height, width), with a spread of about 1, smooth over `grain` pixels across and down."""
    coarse = rng.standard_normal((int(size[1] / grain[1]) + 2, int(size[0] / grain[0]) + 2), np.float32)
    return cast(Floats, cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC))


def between(low: float, high: float, rng: np.random.Generator) -> float:
    """Draw a number from a log-uniform distribution, in which each doubling is equally likely."""
    return float(low * (high / low) ** rng.random())


def blurred(values: Floats, spread: float) -> Floats:
    """Apply a Gaussian blur with a standard deviation of `spread` pixels."""
    return cast(Floats, cv2.GaussianBlur(values, (0, 0), spread))


def heading(rng: np.random.Generator) -> float:
    """Draw a direction in radians. Machines mark parts along or across the line more often than at a slant."""
    return rng.uniform(0, np.pi) if rng.random() < 0.6 else rng.integers(2) * np.pi / 2 + rng.normal(0, 0.08)


def _stroke(side: int, headings: Floats, thickness: float) -> Floats:
    """Return the mask of a line that takes one step in each of the `headings`, scaled to fit the square."""
    path = np.column_stack((np.cos(headings), np.sin(headings))).cumsum(0)
    path = side * (0.5 + 0.85 * (path - (path.min(0) + path.max(0)) / 2) / np.ptp(path, axis=0).max())
    mask, points = np.zeros((side, side), np.uint8), (path * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(mask, [points], False, 255, round(thickness), cv2.LINE_AA, _SUBPIXEL_BITS)
    return mask / np.float32(255)


def blob(side: int, roughness: float, softness: float, rng: np.random.Generator) -> Floats:
    """Return the mask of an oval patch with an uneven outline. `softness` is the width of its edge."""
    angle, steps = heading(rng), np.linspace(-1, 1, side, dtype=np.float32)
    along = steps * np.cos(angle) + steps[:, None] * np.sin(angle)
    across = (steps[:, None] * np.cos(angle) - steps * np.sin(angle)) * between(1, 2.5, rng)
    outline = noise((side, side), (side / 3, side / 3), rng) + 0.4 * noise((side, side), (side / 8, side / 8), rng)
    depth = 0.65 * (1 + roughness * outline.clip(-1.5, 1.5)) - np.hypot(along, across)
    return cast(Floats, (0.5 + depth / max(softness, 2 / side)).clip(0, 1))


def fading(side: int, rng: np.random.Generator) -> Floats:
    """Return factors around 1, which make a defect stronger in some places than in others."""
    grain = between(2, max(3, side / 3), rng)
    return (1 + rng.uniform(0, 0.5) * noise((side, side), (grain, grain), rng)).clip(0.15, 1.6)


def _lit_from_one_side(height: Floats, rng: np.random.Generator) -> Floats:
    """Return the light and shade, from -1 to 1, that a lamp in a random direction gives a height map."""
    slope = np.tensordot(rng.normal(size=2), np.gradient(height), 1)
    return cast(Floats, slope / max(np.abs(slope).max(), 1e-6))


def sign(bright_share: float, rng: np.random.Generator) -> int:
    """Draw 1 for a bright defect, or -1 for a dark one."""
    return 1 if rng.random() < bright_share else -1


def _pit(side: int, rng: np.random.Generator) -> Floats:
    body = blob(side, rng.uniform(0, 0.25), rng.uniform(0.1, 0.5), rng)
    rim = _lit_from_one_side(blurred(body, side / 10), rng) * rng.uniform(0, 0.5)
    return (sign(0.2, rng) * body + rim) * between(0.35, 1.6, rng)


def _crack(side: int, rng: np.random.Generator) -> Floats:
    turns = rng.normal(0, rng.uniform(0.3, 0.8), side // 3 + 4) + rng.normal(0, 0.1, side // 3 + 4).cumsum()
    line = _stroke(side, heading(rng) + turns, between(1, 2.8, rng))
    return -line * fading(side, rng) * between(0.25, 1.3, rng)


def _scratch(side: int, rng: np.random.Generator) -> Floats:
    headings = heading(rng) + np.linspace(-1, 1, 16) * rng.normal(0, 0.2)
    line = _stroke(side, headings, between(1, 2.8, rng))
    for _ in range(rng.choice((0, 0, 0, 1, 3))):
        line = np.maximum(line, rng.uniform(0.4, 1) * np.roll(line, rng.integers(side // 14 + 1, size=2), (0, 1)))
    return sign(0.65, rng) * line * fading(side, rng) * between(0.2, 0.9, rng)


def _stain(side: int, rng: np.random.Generator) -> Floats:
    body = blob(side, rng.uniform(0.1, 0.35), rng.uniform(0.15, 0.6), rng)
    return sign(0.25, rng) * body * fading(side, rng) * between(0.18, 0.8, rng)


def _crease(side: int, rng: np.random.Generator) -> Floats:
    width = between(1.2, max(1.5, side / 22), rng)
    headings = heading(rng) + rng.normal(0, 0.08, 12).cumsum()
    ridge = blurred(_stroke(side, headings, width), width)
    relief = _lit_from_one_side(ridge, rng) + rng.normal(0, 0.4) * ridge / ridge.max()
    return cast(Floats, relief * between(0.2, 0.7, rng))


def _chip(side: int, rng: np.random.Generator) -> Floats:
    body = blob(side, rng.uniform(0.15, 0.35), 0.03, rng)
    return body * (sign(0.25, rng) * between(0.35, 1.8, rng) + rng.uniform(0, 0.25) * noise((side, side), (2, 2), rng))


def _scuff(side: int, rng: np.random.Generator) -> Floats:
    grain = rng.permutation((between(1, 3, rng), between(1, 12, rng)))
    roughness = noise((side, side), (grain[0], grain[1]), rng) + rng.normal(0, 0.4)
    return blob(side, 0.25, 0.3, rng) * roughness * between(0.14, 0.45, rng)


PAINTERS: dict[str, tuple[_Painter, int, int]] = {
    "pit": (_pit, 6, 22),
    "crack": (_crack, 24, 220),
    "scratch": (_scratch, 24, 220),
    "stain": (_stain, 18, 150),
    "crease": (_crease, 40, 220),
    "chip": (_chip, 12, 80),
    "scuff": (_scuff, 24, 130),
}
"""Each kind's painter, and its least and greatest side in pixels."""


class Defect(NamedTuple):
    """A request for one defect."""

    kind: str
    """One of the names in `PAINTERS`."""
    least_side: float
    """The square that it is drawn in has a random side from this to `most_side`, in pixels."""
    most_side: float
    contrast: float | None = None
    """Its mean change of log brightness, negative for a dark defect. None leaves that to chance."""


def with_defects(pixels: Pixels, count: int, rng: np.random.Generator) -> tuple[Pixels, list[Shape]]:
    """Paint up to `count` defects of random kinds, sizes and contrasts, as `paint` does."""
    kinds = rng.choice(list(PAINTERS), count).tolist()
    return paint(pixels, [Defect(kind, *PAINTERS[kind][1:]) for kind in kinds], rng)


def paint(
    pixels: Pixels,
    defects: Iterable[Defect],
    rng: np.random.Generator,
    painters: Mapping[str, tuple[_Painter, int, int]] = PAINTERS,
    least_contrast: float = 1.2,
) -> tuple[Pixels, list[Shape]]:
    """Return a copy of an image, (height, width, 3), with the defects at random places, and a labelled box for each.

    A defect that would overlap another, or would not show against its surroundings, is left out. To show, it must
    change the pixels under it by `least_contrast` times their own spread.
    """
    marked, taken, shapes = pixels.copy(), np.zeros(pixels.shape[:2], bool), []
    for name, least, most, contrast in defects:
        side = min(round(between(least, most, rng)), *pixels.shape[:2])
        y, x = (int(rng.integers(extent - side + 1)) for extent in pixels.shape[:2])
        change, window = painters[name][0](side, rng), np.s_[y : y + side, x : x + side]
        core = np.abs(change) > 0.3 * np.abs(change).max()
        left, top, width, height = cv2.boundingRect(core.astype(np.uint8))
        box = np.s_[y + top : y + top + height, x + left : x + left + width]
        if not core.any() or taken[box].any():
            continue
        if contrast is not None:
            change = contrast * np.abs(change) / np.abs(change)[core].mean()
        before = marked[window].astype(np.float32)
        tint = 1 + rng.normal(0, 0.25, 3) * (name == "stain" and bool(np.ptp(before, axis=2).any()))
        after = ((before + 4) * np.exp(change[..., None] * tint) - 4).clip(0, 255)
        grey = before.mean(2)
        if np.abs(after.mean(2) - grey)[core].mean() > max(7.0, least_contrast * grey[core].std()):
            marked[window], taken[box] = after.round(), True
            shapes.append(Shape(name, x + left, y + top, x + left + width, y + top + height))
    return marked, shapes
