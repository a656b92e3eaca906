"""Synthetic defects that are faint or have no clear edge, for the base weights to learn beside the plain ones.

A network of cracks or a cluster of pits gets one box, as a person would label it.
"""

from typing import cast

import cv2
import numpy as np

from blemish.core.arrays import Floats
from blemish.data.synthetic_defects import PAINTERS, between, blob, blurred, fading, heading, noise, sign


def _area(side: int, rng: np.random.Generator) -> Floats:
    """Return the mask of a patch that nearly fills the square."""
    wide = blob(side + side // 3 * 2, rng.uniform(0.05, 0.2), rng.uniform(0.1, 0.4), rng)
    return cast(Floats, cv2.resize(wide[side // 6 : -side // 6, side // 6 : -side // 6], (side, side)) * _rim(side))


def _rim(side: int) -> Floats:
    """Return a mask that falls to 0 at the square's edges, so that they leave no straight line."""
    ramp = np.minimum(1, 8 * (1 - np.abs(np.linspace(-1, 1, side, dtype=np.float32))))
    return cast(Floats, ramp * ramp[:, None])


def _crazing(side: int, rng: np.random.Generator) -> Floats:
    """Paint cracks along the borders of random cells, bent and partly closed."""
    cell = between(8, max(9, side / 4), rng)
    seeds = (rng.random((side, side)) > cell**-2).astype(np.uint8)
    cells = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)[1].astype(np.float32)
    steps = np.arange(side, dtype=np.float32)
    across, down = (each + cell / 10 * noise((side, side), (5, 5), rng) for each in (steps, steps[:, None]))
    bent = cv2.remap(cells, across, down, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    borders = (bent != np.roll(bent, 1, 0)) | (bent != np.roll(bent, 1, 1))
    is_open = noise((side, side), (cell, cell), rng) > rng.uniform(-2, -0.2)
    lines = blurred((borders & is_open).astype(np.float32), between(0.4, 1.1, rng))
    return -lines * _area(side, rng) * fading(side, rng) * between(0.3, 1.4, rng)


def _pitting(side: int, rng: np.random.Generator) -> Floats:
    """Paint a cluster of specks, which may be drawn out in one direction."""
    grain = between(1.5, 7, rng) * rng.permutation((1, between(1, 3, rng)))
    specks = (2 * (noise((side, side), (grain[0], grain[1]), rng) - rng.uniform(0.6, 1.5))).clip(0, 1)
    return cast(Floats, sign(0.2, rng) * specks * _area(side, rng) * between(0.15, 0.9, rng))


def _mottle(side: int, rng: np.random.Generator) -> Floats:
    """Paint an area that differs in roughness, and a little in tone."""
    grain = between(1.5, 14, rng) * rng.permutation((1, between(1, 5, rng)))
    texture = noise((side, side), (grain[0], grain[1]), rng) * rng.uniform(0.2, 1) + rng.normal(0, 0.9)
    return np.tanh(texture) * _area(side, rng) * between(0.1, 0.6, rng)


def _streak(side: int, rng: np.random.Generator) -> Floats:
    """Paint a soft, straight band, such as a roller or a dragged particle leaves."""
    width, steps = between(1.5, side / 7, rng), np.arange(side, dtype=np.float32) - side / 2
    band = np.exp(-((steps[:, None] / width) ** 2)) * (1 + 0.4 * noise((side, side), (side / 3, 3), rng))
    turn = cv2.getRotationMatrix2D((side / 2, side / 2), np.degrees(heading(rng)), 1)
    turned = cv2.warpAffine((band * _rim(side)).astype(np.float32), turn, (side, side))
    return sign(0.4, rng) * turned * between(0.12, 0.8, rng)


def _fissure(side: int, rng: np.random.Generator) -> Floats:
    """Paint a long, ragged crack with short branches."""
    mask, course = np.zeros((side, side), np.uint8), heading(rng)
    start, length = side / 2 - 0.42 * side * np.array((np.cos(course), np.sin(course))), side // 2
    for number in range(rng.integers(1, 5)):
        turns = course + rng.normal(0, 0.55, length) + 0.35 * noise((length, 1), (12, 1), rng)[0]
        points = start + 2 * np.column_stack((np.cos(turns), np.sin(turns))).cumsum(0)
        thickness = 1 if number else int(rng.integers(1, 3))
        cv2.polylines(mask, [points.astype(np.int32)], False, 255, thickness, cv2.LINE_AA)
        start, length, course = rng.choice(points), max(3, side // 14), course + rng.normal(0, 0.9)
    return cast(Floats, -mask.astype(np.float32) / 255 * fading(side, rng) * between(0.3, 1.3, rng))


def _speck(side: int, rng: np.random.Generator) -> Floats:
    return sign(0.4, rng) * blob(side, 0.2, 0.3, rng) * between(0.3, 1.2, rng)


ALL_PAINTERS = PAINTERS | {
    "crazing": (_crazing, 50, 280),
    "pitting": (_pitting, 40, 280),
    "mottle": (_mottle, 40, 280),
    "streak": (_streak, 30, 300),
    "fissure": (_fissure, 50, 320),
    "speck": (_speck, 5, 10),
}
"""The base weights' classes. Each has its painter, and its least and greatest side in pixels."""
