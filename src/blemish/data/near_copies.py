"""Finding pictures of the same piece of surface: flipped, turned, resized, recompressed, relit or shot again.

A coarse signature proposes neighbours. Fine texture decides, since two parts can look alike but never share their
grain. What all images share, such as a fixture, is discounted by comparing with look-alikes that are not copies.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, cast

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from blemish.core.arrays import Floats, Ints, Pixels
from blemish.core.threads import map_ahead

SIDE = 64
"""Of the grey thumbnails that are compared."""

_SIGNATURE_SIDE = 12
_ORIENTATIONS = 8
_CANDIDATES = 4
_LOOK_ALIKES = (15, 19)
"""Ranks far enough down an image's neighbours to be past its copies."""
_SEARCH_EFFORT = 192
_CHUNK = 512

_PATCH, _REACH, _PATCH_STARTS = 18, 4, (5, 23, 41)
_CHANCE = 0.15  # the best correlation that unrelated patches reach over all their shifts
_LEAST_LEAD_COARSE, _LEAST_LEAD_MEDIUM, _LEAST_LEAD_FINE = 0.2, 0.6, 0.25
_IDENTICAL = 0.95

_LOG = np.log(np.arange(256, dtype=np.float32) + 16)
_TAPER = np.sqrt(np.outer(*[np.hanning(_SIGNATURE_SIDE + 2)[1:-1]] * 2)).astype(np.float32)


class _Neighbours(NamedTuple):
    """Each (N, K), the most similar first."""

    indices: Ints
    orientations: Ints
    """The turn of the image itself that matches."""
    similarities: Floats


def signature(thumbnail: Pixels) -> Floats:
    """(12, 12) of unit length, or all zero for a blank image."""
    small = cv2.resize(cv2.LUT(thumbnail, _LOG), (_SIGNATURE_SIDE, _SIGNATURE_SIDE), interpolation=cv2.INTER_AREA)
    return _unit(_detail(cast(Floats, small), 2.0, 0.3) * _TAPER)


def near_copies(thumbnails: Pixels) -> list[list[int]]:
    """Groups of indices into (N, 64, 64) thumbnails."""
    count = len(thumbnails)
    if count < 2:
        return []
    neighbours = _neighbours(np.array([signature(thumbnail) for thumbnail in thumbnails]))
    width = neighbours.indices.shape[1]
    # A handful of images may all be copies, and then none can stand for a look-alike.
    ranks = sorted({min(rank, width - 1) for rank in _LOOK_ALIKES}) if count > 8 else []
    ordinary = neighbours.similarities[:, ranks[-1:]].clip(0) if ranks else np.zeros((count, 1))
    nearest = neighbours.similarities[:, :_CANDIDATES]
    is_candidate = (_lead(nearest, ordinary) >= _LEAST_LEAD_COARSE) | (nearest >= _IDENTICAL)

    def links_from(start: int) -> list[tuple[int, int]]:
        images = start + np.flatnonzero(is_candidate[start : start + _CHUNK].any(1))
        return [
            (image, other)
            for image in images.tolist()
            for other in _confirmed(thumbnails, neighbours, image, np.flatnonzero(is_candidate[image]).tolist(), ranks)
        ]

    sets = DisjointSet(range(count))
    for links in map_ahead(links_from, range(0, count, _CHUNK)):
        for image, other in links:
            sets.merge(image, other)
    return sorted(sorted(members) for members in sets.subsets() if len(members) > 1)


