"""K-means and K-means++: by IoU for anchor boxes, and Euclidean for the YOLOv4-CBAM paper's illustration."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from blemish.core.arrays import Floats
from blemish.core.errors import BlemishError

Method = Literal["kmeans", "kmeans++"]
Distance = Callable[[Floats, Floats], Floats]
"""Points (N, 2) and centres (K, 2) to (N, K)."""

METHOD_NAMES: dict[Method, str] = {"kmeans": "K-means", "kmeans++": "K-means++"}

_MOST_ROUNDS = 300


def shape_iou(sides: Floats, anchors: Floats) -> Floats:
    """(N, 2) and (K, 2) widths and heights to (N, K), as if all boxes shared a centre."""
    overlap = np.minimum(sides[:, None], anchors[None]).prod(-1)
    iou: Floats = overlap / (sides.prod(1)[:, None] + anchors.prod(1)[None] - overlap)
    return iou


def mean_best_iou(sides: Floats, anchors: Floats) -> float:
    return float(shape_iou(sides, anchors).max(1).mean())


def euclidean(points: Floats, centres: Floats) -> Floats:
    distances: Floats = np.linalg.norm(points[:, None] - centres[None], axis=-1)
    return distances


def fit_anchors(sides: Floats, method: Method, seed: int, count: int = 9) -> Floats:
    """(count, 2), smallest area first. The distance is 1 - IoU, and a centre is its boxes' median."""
    if len(np.unique(sides, axis=0)) < count:
        raise BlemishError(f"{count} anchors need at least {count} boxes of different sizes. Label more images.")
    anchors = cluster(sides, count, method, seed, lambda a, b: 1 - shape_iou(a, b), np.median)
    return anchors[np.argsort(anchors.prod(1), kind="stable")]


def cluster(
    points: Floats,
    count: int,
    method: Method,
    seed: int,
    distance: Distance = euclidean,
    middle: Callable[..., Floats] = np.mean,
) -> Floats:
    """Assigns and updates until no point changes its centre."""
    centres = first_centres(points, count, method, np.random.default_rng(seed), distance)
    nearest = np.full(len(points), -1)
    for _ in range(_MOST_ROUNDS):
        before, nearest = nearest, distance(points, centres).argmin(1)
        if (before == nearest).all():
            break
        for index in np.unique(nearest):
            centres[index] = middle(points[nearest == index], axis=0)
    return centres


def first_centres(points: Floats, count: int, method: Method, rng: np.random.Generator, distance: Distance) -> Floats:
    """K-means draws distinct points evenly; K-means++ draws in proportion to the squared distance from those it has."""
    if method == "kmeans":
        return rng.choice(np.unique(points, axis=0), count, replace=False).astype(float)
    centres = rng.choice(points, 1).astype(float)
    while len(centres) < count:
        odds = distance(points, centres).min(1) ** 2
        centres = np.vstack((centres, rng.choice(points, p=odds / odds.sum())))
    return centres
