"""K-means and K-means++: by IoU for anchor boxes, and Euclidean for the YOLOv4-CBAM paper's illustration."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from blemish.core.arrays import Floats
from blemish.core.errors import BlemishError

Method = Literal["kmeans", "kmeans++"]
Distance = Callable[[Floats, Floats], Floats]
"""A function from points (N, 2) and centres (K, 2) to their distances (N, K)."""

METHOD_NAMES: dict[Method, str] = {"kmeans": "K-means", "kmeans++": "K-means++"}

_MOST_ROUNDS = 300


def shape_iou(sides: Floats, anchors: Floats) -> Floats:
    """Return the IoU (N, K) of boxes and anchors that share a centre, from their sides (N, 2) and (K, 2)."""
    overlap = np.minimum(sides[:, None], anchors[None]).prod(-1)
    iou: Floats = overlap / (sides.prod(1)[:, None] + anchors.prod(1)[None] - overlap)
    return iou


def mean_best_iou(sides: Floats, anchors: Floats) -> float:
    """Return the mean IoU of (N, 2) box sides with the best fitting of (K, 2) anchors."""
    return float(shape_iou(sides, anchors).max(1).mean())


def euclidean(points: Floats, centres: Floats) -> Floats:
    """Return the distances (N, K) between points (N, 2) and centres (K, 2)."""
    distances: Floats = np.linalg.norm(points[:, None] - centres[None], axis=-1)
    return distances


def fit_anchors(sides: Floats, method: Method, seed: int, count: int = 9) -> Floats:
    """Cluster (N, 2) box sides into (count, 2) anchors, smallest area first.

    The distance is 1 - IoU, and each anchor is the median of its boxes.
    """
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
    """Run K-means on (N, 2) points, and return the (count, 2) centres. `middle` gives the centre of a cluster."""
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
    """Draw (count, 2) starting centres from (N, 2) points.

    K-means draws distinct points evenly. K-means++ weights each by its squared distance from the centres drawn so far.
    """
    if method == "kmeans":
        return rng.choice(np.unique(points, axis=0), count, replace=False).astype(float)
    centres = rng.choice(points, 1).astype(float)
    while len(centres) < count:
        odds = distance(points, centres).min(1) ** 2
        centres = np.vstack((centres, rng.choice(points, p=odds / odds.sum())))
    return centres
