"""Non-maximum suppression, which reduces a detector's candidates to one box for each defect."""

import cv2
import numpy as np

from blemish.core.arrays import Floats, Size
from blemish.core.boxes import Boxes

LOWEST_SCORE = 0.001
_MOST_CANDIDATES = 3000
_MOST_DETECTIONS = 300


def nms(corners: Floats, scores: Floats, size: Size, min_score: float, iou: float) -> Boxes:
    """Suppress, within each class, the boxes that overlap a stronger one by more than `iou`.

    `corners` (N, 4) are fractions of the image, and `scores` are (N, classes). The result is in pixels of `size`,
    with the strongest box first.
    """
    cells, classes = np.nonzero(scores >= min_score)
    if not len(cells):
        return Boxes(np.empty((0, 4)), classes, np.empty(0))
    found = Boxes(corners[cells].clip(0, 1) * np.array(size * 2, float), classes, scores[cells, classes].astype(float))
    sides = found.corners[:, 2:] - found.corners[:, :2]
    if len(found) == 1 and sides.min() > 0:  # as on most good parts, where only the strongest box is asked for
        return found
    order = np.argsort(-found.scores, kind="stable")
    order = order[(sides[order] > 0).all(1)][:_MOST_CANDIDATES]
    found, rectangles = found[order], np.hstack((found.corners[order, :2], sides[order]))
    # The work grows with the square of the candidates, and weaker ones cannot change which stronger ones are kept.
    for count in (2 * _MOST_DETECTIONS, _MOST_CANDIDATES):
        strongest = rectangles[:count], found.scores[:count], found.classes[:count].astype(np.int32)
        kept = cv2.dnn.NMSBoxesBatched(*strongest, 0.0, iou)  # type: ignore[arg-type]
        if len(kept) >= _MOST_DETECTIONS or len(found) <= count:
            break
    return found[np.sort(np.array(kept, int))[:_MOST_DETECTIONS]]
