"""Converting labelled shapes to pixels of the upright image, which may have been resized since it was labelled."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from blemish.core.arrays import Size
from blemish.core.image_files import Header
from blemish.data.dataset import BROKEN_LABEL, Problem, Shape
from blemish.data.formats.annotation import Annotation

_SAME_SHAPE = 0.02  # of the aspect ratio
_OVERHANG = 1.05
_FEWEST_FOR_A_BATCH = 3


def _drawn_on(annotation: Annotation, header: Header) -> tuple[Size, bool]:
    """Return the upright size that a label was made for, and whether it was drawn on the unturned pixels."""
    size = annotation.declared_size or header.size
    is_unturned = header.orientation >= 5 and size != header.size and _same_shape(size[::-1], header.size)
    is_unturned = is_unturned and size[0] != size[1]
    return size[::-1] if is_unturned else size, is_unturned


def _same_shape(first: Size, second: Size) -> bool:
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) <= _SAME_SHAPE


def resizings(labelled: Sequence[tuple[Annotation, Header]]) -> set[tuple[Size, Size]]:
    """Return the pairs of declared and real size where the images were resized after labelling.

    The other reason for such a pair is a label file with a wrong size. Boxes that fit only one of the two sizes decide.
    Otherwise it is a resize if the aspect ratio is kept, or if most of the set has such a pair.
    """
    shapes: dict[tuple[Size, Size], list[Shape]] = defaultdict(list)
    differing = declaring = 0
    for annotation, header in labelled:
        size, is_unturned = _drawn_on(annotation, header)
        declaring += annotation.declared_size is not None
        if size != header.size:
            differing += 1
            shapes[size, header.size] += [
                Shape(s.label, s.y0, s.x0, s.y1, s.x1) if is_unturned else s for s in annotation.shapes
            ]
    is_batch = differing >= max(_FEWEST_FOR_A_BATCH, declaring / 2)

    def fit(own: list[Shape], size: Size) -> bool:
        return all(shape.x1 <= size[0] * _OVERHANG and shape.y1 <= size[1] * _OVERHANG for shape in own)

    return {
        (declared, real)
        for (declared, real), own in shapes.items()
        if fit(own, declared) and declared != real[::-1]
        if _same_shape(declared, real) or is_batch or not fit(own, real)
    }


def fitted(
    annotation: Annotation, header: Header, resized: set[tuple[Size, Size]], label_file: str, problems: list[Problem]
) -> tuple[Shape, ...]:
    """Return the shapes in pixels of the upright image, clipped to it and without repeats. Add to `problems`."""
    width, height = header.size
    size, is_unturned = _drawn_on(annotation, header)
    is_scaled = annotation.is_mask or (size, header.size) in resized
    if size != header.size and not annotation.in_fractions:
        message = f"it was made for the size {size[0]}x{size[1]}, but the image is {width}x{height}"
        if annotation.is_mask and size == (height, width):
            problems.append(Problem(BROKEN_LABEL, label_file, message, "Turn the mask to match its image."))
        else:
            kind, result = ("resized", "its boxes are scaled") if is_scaled else ("size-mismatch", "that is used")
            problems.append(Problem(kind, label_file, f"{message}, so {result}", "Check that the boxes still fit."))
    across, down = (
        (width, height) if annotation.in_fractions else (width / size[0], height / size[1]) if is_scaled else (1, 1)
    )
    shapes = list(dict.fromkeys(annotation.shapes))
    if len(shapes) < len(annotation.shapes):
        problems.append(Problem("repeated-box", label_file, "it has the same box twice", "Nothing is needed."))
    kept = []
    for shape in shapes:
        points = np.vstack((np.reshape(shape.corners, (2, 2)), shape.polygon))
        if is_unturned and not annotation.in_fractions:
            is_mirrored = header.orientation in (6, 7), header.orientation in (7, 8)
            points = np.where(is_mirrored, size - points[:, ::-1], points[:, ::-1])
        points = points * (across, down)
        (x0, y0), (x1, y1) = np.sort(points[:2], axis=0).tolist()
        inside = Shape(shape.label, max(0, x0), max(0, y0), min(width, x1), min(height, y1), shape.difficult)
        what = f"the {shape.label} box [{x0:g}, {y0:g}, {x1:g}, {y1:g}]"
        if inside.x1 <= inside.x0 or inside.y1 <= inside.y0:
            message = f"{what} has no area inside the image and is dropped"
            problems.append(
                Problem("empty-box", label_file, message, "Draw it again, or that defect counts as sound surface.")
            )
            continue
        if max(-x0, -y0, x1 - width, y1 - height) > 0.5:
            message = f"{what} reaches outside the image and is clipped"
            problems.append(Problem("clipped-box", label_file, message, "Check that it belongs to this image."))
        kept.append(inside.with_outline(points[2:]) if shape.outline else inside)
    return tuple(kept)
