"""Pictures for the stand-in detector of `roads`, which fails a part with a dark mark and passes a plain one."""

import cv2
from roads import plain

MARK = (20, 60, 100, 66)


def part(*marks, shade=0):
    """A PNG file, 128 pixels square. Each `shade` gives other bytes."""
    return cv2.imencode(".png", plain(1, *((0, *mark) for mark in marks))[0] + shade)[1].tobytes()