def _neighbours(signatures: Floats) -> _Neighbours:
    count = len(signatures)
    width = min(count - 1, _LOOK_ALIKES[-1] + 1)
    asked = min(count, width + 1)
    cv2.setRNGSeed(0)
    index = cv2.flann.Index(
        signatures.reshape(count, -1), {"algorithm": 2, "branching": 16, "iterations": 3}
    )  # a k-means tree

    def search(start: int) -> tuple[Ints, Ints, Floats]:
        chunk = signatures[start : start + _CHUNK]
        queries = np.stack([_turned(chunk, turn) for turn in range(_ORIENTATIONS)], 1).reshape(-1, chunk[0].size)
        found, squared = index.knnSearch(queries, asked, params={"checks": _SEARCH_EFFORT})
        found, similarity = found.reshape(len(chunk), -1), 1 - squared.reshape(len(chunk), -1) / 2
        similarity[(found == start + np.arange(len(chunk))[:, None]) | (found < 0)] = -2
        # Keep each neighbour once, in its best orientation.
        order = np.argsort(found * 8.0 - similarity, axis=1)
        found, similarity = np.take_along_axis(found, order, 1), np.take_along_axis(similarity, order, 1)
        similarity[:, 1:][found[:, 1:] == found[:, :-1]] = -2
        best = np.argsort(-similarity, axis=1, kind="stable")[:, :width]
        return tuple(np.take_along_axis(values, best, 1) for values in (found, order // asked, similarity))

    return _Neighbours(*map(np.concatenate, zip(*map_ahead(search, range(0, count, _CHUNK)), strict=True)))


def _confirmed(
    thumbnails: Pixels, neighbours: _Neighbours, image: int, candidates: list[int], look_alikes: list[int]
) -> Iterator[int]:
    own = _textures(thumbnails[image])

    def compare(rank: int) -> tuple[float, Floats]:
        turn = neighbours.orientations[image, rank]
        medium, fine = _textures(thumbnails[neighbours.indices[image, rank]])
        return float(np.vdot(_turned(own[0], turn), medium)), _patch_matches(
            np.ascontiguousarray(_turned(own[1], turn)), fine
        )

    @lru_cache(maxsize=1)
    def ordinary() -> tuple[float, Floats]:
        compared = [compare(rank) for rank in look_alikes]
        return max([0.0, *(medium for medium, _ in compared)]), np.max(
            [np.full(9, _CHANCE), *(fine for _, fine in compared)], 0
        )

    def stands_out(medium: float, fine: Floats, usual_medium: float, usual_fine: Floats) -> bool:
        fine_lead = float(np.median(_lead(fine, usual_fine)))
        return fine_lead >= _LEAST_LEAD_FINE or float(_lead(medium, usual_medium)) >= _LEAST_LEAD_MEDIUM

    for rank in candidates:
        medium, fine = compare(rank)
        if fine.min() >= _IDENTICAL or (
            stands_out(medium, fine, 0.0, np.full(9, _CHANCE)) and stands_out(medium, fine, *ordinary())
        ):
            yield int(neighbours.indices[image, rank])


def _lead(value: Floats | float, usual: Floats | float) -> Floats:
    """How much of the way from the usual similarity to a perfect one a value has come."""
    return np.asarray((value - usual) / np.maximum(1 - usual, 0.1))


def _textures(thumbnail: Pixels) -> tuple[Floats, Floats]:
    """At half and at full size. Lines along the rows or columns are removed: a whole batch can share those."""
    grain = cv2.LUT(thumbnail, _LOG)
    grain = grain - cv2.blur(grain, (1, 9))
    grain = grain - cv2.blur(grain, (9, 1))
    half = cv2.resize(grain, (SIDE // 2, SIDE // 2), interpolation=cv2.INTER_AREA)
    return _unit(_detail(cast(Floats, half), 2.5, 0.05)), _detail(cast(Floats, grain), 2.5, 0.05)


def _patch_matches(first: Floats, second: Floats) -> Floats:
    """(9,): each patch's best correlation nearby. Patches shift on their own, which absorbs a slightly other crop."""
    return np.array(
        [
            cv2.matchTemplate(
                second[y - _REACH : y + _PATCH + _REACH, x - _REACH : x + _PATCH + _REACH],
                first[y : y + _PATCH, x : x + _PATCH],
                cv2.TM_CCORR_NORMED,
            ).max()
            for y in _PATCH_STARTS
            for x in _PATCH_STARTS
        ]
    )


def _detail(values: Floats, reach: float, floor: float) -> Floats:
    """High frequencies over their local strength, so that one bold edge counts no more than faint grain."""
    detail = values - cv2.GaussianBlur(values, (0, 0), 1.0, borderType=cv2.BORDER_REFLECT)
    energy = cv2.GaussianBlur(detail * detail, (0, 0), reach, borderType=cv2.BORDER_REFLECT)
    level = cv2.mean(energy)[0]
    return cast(Floats, detail / np.sqrt(energy + floor * level) if level > 1e-10 else np.zeros_like(detail))


def _unit(values: Floats) -> Floats:
    return values / max(cv2.norm(values), 1e-9)


def _turned(values: Floats, orientation: int) -> Floats:
    values = values.swapaxes(-1, -2) if orientation & 4 else values
    return values[..., :: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1]
