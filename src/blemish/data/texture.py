"""Texture features of 64x64 grey thumbnails, and how well those of two thumbnails agree.

Edges are the bold lines, such as a part's outline. Grain is the faint texture between them. Two parts can have the
same edges, but not the same grain.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import cv2
import numpy as np

from blemish.core.arrays import Flags, Floats, Pixels
from blemish.data.frames import SIDE, blurred, correlation, oriented

SIGNATURE_SIDE = 12

_PATCH, _MAX_SHIFT, _PATCH_STARTS = 18, 4, (5, 23, 41)
_EDGE_OVER_MEDIAN = 6.0
_MOSTLY_EDGES, _ONLY_EDGES = 0.6, 0.985
_MIN_GRAIN_MATCH, _MIN_GRAIN_MATCH_ON_PLAIN_BACKGROUND = 0.3, 0.7

_LOG = np.log(np.arange(256, dtype=np.float32) + 16)
_TAPER = np.sqrt(np.outer(*[np.hanning(SIGNATURE_SIDE + 2)[1:-1]] * 2)).astype(np.float32)


def signature(thumbnail: Pixels) -> Floats:
    """Return a coarse (12, 12) descriptor of unit length that ignores exposure. It is all zero for a blank image."""
    small = cv2.resize(cv2.LUT(thumbnail, _LOG), (SIGNATURE_SIDE, SIGNATURE_SIDE), interpolation=cv2.INTER_AREA)
    return _unit(_contrast_normalised(cast(Floats, small), 2.0, 0.3) * _TAPER)


class Texture:
    """The features of one thumbnail, each computed when it is first used. Arrays are (64, 64) unless stated."""

    def __init__(self, thumbnail: Pixels) -> None:
        self._log = cast(Floats, cv2.LUT(thumbnail, _LOG))

    @cached_property
    def _destriped(self) -> Floats:
        """The thumbnail without lines along its rows or columns, which a whole batch of parts can share."""
        values = self._log - cv2.blur(self._log, (1, 9))
        return cast(Floats, values - cv2.blur(values, (9, 1)))

    @cached_property
    def medium(self) -> Floats:
        """The contrast-normalised texture at half size: (32, 32), of unit length."""
        half = cv2.resize(self._destriped, (SIDE // 2, SIDE // 2), interpolation=cv2.INTER_AREA)
        return _unit(_contrast_normalised(cast(Floats, half), 2.5, 0.05))

    @cached_property
    def fine(self) -> Floats:
        """The contrast-normalised texture at full size."""
        return _contrast_normalised(self._destriped, 2.5, 0.05)

    @cached_property
    def high_pass(self) -> Floats:
        """The high frequencies at their own strength, so that edges outweigh the grain."""
        return self._log - blurred(self._log, 1.0)

    @cached_property
    def _energy(self) -> Floats:
        return blurred(self.high_pass**2, 1.0)

    @cached_property
    def _edges(self) -> Flags:
        return self._energy > _EDGE_OVER_MEDIAN * np.median(self._energy)

    @cached_property
    def edge_share(self) -> float:
        """The share of the high frequencies' energy that lies in edges."""
        return float((self.high_pass[self._edges] ** 2).sum() / max((self.high_pass**2).sum(), 1e-9))

    @cached_property
    def is_enclosed(self) -> bool:
        """Whether no edge runs out of the frame, as when a whole part lies on a background."""
        return bool(max(self._energy[[0, -1]].max(), self._energy[:, [0, -1]].max()) < self._energy.mean())

    @cached_property
    def grain(self) -> Floats:
        """The contrast-normalised texture between the edges, and zero on them."""
        near_edge = cv2.dilate(self._edges.astype(np.uint8), np.ones((3, 3), np.uint8))
        grain = self.high_pass - cv2.blur(self.high_pass, (3, 3))
        return cast(Floats, np.where(near_edge, 0, grain / np.sqrt(blurred(grain**2, 1.5) + 1e-6)))


@dataclass
class TextureMatch:
    """The correlations between two thumbnails, with the first flipped or turned to `orientation`."""

    first: Texture
    second: Texture
    orientation: int = 0

    @cached_property
    def medium(self) -> float:
        """The correlation of the textures at half size."""
        return float(np.vdot(oriented(self.first.medium, self.orientation), self.second.medium))

    @cached_property
    def fine(self) -> Floats:
        """The correlation of the textures at full size, in each of nine patches: (9,)."""
        return self._by_patch(self.first.fine, self.second.fine)

    @cached_property
    def high_pass(self) -> float:
        """The correlation of the high frequencies, with no shift allowed."""
        return correlation(oriented(self.first.high_pass, self.orientation), self.second.high_pass)

    @property
    def is_mostly_edges(self) -> bool:
        """Whether edges dominate both thumbnails, so that a match may rest on the edges alone."""
        return min(self.first.edge_share, self.second.edge_share) >= _MOSTLY_EDGES

    @property
    def is_enclosed(self) -> bool:
        """Whether either thumbnail has all its edges inside the frame."""
        return self.first.is_enclosed or self.second.is_enclosed

    @property
    def is_on_plain_background(self) -> bool:
        """Whether the thumbnails show a whole part and almost no texture around it."""
        return self.is_enclosed and min(self.first.edge_share, self.second.edge_share) >= _ONLY_EDGES

    @property
    def shares_grain(self) -> bool:
        """Whether the grain matches in at least four of the nine patches."""
        # The faint grain around a part on a plain background is the background's, and every part is shot on it.
        least = _MIN_GRAIN_MATCH_ON_PLAIN_BACKGROUND if self.is_on_plain_background else _MIN_GRAIN_MATCH
        return bool(np.sort(self._by_patch(self.first.grain, self.second.grain))[-4] >= least)

    def _by_patch(self, first: Floats, second: Floats) -> Floats:
        """Return each patch's best correlation, (9,). Each shifts on its own, which allows for a different crop."""
        first = np.ascontiguousarray(oriented(first, self.orientation))
        return np.array(
            [
                cv2.matchTemplate(
                    second[y - _MAX_SHIFT : y + _PATCH + _MAX_SHIFT, x - _MAX_SHIFT : x + _PATCH + _MAX_SHIFT],
                    first[y : y + _PATCH, x : x + _PATCH],
                    cv2.TM_CCORR_NORMED,
                ).max()
                for y in _PATCH_STARTS
                for x in _PATCH_STARTS
            ]
        )


def _contrast_normalised(values: Floats, sigma: float, floor: float) -> Floats:
    """Divide the high frequencies by their local strength, so that a bold edge counts no more than faint grain."""
    detail = values - blurred(values, 1.0)
    energy = blurred(detail * detail, sigma)
    level = cv2.mean(energy)[0]
    return cast(Floats, detail / np.sqrt(energy + floor * level) if level > 1e-10 else np.zeros_like(detail))


def _unit(values: Floats) -> Floats:
    return values / max(cv2.norm(values), 1e-9)
