"""Boxes and outlines as lines to draw over a picture. Their words go in a key below it, where they cover nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle
from typing import NamedTuple

import cv2
import numpy as np

from blemish.core.arrays import Floats, Size
from blemish.core.results import Detection
from blemish.data.dataset import Shape

_COLOURS = {"label": ("#00d0f0", "#2ee06a", "#6d8dff"), "model": ("#ff3b30", "#ffb000", "#ff4fd8", "#b46bff")}
_CLEARANCE = 0.008
"""A box is drawn this share of the picture's long side outside its corners, so that its line hides no tiny defect."""
_TOLERANCE = 0.001
"""How far a drawn outline may be from the true one, as a share of the picture's long side."""


class Mark(NamedTuple):
    """One entry of a picture's key, with the lines of all the shapes that it describes."""

    source: str
    """`label` or `model`."""
    text: str
    colour: str
    path: str
    """The lines as SVG path data."""


def marks_of(truth: Sequence[Shape], found: Sequence[Detection], size: Size) -> list[Mark]:
    """Return the marks for a picture's labelled shapes and detections. An outline takes the place of its box."""
    labelled = ((s.label, _path(s.corners, s.polygon if s.outline else None, size)) for s in truth)
    predicted = ((described(d), _path(d.box, np.array(d.outline) if d.outline else None, size)) for d in found)
    return [*_merged("label", labelled), *_merged("model", predicted)]


def described(found: Detection) -> str:
    """Return a detection's class and score and, if it was measured, its length and width."""
    text = f"{found.label} {found.score:.2f}"
    for length, width, unit in ((found.length_mm, found.width_mm, "mm"), (found.length_px, found.width_px, "px")):
        if length is not None and width is not None:
            long, wide = (np.format_float_positional(v, 3, fractional=False, trim="-") for v in (length, width))
            limit = f", {found.allowance} its limit" if found.allowance else ""
            return f"{text}, {long} {unit} long, {wide} {unit} wide{limit}"
    return text


def _merged(source: str, shapes: Iterable[tuple[str, str]]) -> Iterator[Mark]:
    paths: dict[str, list[str]] = defaultdict(list)
    for text, path in shapes:
        paths[text].append(path)
    for (text, own), colour in zip(paths.items(), cycle(_COLOURS[source])):
        yield Mark(source, text + f" ×{len(own)}" * (len(own) > 1), colour, "".join(own))


def _path(box: Sequence[float], outline: Floats | None, size: Size) -> str:
    if outline is None:
        x0, y0, x1, y1 = (box + _CLEARANCE * max(size) * np.array((-1, -1, 1, 1))).clip(0, size * 2)
        return f"M{x0:.1f} {y0:.1f}H{x1:.1f}V{y1:.1f}H{x0:.1f}Z"
    path = ""
    for line in _edges(outline):
        is_ring = line[0] == line[-1]
        points = cv2.approxPolyDP(np.array(line, np.float32), _TOLERANCE * max(size), is_ring)[:, 0]
        if is_ring and len(points) < 3:  # a speck would vanish
            points = np.array(line)
        path += "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points.tolist()) + "Z" * is_ring
    return path


def _edges(outline: Floats) -> list[list[tuple[float, float]]]:
    """Split a polygon into lines, without the bridges that run to its holes and separate pieces and back."""
    points = [(x, y) for x, y in outline.tolist()]
    steps = list(zip(points, [*points[1:], points[0]], strict=True))
    present = set(steps)
    lines: list[list[tuple[float, float]]] = []
    for start, end in steps:
        if (end, start) not in present:
            if not lines or lines[-1][-1] != start:
                lines.append([start])
            lines[-1].append(end)
    return lines or [points]
