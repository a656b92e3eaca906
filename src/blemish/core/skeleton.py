"""The centre line of a region, and the paths along it."""

import math

import cv2
import numpy as np

from blemish.core.arrays import Flags, Floats, Ints, Pixels

_AROUND = ((0, -1), (1, -1), (1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1))
"""The steps to a pixel's neighbours as x and y, clockwise from the top."""
_STRAIGHT_FIRST = (0, 2, 4, 6, 1, 3, 5, 7)


def _removable(step: int) -> Flags:
    """Return for each of the 256 neighbourhoods whether this step of Guo and Hall's thinning (1989) removes a pixel."""
    n, ne, e, se, s, sw, w, nw = np.roll(np.arange(256) >> np.arange(8)[:, None] & 1, 4 * step, 0)
    pieces = sum((1 - a) & (b | c) for a, b, c in ((n, ne, e), (e, se, s), (s, sw, w), (w, nw, n)))
    pairs = np.minimum((nw | n) + (ne | e) + (se | s) + (sw | w), (n | ne) + (e | se) + (s | sw) + (w | nw))
    return np.asarray((pieces == 1) & (pairs >= 2) & (pairs <= 3) & ((s | sw | 1 - nw) & w == 0))


_REMOVABLE = (_removable(0), _removable(1))


def thinned(mask: Pixels) -> Ints:
    """Thin a mask of 0 and 1, whose border is empty, to lines one pixel wide. Return their indices in the flat mask."""
    pixels, offsets = mask.ravel().copy(), _offsets(mask)
    depths = cv2.distanceTransform(mask, cv2.DIST_C, 3).ravel()
    waiting = np.flatnonzero(pixels.view(bool))
    depths, left = depths[waiting], waiting[:0]
    for layer in range(1, sum(mask.shape)):
        # A pixel cannot go before those outside it have, so each layer is looked at only from then on.
        left = np.concatenate((left, waiting[(depths + 1) // 2 == layer]))
        count = len(left)
        for removable in _REMOVABLE:
            goes = removable[np.packbits(pixels[left[:, None] + offsets], bitorder="little")]
            pixels[left[goes]] = 0
            left = left[~goes]
        if len(left) == count and 2 * layer >= depths.max():
            break
    return np.sort(left)


def paths(mask: Pixels) -> list[Floats]:
    """Return the longest path along a connected region's centre line, and then its side branches, each from its fork.

    The mask holds 0 and 1, and its border is empty. Each path is its pixels' x and y, (N, 2). A loop is cut open.
    """
    pixels = thinned(mask)
    around = pixels[:, None] + _offsets(mask)[list(_STRAIGHT_FIRST)]
    found = np.searchsorted(pixels, around).clip(max=len(pixels) - 1)
    rows, directions = np.nonzero(pixels[found] == around)
    neighbours: list[list[tuple[int, float]]] = [[] for _ in pixels]
    steps = np.where(directions < 4, 1, math.sqrt(2)).tolist()
    for pixel, other, step in zip(rows.tolist(), found[rows, directions].tolist(), steps, strict=True):
        neighbours[pixel].append((other, step))
    # The pixel that is farthest from any pixel is an end of the longest path.
    _, _, distances = _spanning_tree(neighbours, 0)
    order, parents, distances = _spanning_tree(neighbours, distances.index(max(distances)))
    points, taken, lines = np.column_stack(np.divmod(pixels, mask.shape[1])[::-1]).astype(float), {-1}, []
    for tip in sorted(set(order) - set(parents), key=distances.__getitem__, reverse=True):
        line = [tip]
        while line[-1] not in taken:
            line.append(parents[line[-1]])
        taken.update(line)
        lines.append(points[[pixel for pixel in reversed(line) if pixel >= 0]])
    return lines


def _offsets(mask: Pixels) -> Ints:
    return np.array([x + y * mask.shape[1] for x, y in _AROUND])


def _spanning_tree(neighbours: list[list[tuple[int, float]]], root: int) -> tuple[list[int], list[int], list[float]]:
    """Search depth first, which follows a loop all the way round. Return the order, the parents and the distances."""
    parents, distances, order, stack = [-1] * len(neighbours), [-1.0] * len(neighbours), [], [root]
    distances[root] = 0.0
    while stack:
        order.append(pixel := stack.pop())
        for other, step in neighbours[pixel]:
            if distances[other] < 0:
                parents[other], distances[other] = pixel, distances[pixel] + step
                stack.append(other)
    return order, parents, distances
