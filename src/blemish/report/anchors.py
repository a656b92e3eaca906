"""Anchor boxes for a data set, with their fit and a plot."""

import os
from pathlib import Path
from typing import Any

from blemish.core.errors import BlemishError
from blemish.core.files import check_outside, is_image_name
from blemish.data.classes import ClassChoice, choose_classes
from blemish.data.loading import load_dataset
from blemish.data.sizes import box_sides
from blemish.data.split import is_split
from blemish.metrics.anchors import METHOD_NAMES, fit_anchors, mean_best_iou, shape_iou
from blemish.report.charts import cluster_chart, save_chart


def anchor_report(
    data: str | os.PathLike[str],
    method: str | None,
    side: int,
    classes: ClassChoice | None,
    seed: int,
    plot: Path,
    format: str | None = None,
) -> dict[str, Any]:
    """Fit anchors to a data set's boxes, save a plot, and return what `blemish anchors --json` prints.

    Only the training split is used, if there is one. Without a method both are fitted, and K-means++ heads the result.
    """
    methods = [name for name in METHOD_NAMES if method in (None, name)]
    if not methods:
        raise BlemishError(f"There is no method {method!r}. Choose from: {', '.join(METHOD_NAMES)}.")
    plot = plot if plot.suffix.lower() in (".png", ".svg", ".pdf") else plot / "anchors.png"
    if plot.exists():
        raise BlemishError(f"{plot} already exists. Choose another --out.")
    if is_image_name(plot.name):  # it would be read as one more image of the set
        check_outside(plot, data)
    dataset = load_dataset(data, format=format, task="detect")
    dataset = dataset if classes is None else choose_classes(dataset, classes)
    held_out = ("val", "test") if is_split(dataset) else ()
    sides = box_sides(dataset.with_samples(s for s in dataset.samples if s.split not in held_out), (side, side))
    fits, panels = {}, {}
    for name in methods:
        anchors = fit_anchors(sides, name, seed)
        fit = mean_best_iou(sides, anchors)
        fits[name] = {"anchors": anchors.round(2).tolist(), "mean_best_iou": fit}
        panels[f"{METHOD_NAMES[name]}: mean best IoU {fit:.3f}"] = sides, anchors, 1 - shape_iou(sides, anchors)
    save_chart(cluster_chart(panels, len(panels), ("width (pixels)", "height (pixels)")), plot)
    summary = {"input_size": [side, side], "boxes": len(sides), "plot": str(plot), "method": methods[-1]}
    return {**summary, **fits[methods[-1]], "methods": fits}
