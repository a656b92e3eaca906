"""A doubtful label, as the tasks report it to the audit."""

import msgspec


class Suspect(msgspec.Struct, frozen=True):
    """A label that may be wrong, because a trained model disagrees with it."""

    kind: str
    """`wrong-label` (it looks like another class), `missing-label` (a defect has no box) or `unseen-box`
    (the model finds nothing in a box).
    """
    file: str
    """The image's path, relative to the data set."""
    score: float
    """How strongly the model disagrees, from 0 to 1."""
    message: str
    """What the label says, and what the model sees."""
    box: tuple[float, float, float, float] | None = None
    """The corners `x0, y0, x1, y1` in pixels, or None if the label is the whole image's."""
