"""Finding pictures of the same piece of surface: flipped, turned, resized, recompressed, relit or shot again.

A coarse signature proposes neighbours. Fine texture decides, since two parts can look alike but never share their
grain. What all images share, such as a fixture, is discounted by comparing with look-alikes that are not copies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from statistics import median
from typing import NamedTuple, cast

import cv2
import numpy as np

from blemish.core.arrays import Flags, Floats, Ints, Pixels
from blemish.core.threads import map_ahead
from blemish.data.frames import SIDE, Frames, Offset, blurred, correlation, turned
from blemish.data.union_find import UnionFind

_SIGNATURE_SIDE = 12
_ORIENTATIONS = 8
_CANDIDATES = 4
_LOOK_ALIKES = (15, 19)
"""Ranks far enough down an image's neighbours to be past its copies."""
_LOOK_ALIKE_OF_FILMED = 2
_SEARCH_EFFORT = 128
_CHUNK = 512
_CACHED_TEXTURES = 2048

_PATCH, _REACH, _PATCH_STARTS = 18, 4, (5, 23, 41)
_CHANCE = np.full(9, 0.15)  # the best correlation that unrelated patches reach over all their shifts
_LEAST_LEAD_COARSE, _LEAST_LEAD_MEDIUM, _LEAST_LEAD_FINE = 0.4, 0.45, 0.25
_LEAST_LEAD_IN_FIXTURE, _LEAST_LEAD_FROM_ONE_CAMERA = 0.45, 0.65
_FIXTURE, _FIXTURE_SLACK, _IDENTICAL = 0.7, 0.1, 0.95

_BOLD = 6.0
_MOSTLY_EDGES, _ON_PLAIN_GROUND = 0.6, 0.985
_LEAST_GRAIN_MATCH, _LEAST_GRAIN_MATCH_ON_PLAIN_GROUND = 0.3, 0.7
_LEAST_RESIZED_MATCH, _LEAST_MATCH_THROUGHOUT = 0.9, 0.8

_LOG = np.log(np.arange(256, dtype=np.float32) + 16)
_TAPER = np.sqrt(np.outer(*[np.hanning(_SIGNATURE_SIDE + 2)[1:-1]] * 2)).astype(np.float32)


class _Neighbours(NamedTuple):
    """Each (N, K), the most similar first."""

    indices: Ints
    orientations: Ints
    """The turn of the image itself that matches."""
    similarities: Floats


