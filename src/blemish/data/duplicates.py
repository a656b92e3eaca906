"""Finding pictures of the same piece of surface: flipped, turned, resized, recompressed, relit or shot again.

A coarse signature proposes neighbours, and texture decides. A pair must match better than the image matches its
look-alikes, the neighbours that are too far down its list to be copies. That discounts what all images share, such as
a fixture.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from statistics import median

import numpy as np

from blemish.core.arrays import Floats, evenly_spaced
from blemish.data.frames import Frames, Offset
from blemish.data.neighbours import nearest_signatures
from blemish.data.texture import Texture, TextureMatch, signature
from blemish.data.union_find import UnionFind

_CANDIDATES = 4
_LOOK_ALIKE_RANKS = (15, 19)
_LOOK_ALIKE_RANK_OF_BURST = 2
_QUERIES_PER_BURST = 8
_CACHED_TEXTURES = 2048

_CHANCE = np.full(9, 0.15)  # the best correlation that unrelated patches reach over all their shifts
_MIN_MARGIN_COARSE, _MIN_MARGIN_MEDIUM, _MIN_MARGIN_FINE = 0.4, 0.45, 0.25
_MIN_MARGIN_IN_FIXTURE, _MIN_MARGIN_FROM_ONE_CAMERA = 0.45, 0.65
_FIXTURE, _FIXTURE_SLACK, _IDENTICAL = 0.7, 0.1, 0.95
_MIN_RESIZED_MATCH, _MIN_MATCH_THROUGHOUT = 0.9, 0.8


def near_duplicates(frames: Frames, bursts: Sequence[Sequence[int]]) -> list[list[int]]:
    """Return the sets of `bursts` that show the same surface, each burst given by its first frame.

    A single image is a burst of one frame. Only first frames are indexed, so that a long burst cannot crowd out other
    neighbours, but several frames of each burst are looked up, since any of them may be the closest to another shot.
    """
    thumbnails = frames.thumbnails
    textures = lru_cache(_CACHED_TEXTURES)(lambda image: Texture(thumbnails[image]))
    # More frames of a whole part would only give its outline more chances to match another part's.
    sampled = [
        evenly_spaced(burst, 1 if len(burst) > 1 and textures(burst[0]).is_enclosed else _QUERIES_PER_BURST)
        for burst in bursts
    ]
    in_burst = {burst[0] for burst in bursts if len(burst) > 1}
    signatures = {image: signature(thumbnails[image]) for burst in sampled for image in burst}
    sampled = [burst for burst in sampled if signatures[burst[0]].any()]  # a blank frame has nothing to be known by
    count = len(sampled)
    if count < 2:
        return []
    queries = [image for burst in sampled for image in burst]
    owners = np.repeat(np.arange(count), [len(burst) for burst in sampled])
    width = min(count - 1, _LOOK_ALIKE_RANKS[-1] + 1)
    neighbours = nearest_signatures(
        np.array([signatures[burst[0]] for burst in sampled]), np.array([signatures[q] for q in queries]), owners, width
    )
    # A handful of images may all be copies, and then none can stand for a look-alike.
    ranks = sorted({min(rank, width - 1) for rank in _LOOK_ALIKE_RANKS}) if count > 8 else []
    baseline = neighbours.similarities[:, ranks[-1:]].clip(0) if ranks else np.zeros((len(queries), 1))
    nearest = neighbours.similarities[:, :_CANDIDATES]
    is_candidate = (_margin(nearest, baseline) >= _MIN_MARGIN_COARSE) | (nearest >= _IDENTICAL)

    def match(query: int, rank: int) -> TextureMatch:
        other = sampled[neighbours.indices[query, rank]][0]
        return TextureMatch(textures(queries[query]), textures(other), int(neighbours.orientations[query, rank]))

    sets = UnionFind(burst[0] for burst in sampled)
    for query in np.flatnonzero(is_candidate.any(1)).tolist():
        image, own = queries[query], sampled[owners[query]]
        look_alikes = [match(query, rank) for rank in ranks]
        for rank in np.flatnonzero(is_candidate[query]).tolist():
            other = sampled[neighbours.indices[query, rank]]
            if sets.connected(own[0], other[0]):
                continue
            pair = match(query, rank)
            if sorted(frames.sizes[image]) != sorted(frames.sizes[other[0]]):
                is_copy = _is_resized_copy(pair, look_alikes)
            else:
                # A burst already holds its other shots, so even its close neighbours are look-alikes.
                are_bursts = {own[0], other[0]} <= in_burst
                near = [match(query, min(_LOOK_ALIKE_RANK_OF_BURST, width - 1))] if are_bursts else []
                offset = partial(frames.offset, image, other[0], pair.orientation)
                is_copy = _is_same_size_copy(pair, look_alikes + near, are_bursts, offset)
            if is_copy:
                sets.merge(own[0], other[0])
    return sorted(sorted(members) for members in sets.subsets() if len(members) > 1)


def _is_resized_copy(pair: TextureMatch, look_alikes: Sequence[TextureMatch]) -> bool:
    """Judge a pair of two sizes. It needs less evidence, since look-alikes from one camera would have one size."""
    if _stands_out(pair, look_alikes, _MIN_MARGIN_IN_FIXTURE):
        if not pair.is_on_plain_background or pair.shares_grain:
            return True
    elif not _matches_throughout(pair):
        return False
    return pair.high_pass >= _MIN_RESIZED_MATCH


def _is_same_size_copy(
    pair: TextureMatch, look_alikes: Sequence[TextureMatch], needs_grain: bool, offset: Callable[[], Offset | None]
) -> bool:
    """Judge a pair of one size. Where texture cannot decide, `offset` must find one picture, pixel for pixel."""
    if _stands_out(pair, look_alikes, _MIN_MARGIN_FROM_ONE_CAMERA):
        if not (needs_grain or _may_be_outline(pair, look_alikes)) or pair.shares_grain:
            return True
    elif not (_stands_out(pair, look_alikes, _MIN_MARGIN_IN_FIXTURE) or _matches_throughout(pair)):
        return False
    return (found := offset()) is not None and found.is_still


def _may_be_outline(pair: TextureMatch, look_alikes: Sequence[TextureMatch]) -> bool:
    """Say whether the match may rest on an outline that every part of the product has.

    Edges that run out of the frame, and that no look-alike has, belong to the surface, as a kerb or a crack does.
    """
    return pair.is_mostly_edges and (pair.is_enclosed or not look_alikes or not _is_chance(_baseline(look_alikes)))


def _matches_throughout(pair: TextureMatch) -> bool:
    """Say whether every patch matches. This finds a picture with so many copies that they are its look-alikes too."""
    return pair.medium >= _MIN_MATCH_THROUGHOUT and bool(pair.fine.min() >= _MIN_MATCH_THROUGHOUT)


def _stands_out(pair: TextureMatch, look_alikes: Sequence[TextureMatch], margin_in_fixture: float) -> bool:
    """Say whether the pair's textures agree better than those of look-alikes do. The cheap tests come first."""
    usual_medium = max([0.0, *(other.medium for other in look_alikes)]) if pair.medium >= _MIN_MARGIN_MEDIUM else 1.0
    if pair.medium >= _IDENTICAL and usual_medium <= _MIN_MARGIN_MEDIUM:
        return True
    # Compression can wipe out the fine texture of a flat image and leave the medium.
    medium_stands_out = _margin(pair.medium, usual_medium) >= _MIN_MARGIN_MEDIUM
    if not medium_stands_out and median(_margin(pair.fine, _CHANCE).tolist()) < _MIN_MARGIN_FINE:
        return False
    usual = _baseline(look_alikes)
    if medium_stands_out and _is_chance(usual):
        return True
    # Where look-alikes match too, the patch shows a fixture. A copy fits that about as well as they do, and the more
    # the images share, the larger its margin must be on what is left.
    shows_fixture = usual > _FIXTURE
    if shows_fixture.all() or (usual - pair.fine)[shows_fixture].sum() > _FIXTURE_SLACK * shows_fixture.sum():
        return False
    needed = np.interp(usual.mean(), (0.2, 0.45), (_MIN_MARGIN_FINE, margin_in_fixture))
    margins = _margin(pair.fine, usual)
    fails_most_telling_patch = shows_fixture.any() and margins[usual.argmin()] < _MIN_MARGIN_FINE
    return bool(np.median(margins[~shows_fixture]) >= needed and not fails_most_telling_patch)


def _baseline(look_alikes: Sequence[TextureMatch]) -> Floats:
    """Return the correlation that each patch reaches without being a copy: (9,)."""
    return np.asarray(np.max([_CHANCE, *(other.fine for other in look_alikes)], 0))


def _is_chance(correlations: Floats) -> bool:
    return bool(correlations.mean() < 2 * _CHANCE.mean())


def _margin(similarity: Floats | float, baseline: Floats | float) -> Floats:
    """Rescale a similarity so that the baseline is 0 and a perfect match is 1."""
    return np.asarray((similarity - baseline) / np.maximum(1 - baseline, 0.1))
