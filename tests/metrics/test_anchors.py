import numpy as np
import pytest
from sklearn.cluster import KMeans

from blemish.metrics import anchors


def test_kmeans_equals_scikit_learn_from_the_same_start():
    points = np.random.default_rng(0).normal(size=(300, 2))
    start = anchors.first_centres(points, 5, "kmeans++", np.random.default_rng(3), anchors.euclidean)
    expected = KMeans(5, init=start, n_init=1, tol=0).fit(points).cluster_centers_
    assert anchors.cluster(points, 5, "kmeans++", 3) == pytest.approx(expected)


def test_kmeans_plus_plus_draws_by_squared_distance():
    points, rng = np.array([[0.0, 0], [1, 0], [3, 0]]), np.random.default_rng(0)
    draws = np.array([anchors.first_centres(points, 2, "kmeans++", rng, anchors.euclidean)[:, 0] for _ in range(1500)])
    assert np.mean(draws[draws[:, 0] == 0, 1] == 3) == pytest.approx(0.9, abs=0.04)


def test_anchors_recover_planted_shapes():
    shapes = np.array([(8, 8), (8, 40), (50, 8), (30, 30), (10, 200), (250, 10), (90, 90), (50, 300), (300, 300)])
    sides = shapes.repeat(40, 0) * np.random.default_rng(0).uniform(0.98, 1.02, (360, 2))
    assert anchors.fit_anchors(sides, "kmeans++", 0) == pytest.approx(shapes, rel=0.02)
    assert anchors.mean_best_iou(np.array([[10.0, 20], [30, 30]]), np.array([[20.0, 10], [30, 30]])) == pytest.approx(
        2 / 3
    )
