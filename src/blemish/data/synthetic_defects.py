"""Generated defects of many kinds and strengths, painted onto any surface."""

from collections.abc import Callable
from typing import cast

import cv2
import numpy as np

from blemish.core.arrays import Floats, Pixels, Size
from blemish.data.dataset import Shape

_Mark = Callable[[int, np.random.Generator], Floats]
"""From a square's side to the change of log brightness in it."""

_SUBPIXEL_BITS = 3


def noise(size: Size, grain: tuple[float, float], rng: np.random.Generator) -> Floats:
    """(height, width), smooth over `grain` pixels across and down, with a spread of about 1."""
    coarse = rng.standard_normal((int(size[1] / grain[1]) + 2, int(size[0] / grain[0]) + 2), np.float32)
    return cast(Floats, cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC))


def between(low: float, high: float, rng: np.random.Generator) -> float:
    """Each doubling between the two is equally likely."""
    return float(low * (high / low) ** rng.random())


def blurred(values: Floats, spread: float) -> Floats:
    return cast(Floats, cv2.GaussianBlur(values, (0, 0), spread))


def _heading(rng: np.random.Generator) -> float:
    """Machines mark parts along or across the line more often than at a slant."""
    return rng.uniform(0, np.pi) if rng.random() < 0.6 else rng.integers(2) * np.pi / 2 + rng.normal(0, 0.08)


