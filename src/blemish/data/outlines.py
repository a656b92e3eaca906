"""Keeping a data set's outlines for a segmenter, or dropping them for a detector."""

from dataclasses import replace

import numpy as np

from blemish.core.errors import BlemishError
from blemish.core.polygons import bounds, rasterised
from blemish.data.class_maps import MOST_CLASSES
from blemish.data.dataset import Dataset, Problem, Shape
from blemish.data.formats.annotation import stroke


def without_outlines(dataset: Dataset) -> Dataset:
    """Return the data set with plain boxes."""
    return dataset.with_samples(
        replace(sample, shapes=tuple(dict.fromkeys(shape._replace(outline=b"") for shape in sample.shapes)))
        for sample in dataset.samples
    )


def with_outlines(dataset: Dataset) -> Dataset:
    """Return the data set as one for segmentation. It is refused if most of its shapes are plain boxes."""
    shapes = [shape for sample in dataset.samples for shape in sample.shapes]
    if 2 * (plain := sum(not shape.outline for shape in shapes)) > len(shapes):
        raise BlemishError(
            f"A segmenter needs masks or polygons, and {plain} of the {len(shapes)} labels in {dataset.root} are "
            "boxes, which say nothing of a defect's width. Outline the defects, or use the task detect."
        )
    if broken := [s.name for s in dataset.samples if not all(np.isfinite(shape.polygon).all() for shape in s.shapes)]:
        raise BlemishError(
            f"{len(broken)} images in {dataset.root} have a polygon or a run-length mask that cannot be read, such as "
            f"{broken[0]}. Export the labels again."
        )
    if len(dataset.classes) > MOST_CLASSES:
        raise BlemishError(
            f"{dataset.root} has {len(dataset.classes)} classes, and the limit for masks is {MOST_CLASSES}."
        )
    message = "it has a plain box, all of which counts as defect"
    problems = [
        Problem("box-as-outline", sample.name, message, "Outline the defect.")
        for sample in dataset.samples
        if not all(shape.outline for shape in sample.shapes)
    ]
    samples = (replace(sample, shapes=tuple(map(_visible, sample.shapes))) for sample in dataset.samples)
    return replace(dataset.with_samples(samples, problems), task="segment")


def _visible(shape: Shape) -> Shape:
    """Return the shape with an outline that holds a pixel at least, so that no defect drops out of the masks."""
    if rasterised(shape.polygon, bounds(np.reshape(shape.corners, (2, 2)))).any():
        return shape.with_outline(shape.polygon)
    return shape._replace(
        outline=stroke(shape.label, shape.polygon[: len(shape.polygon) // 2 + 1].tolist(), thickness=1.5).outline
    )
