"""Inspect the images in a camera's folder: new frames at once, and the backlog of old files when idle."""

import math
import os
import threading
import time
from collections import OrderedDict, deque
from contextlib import suppress
from pathlib import Path

import msgspec

from blemish.core.files import spelled
from blemish.core.results import Result
from blemish.core.threads import map_ahead, usable_cores
from blemish.data.dataset import content_digest
from blemish.inference.verdicts import unreadable
from blemish.serve.inspector import Inspector, Shot
from blemish.serve.log import WatchedFile
from blemish.serve.outputs.webhook import STALE_SECONDS
from blemish.serve.sources import debounce, frames
from blemish.serve.sources.file_events import FolderMonitor
from blemish.serve.sources.frames import Frame, Stamp
from blemish.serve.workers import Worker

FROZEN = "frozen camera"

_FROZEN_SECONDS = 300
"""How long the frozen-camera warning lasts after a folder's last repeat, if no fresh frame follows there."""
_MAX_CRASHES = 3
_MAX_WAITING_BYTES = 2**29


class Watcher:
    """Inspects and logs each frame that appears under a folder, from `start` until `close`.

    Files that are in the folder when the watcher is made are its backlog. They are logged as late, and not sent on.
    """

    def __init__(self, inspector: Inspector, folder: Path) -> None:
        self._inspector, self._folder = inspector, folder.resolve()
        self._new: deque[Frame] = deque()
        self._arrived = threading.Event()
        self._backlog: OrderedDict[str, Stamp] = OrderedDict()
        self._old_frame: Frame | None = None
        self._unfinished: dict[str, tuple[Stamp, float]] = {}
        """Backlog files that may still be being written: their stamps, and when to read them again."""
        self._frozen: dict[str, float] = {}
        """When each folder last repeated a frame."""
        self._is_behind = False
        self._recording = threading.Lock()
        self._debouncer = debounce.Debouncer(self._add_new, self._backlog.__setitem__, self._mark_frozen)
        self._monitor = FolderMonitor(self._folder, self._debouncer)
        self._workers = [
            Worker("Reading the watched folder's files", self._debouncer.step),
            Worker("Inspecting the watched folder's new frames", self._inspect_new),
            Worker("Inspecting the watched folder's old files", self._inspect_old),
            Worker("Polling the watched folder", self._monitor.poll),
            Worker("Listing the watched folder", self._monitor.sweep_when_due, longest=math.inf),
        ]
        with suppress(OSError):  # its worker meets the error again, and reports it
            self._monitor.sweep_when_due()
        inspector.workers += self._workers
        inspector.monitors.append(self.warnings)
        inspector.add_gauge("backlog", "Old files in the watched folder that wait", lambda: len(self._backlog))

    def start(self) -> None:
        """Start the threads that find, read and inspect files."""
        for worker in self._workers:
            worker.start()

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self._monitor.close()

    def warnings(self) -> list[str]:
        """Return a message for each camera that seems frozen, and one if inspection has fallen behind."""
        now = time.monotonic()
        lines = [
            f"The camera that writes to {spelled(folder)} seems frozen: it repeats an earlier frame."
            for folder, when in self._frozen.copy().items()
            if now - when < _FROZEN_SECONDS
        ]
        return lines + ["Frames are judged too late to be acted on, and are only logged."] * self._is_behind

    def _mark_frozen(self, path: str) -> None:
        self._frozen[str(Path(path).parent)] = time.monotonic()

    def _add_new(self, frame: Frame) -> None:
        """Queue a frame for inspection, or send its file to the backlog if the queue takes too much memory."""
        if sum(len(waiting.content) for waiting in self._new.copy()) > _MAX_WAITING_BYTES:
            self._backlog[frame.path], self._is_behind = frame.stamp, True
        else:
            self._new.append(frame)
            self._arrived.set()

    def _inspect_new(self) -> None:
        """Inspect the next new frames. Each stays queued until it is logged, so that an error loses none."""
        if not self._new:
            self._arrived.wait(0.2)
            self._arrived.clear()
            return
        first = self._new[0]
        is_overtaken = len(self._new) > debounce.MAX_WAITING or _is_stale(first)
        if is_overtaken and frames.stamp_of(first.path) == first.stamp:
            self._backlog[first.path] = first.stamp
            self._is_behind |= first.pixels is not None
            self._new.popleft()
            return
        batch = list(self._new.copy())[: 1 if first.crashes else 2 * usable_cores()]
        shots = map_ahead(self._inspect, batch) if len(batch) > 1 else [self._inspect(first)]
        for frame, shot in zip(batch, shots, strict=True):
            # An old file with a new date is still an old file.
            self._record(frame, shot, is_old=frame.path in self._backlog and not frame.is_written)
            self._backlog.pop(frame.path, None)
            self._new.popleft()

    def _inspect_old(self) -> None:
        """Inspect one backlog file, unless a new frame is waiting."""
        if self._new:
            time.sleep(0.02)
        elif frame := self._old_frame or self._next_old():
            self._old_frame = frame
            self._record(frame, self._inspect(frame), is_old=True)
            self._old_frame = None

    def _next_old(self) -> Frame | None:
        """Read the next backlog file. Return None if there is none, or if it needs no inspection yet."""
        now = time.monotonic()
        if self._backlog:
            (path, stamp), has_waited = self._backlog.popitem(last=False), False
        elif due := next((path for path, (_, when) in self._unfinished.items() if when <= now), None):
            path, stamp, has_waited = due, self._unfinished.pop(due)[0], True
        else:
            time.sleep(0.1)
            return None
        try:
            if (self._inspector.log.last_watched(spelled(path)) or ("",))[0] == str(stamp):
                return None
            frame = frames.read_frame(path, stamp, now)
            if (current := frames.stamp_of(path)) is None:
                self._debouncer.known.pop(path, None)  # so that it is found again if the folder comes back
            if current != stamp:  # the debouncer hears of the change
                return None
            frame.pixels = frames.pixel_digest(frame.content)
        except BaseException:
            self._backlog[path] = stamp
            raise
        wait = debounce.GIVE_UP_SECONDS if frame.pixels is None else debounce.MAYBE_OPEN_SECONDS
        if not has_waited and abs(time.time() - stamp.modified / 1e9) < wait:
            self._unfinished[path] = (stamp, now + wait)
            return None
        return frame

    def _inspect(self, frame: Frame) -> Shot:
        """Run the model on a frame. Return an unreadable result once the frame has raised too many exceptions."""
        setup = self._inspector.products.setup()
        model, name, root = setup.model, spelled(frame.path), spelled(str(self._folder))
        try:
            result = model.inspect(frame.error or frame.content, name, root=root)
        except BaseException as error:
            frame.crashes += 1
            if frame.crashes < _MAX_CRASHES:
                raise
            # One file must not hold up all the others for ever.
            result = unreadable(model.card, name, RuntimeError(f"its inspection failed: {error!r}"), root)
        return Shot(setup, result, frame.content)

    def _record(self, frame: Frame, shot: Shot, is_old: bool) -> None:
        """Log a frame unless it is logged already. A repeated or damaged frame is never logged as a pass."""
        log, digest = self._inspector.log, content_digest(frame.content)
        file = WatchedFile(spelled(frame.path), str(frame.stamp), frame.pixels)
        with self._recording:  # the two queues must see each other's rows
            if self._is_logged(frame, file, digest):
                log.mark_watched(file, digest)
                return
            original = log.first_with_pixels(frame.pixels) if frame.pixels else None
            if original is not None:
                shot.result = _as_repeat(shot.result, original)
            elif frame.pixels is None:
                shot.hold("the file is unfinished or damaged")
            is_late = is_old or _is_stale(frame)
            if not is_old and original is not None:
                self._mark_frozen(frame.path)
            elif not is_old and frame.pixels:
                self._frozen.pop(str(Path(frame.path).parent), None)
            shot.watched, shot.late = file, is_late
            (row,) = self._inspector.record([shot])
            if not is_late:
                self._inspector.send(row, frame.seen)
            if not is_old and frame.pixels:
                self._is_behind = is_late

    def _is_logged(self, frame: Frame, file: WatchedFile, digest: str) -> bool:
        """Return whether the file is in the log, and was only touched or renamed since."""
        log = self._inspector.log
        if (log.last_watched(file.path) or ("", ""))[1] == digest:
            return not frame.is_written
        return any(not os.path.lexists(path) for path in log.paths_with(file.stamp, digest))


def _is_stale(frame: Frame) -> bool:
    """Return whether it is too late to act on the frame's verdict."""
    return time.monotonic() - frame.seen >= STALE_SECONDS


def _as_repeat(result: Result, original: int) -> Result:
    """Mark a result as a repeat of inspection `original`, and turn a pass into a review.

    A sensor never gives the same pixels twice, so the part that is there now was not seen.
    """
    repeat = f"{FROZEN}: the same pixels as inspection {original}"
    if result.verdict == "fail":
        return msgspec.structs.replace(result, reason=f"{result.reason}; {repeat}")
    return msgspec.structs.replace(result, verdict="review", reason=repeat)