def _stroke(side: int, headings: Floats, thickness: float) -> Floats:
    path = np.column_stack((np.cos(headings), np.sin(headings))).cumsum(0)
    path = side * (0.5 + 0.85 * (path - (path.min(0) + path.max(0)) / 2) / np.ptp(path, axis=0).max())
    mask, points = np.zeros((side, side), np.uint8), (path * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(mask, [points], False, 255, round(thickness), cv2.LINE_AA, _SUBPIXEL_BITS)
    return mask / np.float32(255)


def _blob(side: int, roughness: float, softness: float, rng: np.random.Generator) -> Floats:
    angle, steps = _heading(rng), np.linspace(-1, 1, side, dtype=np.float32)
    along = steps * np.cos(angle) + steps[:, None] * np.sin(angle)
    across = (steps[:, None] * np.cos(angle) - steps * np.sin(angle)) * between(1, 2.5, rng)
    outline = noise((side, side), (side / 3, side / 3), rng) + 0.4 * noise((side, side), (side / 8, side / 8), rng)
    depth = 0.65 * (1 + roughness * outline.clip(-1.5, 1.5)) - np.hypot(along, across)
    return cast(Floats, (0.5 + depth / max(softness, 2 / side)).clip(0, 1))


def _fading(side: int, rng: np.random.Generator) -> Floats:
    grain = between(2, max(3, side / 3), rng)
    return (1 + rng.uniform(0, 0.5) * noise((side, side), (grain, grain), rng)).clip(0.15, 1.6)


def _lit_from_one_side(height: Floats, rng: np.random.Generator) -> Floats:
    slope = np.tensordot(rng.normal(size=2), np.gradient(height), 1)
    return cast(Floats, slope / max(np.abs(slope).max(), 1e-6))


def _sign(bright_share: float, rng: np.random.Generator) -> int:
    return 1 if rng.random() < bright_share else -1


def _pit(side: int, rng: np.random.Generator) -> Floats:
    body = _blob(side, rng.uniform(0, 0.25), rng.uniform(0.1, 0.5), rng)
    rim = _lit_from_one_side(blurred(body, side / 10), rng) * rng.uniform(0, 0.5)
    return (_sign(0.2, rng) * body + rim) * between(0.35, 1.6, rng)


def _crack(side: int, rng: np.random.Generator) -> Floats:
    turns = rng.normal(0, rng.uniform(0.3, 0.8), side // 3 + 4) + rng.normal(0, 0.1, side // 3 + 4).cumsum()
    line = _stroke(side, _heading(rng) + turns, between(1, 2.8, rng))
    return -line * _fading(side, rng) * between(0.25, 1.3, rng)


def _scratch(side: int, rng: np.random.Generator) -> Floats:
    headings = _heading(rng) + np.linspace(-1, 1, 16) * rng.normal(0, 0.2)
    line = _stroke(side, headings, between(1, 2.8, rng))
    for _ in range(rng.choice((0, 0, 0, 1, 3))):
        line = np.maximum(line, rng.uniform(0.4, 1) * np.roll(line, rng.integers(side // 14 + 1, size=2), (0, 1)))
    return _sign(0.65, rng) * line * _fading(side, rng) * between(0.2, 0.9, rng)


def _stain(side: int, rng: np.random.Generator) -> Floats:
    body = _blob(side, rng.uniform(0.1, 0.35), rng.uniform(0.15, 0.6), rng)
    return _sign(0.25, rng) * body * _fading(side, rng) * between(0.18, 0.8, rng)


def _crease(side: int, rng: np.random.Generator) -> Floats:
    width = between(1.2, max(1.5, side / 22), rng)
    headings = _heading(rng) + rng.normal(0, 0.08, 12).cumsum()
    ridge = blurred(_stroke(side, headings, width), width)
    relief = _lit_from_one_side(ridge, rng) + rng.normal(0, 0.4) * ridge / ridge.max()
    return cast(Floats, relief * between(0.2, 0.7, rng))


def _chip(side: int, rng: np.random.Generator) -> Floats:
    body = _blob(side, rng.uniform(0.15, 0.35), 0.03, rng)
    return body * (_sign(0.25, rng) * between(0.35, 1.8, rng) + rng.uniform(0, 0.25) * noise((side, side), (2, 2), rng))


def _scuff(side: int, rng: np.random.Generator) -> Floats:
    grain = rng.permutation((between(1, 3, rng), between(1, 12, rng)))
    roughness = noise((side, side), (grain[0], grain[1]), rng) + rng.normal(0, 0.4)
    return _blob(side, 0.25, 0.3, rng) * roughness * between(0.14, 0.45, rng)


PAINTERS: dict[str, tuple[_Mark, int, int]] = {
    "pit": (_pit, 6, 22),
    "crack": (_crack, 24, 220),
    "scratch": (_scratch, 24, 220),
    "stain": (_stain, 18, 150),
    "crease": (_crease, 40, 220),
    "chip": (_chip, 12, 80),
    "scuff": (_scuff, 24, 130),
}
"""Each kind's painter, and its least and greatest side in pixels."""


def with_defects(pixels: Pixels, count: int, rng: np.random.Generator) -> tuple[Pixels, list[Shape]]:
    """A copy with `count` marks. One that would overlap another, or not show against its surroundings, is left out."""
    marked, taken, shapes = pixels.copy(), np.zeros(pixels.shape[:2], bool), []
    for name in rng.choice(list(PAINTERS), count).tolist():
        paint, least, most = PAINTERS[name]
        side = min(round(between(least, most, rng)), *pixels.shape[:2])
        y, x = (int(rng.integers(extent - side + 1)) for extent in pixels.shape[:2])
        change, window = paint(side, rng), np.s_[y : y + side, x : x + side]
        core = np.abs(change) > 0.3 * np.abs(change).max()
        left, top, width, height = cv2.boundingRect(core.astype(np.uint8))
        box = np.s_[y + top : y + top + height, x + left : x + left + width]
        if not core.any() or taken[box].any():
            continue
        before = marked[window].astype(np.float32)
        tint = 1 + rng.normal(0, 0.25, 3) * (name == "stain" and bool(np.ptp(before, axis=2).any()))
        after = ((before + 4) * np.exp(change[..., None] * tint) - 4).clip(0, 255)
        grey = before.mean(2)
        if np.abs(after.mean(2) - grey)[core].mean() > max(7.0, 1.2 * grey[core].std()):
            marked[window], taken[box] = after.round(), True
            shapes.append(Shape(name, x + left, y + top, x + left + width, y + top + height))
    return marked, shapes
