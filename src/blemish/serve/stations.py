"""A station is a camera with its inspection. A free-running one inspects every frame that it has time for."""

import math
import threading
import time
from collections import deque

import simplejpeg

from blemish.inference.verdicts import unreadable
from blemish.serve.inspector import Inspector, Shot
from blemish.serve.products import Setup
from blemish.serve.sources.camera import Camera, Frame
from blemish.serve.workers import Worker

TOO_LATE = "too late: the verdict was not ready in time"

_MAX_WAITING = 8
"""Enough frames to ride out a slow commit or a swap, and few enough to keep verdicts fresh."""
_JPEG_QUALITY = 95
_BEHIND_SECONDS = 10


def shoot(setup: Setup, frame: Frame | Exception) -> Shot:
    """Inspect a camera's frame. An error, given in its place or raised by the model, makes a review."""
    name = f"{setup.camera}.jpg" if isinstance(frame, Exception) else f"{setup.camera}-{frame.number}.jpg"
    try:
        if isinstance(frame, Exception):
            raise frame
        result = setup.model.inspect(frame.pixels, name)
        shot = Shot(setup, result, simplejpeg.encode_jpeg(frame.pixels, _JPEG_QUALITY), frame.pixels)
    except Exception as error:
        shot = Shot(setup, unreadable(setup.model.card, name, error), b"")
    shot.result.part = None  # a pattern for file names does not fit frames
    return shot


class Station:
    """Counts a camera's frames and, unless it `is_triggered`, inspects them. `timeout` is in seconds."""

    def __init__(self, camera: Camera, inspector: Inspector, is_triggered: bool, timeout: float) -> None:
        self.camera, self._inspector, self.is_triggered, self._timeout = camera, inspector, is_triggered, timeout
        self._waiting: deque[tuple[Setup, Frame]] = deque()
        self._arrived = threading.Condition()
        self.logged = self._dropped = 0
        self._behind = -math.inf
        self.worker = Worker(f"Inspecting the frames of {camera.name}", self._inspect_waiting, timeout + 1)
        if not is_triggered:
            camera.on_frame = self._add

    @property
    def skipped(self) -> int:
        """How many frames a free-running station has not logged, and never will."""
        return self._dropped + self.camera.unusable * (not self.is_triggered)

    def start(self) -> None:
        if not self.is_triggered:
            self.worker.start()
        self.camera.worker.start()

    def close(self) -> None:
        self.camera.close()
        self.worker.close()

    def warnings(self) -> list[str]:
        is_behind = time.monotonic() - self._behind < _BEHIND_SECONDS
        return [f"{self.camera.title} is faster than the inspection, so frames are skipped."] * is_behind

    def _add(self, frame: Frame) -> None:
        with self._arrived:
            if len(self._waiting) == _MAX_WAITING:
                self._waiting.popleft()
                self._dropped, self._behind = self._dropped + 1, time.monotonic()
            self._waiting.append((self._inspector.products.setup(self.camera.name), frame))
            self._arrived.notify()

    def _inspect_waiting(self) -> None:
        with self._arrived:
            if not self._arrived.wait_for(lambda: self._waiting, 0.1):
                return
            setup, frame = self._waiting.popleft()
            is_overtaken = bool(self._waiting) and time.monotonic() - frame.taken > self._timeout / 2
            if is_overtaken:
                self._dropped, self._behind = self._dropped + 1, time.monotonic()
                return
        try:
            shot = shoot(setup, frame)
            if time.monotonic() - frame.taken > self._timeout:
                shot.late = True
                shot.hold(TOO_LATE)
            (row,) = self._inspector.record([shot])
        except BaseException:
            with self._arrived:
                self._dropped += 1
            raise
        self.logged += 1
        self._inspector.seconds.observe(time.monotonic() - frame.taken)
        if not shot.late:
            self._inspector.send(row, frame.taken)
