"""The YOLOv4-CBAM paper's illustration of K-means against K-means++, on points that it generates."""

from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist

from blemish.metrics.anchors import METHOD_NAMES, cluster, euclidean
from blemish.report.charts import cluster_chart, save_chart
from blemish.studies.definition import Clustering, Study
from blemish.studies.tables import Row, Table

_PICTURE = "clusters.png"


def clustering_table(study: Study, setup: Clustering, out: Path) -> Table:
    """Cluster generated points by each method and seed, save the picture in `out`, and return the table."""
    blob = np.arange(setup.points) % len(setup.centres)
    points = np.random.default_rng(0).normal(np.array(setup.centres)[blob], np.array(setup.spreads)[blob, None])
    rows: list[Row] = []
    panels = {}
    for method, name in METHOD_NAMES.items():
        for count in setup.counts:
            found = [cluster(points, count, method, seed) for seed in range(study.seeds)]
            runs = {
                "squared_error": [float((euclidean(points, centres).min(1) ** 2).sum()) for centres in found],
                "closest_centres": [float(min(pdist(centres), default=0)) for centres in found],
            }
            rows.append(
                Row(f"{name}, k = {count}", runs, baseline=rows[-len(setup.counts)] if method != "kmeans" else None)
            )
            panels[rows[-1].name] = points, found[0], euclidean(points, found[0])
    save_chart(cluster_chart(panels, len(setup.counts), ("x", "y")), out / _PICTURE)
    method_text = (
        f"{study.source}. Means over {study.seeds} seeds with 95% intervals; the picture shows the first seed."
    )
    return Table(study.title, ("squared_error", "closest_centres"), rows, method_text, [_PICTURE])
