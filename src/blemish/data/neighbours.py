"""Approximate nearest-neighbour search, which proposes the pairs of images that are worth comparing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import cv2
import numpy as np

from blemish.core.arrays import Floats, Ints
from blemish.core.threads import map_ahead
from blemish.data.frames import oriented

_ORIENTATIONS = 8
_SIGNATURE_CHECKS, _POINT_CHECKS = 128, 48
_CHUNK = 512


class Neighbours(NamedTuple):
    """The K best matches of each of Q queries. Each array is (Q, K), with the most similar first."""

    indices: Ints
    orientations: Ints
    """The flip or turn of the query that matches, as `oriented` takes it."""
    similarities: Floats


def nearest_points(points: Floats, queries: Sequence[int], count: int) -> Iterator[tuple[int, int, float]]:
    """Yield (query, neighbour, distance) for about `count` neighbours of each query, by index into (N, D) points."""
    points = points.astype(np.float32)
    found, squared = _kmeans_tree(points).knnSearch(
        points[queries], min(count + 1, len(points)), params={"checks": _POINT_CHECKS}
    )
    for first, others, distances in zip(queries, found.tolist(), np.sqrt(squared).tolist(), strict=True):
        for second, distance in zip(others, distances, strict=True):
            if second not in (first, -1):
                yield first, second, distance


def nearest_signatures(signatures: Floats, queries: Floats, excluded: Ints, count: int) -> Neighbours:
    """Find the `count` of (N, S, S) unit-length signatures that best match each of (Q, S, S) queries.

    A query is tried in all eight orientations. `excluded` is (Q,): the one signature that each query must not find.
    """
    index = _kmeans_tree(signatures.reshape(len(signatures), -1))
    asked = count + 1

    def search(start: int) -> tuple[Ints, Ints, Floats]:
        chunk = queries[start : start + _CHUNK]
        points = np.stack([oriented(chunk, turn) for turn in range(_ORIENTATIONS)], 1).reshape(-1, chunk[0].size)
        found, squared = index.knnSearch(points, asked, params={"checks": _SIGNATURE_CHECKS})
        found, similarity = found.reshape(len(chunk), -1), 1 - squared.reshape(len(chunk), -1) / 2
        similarity[(found == excluded[start : start + _CHUNK, None]) | (found < 0)] = -2
        # Keep each neighbour once, in its best orientation.
        order = np.argsort(found * 8.0 - similarity, axis=1)
        found, similarity = np.take_along_axis(found, order, 1), np.take_along_axis(similarity, order, 1)
        similarity[:, 1:][found[:, 1:] == found[:, :-1]] = -2
        best = np.argsort(-similarity, axis=1, kind="stable")[:, :count]
        rows = np.arange(len(chunk))[:, None]
        return cast(Ints, found[rows, best]), order[rows, best] // asked, similarity[rows, best]

    return Neighbours(*map(np.concatenate, zip(*map_ahead(search, range(0, len(queries), _CHUNK)), strict=True)))


def _kmeans_tree(points: Floats) -> cv2.flann.Index:
    """Build a FLANN index over (N, D) float32 points that is the same on every run."""
    cv2.setRNGSeed(0)
    return cv2.flann.Index(points, {"algorithm": 2, "branching": 16, "iterations": 3})