class _Texture:
    """A thumbnail's grain at half and at full size, each worked out only when it is asked for."""

    def __init__(self, thumbnail: Pixels) -> None:
        self._thumbnail = thumbnail

    @cached_property
    def _grain(self) -> Floats:
        """Without lines along the rows or columns, which a whole batch of parts can share."""
        grain = cv2.LUT(self._thumbnail, _LOG)
        grain = grain - cv2.blur(grain, (1, 9))
        return cast(Floats, grain - cv2.blur(grain, (9, 1)))

    @cached_property
    def medium(self) -> Floats:
        half = cv2.resize(self._grain, (SIDE // 2, SIDE // 2), interpolation=cv2.INTER_AREA)
        return _unit(_detail(cast(Floats, half), 2.5, 0.05))

    @cached_property
    def fine(self) -> Floats:
        return _detail(self._grain, 2.5, 0.05)

    @cached_property
    def detail(self) -> Floats:
        """High frequencies at their own strength, in which bold edges outweigh the grain."""
        values = cast(Floats, cv2.LUT(self._thumbnail, _LOG))
        return values - blurred(values, 1.0)

    @cached_property
    def bold(self) -> Flags:
        """Where there are edges, which any part of the same shape has too."""
        energy = blurred(self.detail**2, 1.0)
        return energy > _BOLD * np.median(energy)

    @cached_property
    def edge_share(self) -> float:
        """The share of the detail's energy that lies in edges."""
        return float((self.detail[self.bold] ** 2).sum() / max((self.detail**2).sum(), 1e-9))

    @cached_property
    def between_edges(self) -> Floats:
        """The grain alone."""
        near_edge = cv2.dilate(self.bold.astype(np.uint8), np.ones((3, 3), np.uint8))
        grain = self.detail - cv2.blur(self.detail, (3, 3))
        return cast(Floats, np.where(near_edge, 0, grain / np.sqrt(blurred(grain**2, 1.5) + 1e-6)))


@dataclass
class _Pair:
    first: _Texture
    second: _Texture
    turn: int

    @cached_property
    def medium(self) -> float:
        return float(np.vdot(turned(self.first.medium, self.turn), self.second.medium))

    @cached_property
    def fine(self) -> Floats:
        return _patch_matches(np.ascontiguousarray(turned(self.first.fine, self.turn)), self.second.fine)

    @property
    def edge_share(self) -> float:
        return min(self.first.edge_share, self.second.edge_share)

    @property
    def matches_throughout(self) -> bool:
        """True of copies even where a picture has so many that they are its look-alikes too."""
        return self.medium >= _LEAST_MATCH_THROUGHOUT and bool(self.fine.min() >= _LEAST_MATCH_THROUGHOUT)

    @property
    def shares_grain(self) -> bool:
        """Whether four of the nine patches match between the edges."""
        # The faint grain around a part on a plain ground is the ground's, and every part is shot on it.
        least = _LEAST_GRAIN_MATCH if self.edge_share < _ON_PLAIN_GROUND else _LEAST_GRAIN_MATCH_ON_PLAIN_GROUND
        first = np.ascontiguousarray(turned(self.first.between_edges, self.turn))
        return bool(np.sort(_patch_matches(first, self.second.between_edges))[-4] >= least)


def signature(thumbnail: Pixels) -> Floats:
    """(12, 12) of unit length, or all zero for a blank image."""
    small = cv2.resize(cv2.LUT(thumbnail, _LOG), (_SIGNATURE_SIDE, _SIGNATURE_SIDE), interpolation=cv2.INTER_AREA)
    return _unit(_detail(cast(Floats, small), 2.0, 0.3) * _TAPER)


def share_grain(first: Pixels, second: Pixels) -> bool:
    """Whether two thumbnails agree in the fine texture between their edges."""
    return _Pair(_Texture(first), _Texture(second), 0).shares_grain


def share_texture(first: Pixels, second: Pixels) -> bool:
    """Whether two thumbnails that are known to match do so by more than their edges."""
    pair = _Pair(_Texture(first), _Texture(second), 0)
    return pair.edge_share < _MOSTLY_EDGES or pair.shares_grain


def near_copies(frames: Frames, parts: Sequence[Sequence[int]]) -> list[list[int]]:
    """Searches the first frame of each burst or single image in `parts`, and returns sets of those frames."""
    thumbnails, images = frames.thumbnails, [part[0] for part in parts]
    filmed = {part[0] for part in parts if len(part) > 1}
    signatures = np.array([signature(thumbnails[image]) for image in images]).reshape(-1, *_TAPER.shape)
    has_content = signatures.any((1, 2))  # a blank frame has nothing to be known by
    searched = [images[index] for index in np.flatnonzero(has_content)]
    count = len(searched)
    if count < 2:
        return []
    neighbours = _neighbours(signatures[has_content])
    width = neighbours.indices.shape[1]
    near_rank = min(_LOOK_ALIKE_OF_FILMED, width - 1)
    # A handful of images may all be copies, and then none can stand for a look-alike.
    ranks = sorted({min(rank, width - 1) for rank in _LOOK_ALIKES}) if count > 8 else []
    ordinary = neighbours.similarities[:, ranks[-1:]].clip(0) if ranks else np.zeros((count, 1))
    nearest = neighbours.similarities[:, :_CANDIDATES]
    is_candidate = (_lead(nearest, ordinary) >= _LEAST_LEAD_COARSE) | (nearest >= _IDENTICAL)

    sets = UnionFind(range(count))
    textures = lru_cache(_CACHED_TEXTURES)(lambda image: _Texture(thumbnails[searched[image]]))
    for image in np.flatnonzero(is_candidate.any(1)).tolist():
        others, turns = neighbours.indices[image].tolist(), neighbours.orientations[image].tolist()
        look_alikes = [_Pair(textures(image), textures(others[rank]), turns[rank]) for rank in ranks]
        for rank in np.flatnonzero(is_candidate[image]).tolist():
            pair = _Pair(textures(image), textures(others[rank]), turns[rank])
            if sets.connected(image, others[rank]):
                continue
            first, second = searched[image], searched[others[rank]]
            if sorted(frames.sizes[first]) != sorted(frames.sizes[second]):
                is_copy = _is_resized_copy(pair, look_alikes)
            else:
                # A burst already holds its other shots, so even its close neighbours are look-alikes.
                are_filmed = {first, second} <= filmed
                near = [_Pair(textures(image), textures(others[near_rank]), turns[near_rank])] if are_filmed else []
                offset = partial(frames.offset, first, second, pair.turn)
                is_copy = _is_same_size_copy(pair, look_alikes + near, are_filmed, offset)
            if is_copy:
                sets.merge(image, others[rank])
    return sorted(sorted(searched[member] for member in members) for members in sets.subsets() if len(members) > 1)


def search_index(points: Floats) -> cv2.flann.Index:
    """A k-means tree over (N, D) float32 points, the same on every run."""
    cv2.setRNGSeed(0)
    return cv2.flann.Index(points, {"algorithm": 2, "branching": 16, "iterations": 3})


def _neighbours(signatures: Floats) -> _Neighbours:
    count = len(signatures)
    width = min(count - 1, _LOOK_ALIKES[-1] + 1)
    asked = min(count, width + 1)
    index = search_index(signatures.reshape(count, -1))

    def search(start: int) -> tuple[Ints, Ints, Floats]:
        chunk = signatures[start : start + _CHUNK]
        queries = np.stack([turned(chunk, turn) for turn in range(_ORIENTATIONS)], 1).reshape(-1, chunk[0].size)
        found, squared = index.knnSearch(queries, asked, params={"checks": _SEARCH_EFFORT})
        found, similarity = found.reshape(len(chunk), -1), 1 - squared.reshape(len(chunk), -1) / 2
        similarity[(found == start + np.arange(len(chunk))[:, None]) | (found < 0)] = -2
        # Keep each neighbour once, in its best orientation.
        order = np.argsort(found * 8.0 - similarity, axis=1)
        found, similarity = np.take_along_axis(found, order, 1), np.take_along_axis(similarity, order, 1)
        similarity[:, 1:][found[:, 1:] == found[:, :-1]] = -2
        best = np.argsort(-similarity, axis=1, kind="stable")[:, :width]
        rows = np.arange(len(chunk))[:, None]
        return cast(Ints, found[rows, best]), order[rows, best] // asked, similarity[rows, best]

    return _Neighbours(*map(np.concatenate, zip(*map_ahead(search, range(0, count, _CHUNK)), strict=True)))


def _is_resized_copy(pair: _Pair, look_alikes: Sequence[_Pair]) -> bool:
    """For images of two sizes, which one camera's look-alikes would not have."""
    if _stands_out(pair, look_alikes, _LEAST_LEAD_IN_FIXTURE):
        if pair.edge_share < _ON_PLAIN_GROUND or pair.shares_grain:
            return True
    elif not pair.matches_throughout:
        return False
    return correlation(turned(pair.first.detail, pair.turn), pair.second.detail) >= _LEAST_RESIZED_MATCH


def _is_same_size_copy(
    pair: _Pair, look_alikes: Sequence[_Pair], needs_grain: bool, offset: Callable[[], Offset | None]
) -> bool:
    """Where the grain cannot decide, the two must be one picture, pixel for pixel, which `offset` tests."""
    if _stands_out(pair, look_alikes, _LEAST_LEAD_FROM_ONE_CAMERA):
        if (pair.edge_share < _MOSTLY_EDGES and not needs_grain) or pair.shares_grain:
            return True
    elif not pair.matches_throughout:
        return False
    return (found := offset()) is not None and found.is_still


def _stands_out(pair: _Pair, look_alikes: Sequence[_Pair], lead_in_fixture: float) -> bool:
    """Whether the pair's textures agree better than those of look-alikes do. The cheap tests come first."""
    usual_medium = max([0.0, *(other.medium for other in look_alikes)]) if pair.medium >= _LEAST_LEAD_MEDIUM else 1.0
    if pair.medium >= _IDENTICAL and usual_medium <= _LEAST_LEAD_MEDIUM:
        return True
    # Compression can wipe out the fine grain of a flat image and leave the medium.
    medium_leads = _lead(pair.medium, usual_medium) >= _LEAST_LEAD_MEDIUM
    if not medium_leads and median(_lead(pair.fine, _CHANCE).tolist()) < _LEAST_LEAD_FINE:
        return False
    usual = np.max([_CHANCE, *(other.fine for other in look_alikes)], 0)
    if medium_leads and usual.mean() < 2 * _CHANCE.mean():
        return True
    # Where look-alikes match too, the patch shows a fixture. A copy fits that about as well as they do, and the more
    # the images share, the further it must lead on what is left.
    shows_fixture = usual > _FIXTURE
    if shows_fixture.all() or (usual - pair.fine)[shows_fixture].sum() > _FIXTURE_SLACK * shows_fixture.sum():
        return False
    needed = np.interp(usual.mean(), (0.2, 0.45), (_LEAST_LEAD_FINE, lead_in_fixture))
    leads = _lead(pair.fine, usual)
    fails_most_telling_patch = shows_fixture.any() and leads[usual.argmin()] < _LEAST_LEAD_FINE
    return bool(np.median(leads[~shows_fixture]) >= needed and not fails_most_telling_patch)


def _lead(value: Floats | float, usual: Floats | float) -> Floats:
    """How much of the way from the usual similarity to a perfect one a value has come."""
    return np.asarray((value - usual) / np.maximum(1 - usual, 0.1))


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
    detail = values - blurred(values, 1.0)
    energy = blurred(detail * detail, reach)
    level = cv2.mean(energy)[0]
    return cast(Floats, detail / np.sqrt(energy + floor * level) if level > 1e-10 else np.zeros_like(detail))


def _unit(values: Floats) -> Floats:
    return values / max(cv2.norm(values), 1e-9)
