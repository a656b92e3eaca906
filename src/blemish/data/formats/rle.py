"""Masks that label files hold as run lengths."""

from collections.abc import Sequence

import numpy as np

from blemish.core.arrays import Flags
from blemish.core.images import MAX_PIXELS
from blemish.data.documents import BrokenFileError

_LONGEST_NUMBER = 40


def decode_runs(runs: Sequence[int], lines: int, line_length: int) -> Flags:
    """Return the mask, (lines, line_length), of runs that are outside and inside in turn, line after line."""
    if not (min(lines, line_length) > 0 and lines * line_length <= MAX_PIXELS):
        raise BrokenFileError(f"a run-length mask has no size, or more than the limit of {MAX_PIXELS:,} pixels")
    if min(runs, default=-1) < 0 or sum(runs) != lines * line_length:
        raise BrokenFileError("the runs of a mask do not add up to its size")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(lines, line_length)


def unpack_coco_runs(text: str) -> list[int]:
    """Read COCO's compressed runs.

    Each character, less 48, holds five bits of a signed number, the lowest first, and a sixth that says that more
    follow. From the fourth on, a number is the difference from the run two before it.
    """
    runs: list[int] = []
    value = bits = 0
    for character in text:
        if not 0 <= (code := ord(character) - 48) < 64 or bits > _LONGEST_NUMBER:
            raise BrokenFileError("the compressed runs of a mask are damaged")
        value, bits = value | (code & 31) << bits, bits + 5
        if code < 32:
            runs.append(value - (code >= 16) * (1 << bits) + (runs[-2] if len(runs) > 2 else 0))
            value = bits = 0
    return runs
