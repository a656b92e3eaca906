"""Decide when a changing file holds a complete frame, and copy it before the camera overwrites it."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from blemish.serve.sources import frames
from blemish.serve.sources.frames import Frame, Stamp
from blemish.serve.sources.rewrites import RewriteDetector

Change = Literal["seen", "written", "closed", "renamed"]
"""What is known of a file: only that it may differ; that it is being written; that its writer has closed it; or that
it was renamed into place."""

# How long content must stay unchanged before it is taken, in seconds.
QUIET_SECONDS = 0.03
"""For a file that looks finished."""
SETTLE_SECONDS = 0.5
"""For a file that looks finished, but that its writer could open again."""
MAYBE_OPEN_SECONDS = 2.0
"""For a file that looks half written, where the system does not say whether it is still open."""
GIVE_UP_SECONDS = 30.0
"""For a file that does not decode, or that looks half written and is still open."""

MAX_WAITING = 200
_OLD_SECONDS = 60
_BULK_FILES, _BULK_SECONDS = 8, 0.25
"""This many files with old dates in this time are being copied in. A lone one may be a camera's wrong clock."""
_FROZEN_FROM = 5
_RECENT_FILES, _RECENT_BYTES = 32, 2**27


@dataclass
class _Pending:
    """The state of a file that has changed and is not emitted yet."""

    change: Change = "seen"
    has_unread_write: bool = False
    """A write was reported since the file was last read."""
    frame: Frame | None = None
    """The content that was read last."""
    is_steady: bool = False
    """True once `frame` has lasted, is closed or looks finished, so that it was not read in mid-write."""
    was_closed: bool = False
    repeats: int = 0
    is_rewrite: bool = False
    """A frozen camera wrote `frame` again, so there is no further content to wait for."""
    is_dated_old: bool = False


class Debouncer:
    """Follows the files that are passed to `report`, and emits each finished frame to `on_frame`.

    Files that cannot be a camera's current frames go, unread, to `on_old`. `on_frozen` gets the path of a file whose
    date keeps changing while its content does not.
    """

    def __init__(
        self,
        on_frame: Callable[[Frame], None],
        on_old: Callable[[str, Stamp], None],
        on_frozen: Callable[[str], None],
    ) -> None:
        self._on_frame, self._on_old, self._on_frozen = on_frame, on_old, on_frozen
        self.known: dict[str, Stamp] = {}
        """The stamp that each file had when it was last emitted or sent to the backlog."""
        self.recent: dict[str, Frame] = {}
        """The last frame of each recently emitted file, by path."""
        self.pending: dict[str, _Pending] = {}
        self._reports: deque[tuple[str, Change]] = deque()
        self._reported = threading.Event()
        self._rewrites = RewriteDetector()
        self._old_arrivals: deque[float] = deque(maxlen=_BULK_FILES)

    def report(self, path: str, change: Change = "seen") -> None:
        """Report that a file may have changed. Any thread may call this."""
        self._reports.append((path, change))
        self._reported.set()

    def send_to_backlog(self, path: str, stamp: Stamp) -> None:
        """Pass a file to `on_old` without reading it."""
        self._on_old(path, stamp)
        self.known[path] = stamp

    def step(self) -> None:
        """Wait a moment for reports, then check the pending files."""
        self._reported.wait(0.01 if self.pending else 0.2)
        self._reported.clear()
        self.look()

    def look(self, clock: Callable[[], float] = time.monotonic) -> None:
        """Check each pending file once, the oldest first, and emit the frames that are finished."""
        self._take_reports()
        stamps = {path: frames.stamp_of(path) for path in self.pending}
        old = self._old_among(stamps, clock())
        for path, stamp in sorted(stamps.items(), key=lambda item: item[1] or ()):
            file = self.pending[path]
            if stamp is None:  # the camera has removed it already
                if file.frame and file.frame.pixels and file.is_steady:
                    self._emit(file.frame)
            elif path in old:
                self.send_to_backlog(path, stamp)
            elif not self._advance(path, file, stamp, clock()):
                continue
            del self.pending[path]

    def _take_reports(self) -> None:
        for _ in range(len(self._reports)):
            path, change = self._reports.popleft()
            if change == "closed" and (path not in self.pending or self.pending[path].change != "written"):
                continue  # opened for writing and left as it was, as by `touch`
            file = self.pending.setdefault(path, _Pending())
            if change == "written":
                self._rewrites.note_write_event(path)
            if change != "seen":
                file.change, file.has_unread_write = change, file.has_unread_write or change != "closed"

    def _old_among(self, stamps: dict[str, Stamp | None], now: float) -> set[str]:
        """Return the files for the backlog: a bulk copy with old dates, and any too many to inspect in time."""
        limit = (time.time() - _OLD_SECONDS) * 1e9
        dated = {path for path, stamp in stamps.items() if stamp and stamp.modified < limit}
        for path in dated:
            if not self.pending[path].is_dated_old:
                self.pending[path].is_dated_old = True
                self._old_arrivals.append(now)
        is_bulk_copy = len(self._old_arrivals) == _BULK_FILES and now - self._old_arrivals[0] < _BULK_SECONDS
        old = dated if is_bulk_copy else set()
        return old | set([path for path in stamps if path not in old][:-MAX_WAITING])

    def _advance(self, path: str, file: _Pending, stamp: Stamp, now: float) -> bool:
        """Read a pending file if needed, and emit it once it has settled. Return whether it is done with."""
        held = file.frame
        if held and held.stamp == stamp and not (file.has_unread_write or held.error):
            file.was_closed = file.change == "closed"
            file.is_steady |= file.was_closed or now - held.seen >= QUIET_SECONDS
            if now - held.seen < self._settle_time(file, held):
                return False
        # Read again even if the stamp is the same: file times are too coarse to show every write.
        frame = frames.read_frame(path, stamp, now)
        if frames.stamp_of(path) != stamp:
            return False
        frame.is_written, file.has_unread_write = file.has_unread_write, False
        if held is None or (held.stamp, held.content) != (stamp, frame.content):
            last = self.recent.get(path)
            if held is None and last and (last.stamp, last.content) == (stamp, frame.content):
                return True  # a late report of a frame that is taken
            self._hold(file, frame)
            return False
        held.is_written |= frame.is_written
        if now - held.seen < self._settle_time(file, held):
            return False
        self._emit(held)
        return True

    def _hold(self, file: _Pending, frame: Frame) -> None:
        """Hold a file's new content, after emitting what was held before if that was a complete frame."""
        held, last = file.frame, self.recent.get(frame.path)
        is_same = held is not None and held.content == frame.content
        frame.pixels = held.pixels if held and is_same else frames.pixel_digest(frame.content)
        if before := held.stamp if held else self.known.get(frame.path):
            frame.is_written |= before.inode != frame.stamp.inode and before.modified != frame.stamp.modified
        if held:
            if is_same:
                is_own = file.was_closed and frame.is_written
            elif frame.pixels is None and len(frame.content) < len(held.content):
                is_own = True  # the writer has emptied the file for the next frame
            else:
                is_own = not frames.is_partial_write(held.content, last.content if last else b"", frame.content)
            if is_own and file.is_steady:
                self._emit(held)
            else:
                frame.is_written |= held.is_written or not is_same
        file.is_rewrite = self._rewrites.is_rewrite(frame, held or last)
        frame.is_written |= file.is_rewrite
        file.repeats = file.repeats + 1 if is_same else 0
        if file.repeats >= _FROZEN_FROM and frame.pixels:
            self._on_frozen(frame.path)
        file.frame, file.was_closed = frame, file.change == "closed"
        file.is_steady = self._settle_time(file, frame) == QUIET_SECONDS or (
            file.was_closed and frame.pixels is not None
        )

    def _settle_time(self, file: _Pending, frame: Frame) -> float:
        """Return how many seconds the content must stay unchanged before it is emitted."""
        content, last = frame.content, self.recent.get(frame.path)
        if frame.pixels is None:
            return GIVE_UP_SECONDS
        if file.change == "renamed" or file.is_rewrite:
            return QUIET_SECONDS
        is_blank, may_grow = frames.ends_blank(content), frames.may_gain_pages(content)
        if file.change == "closed":
            return SETTLE_SECONDS if is_blank or may_grow else QUIET_SECONDS
        looks_partial = is_blank or (last is not None and frames.ends_like(content, last.content))
        if file.change == "written":
            return GIVE_UP_SECONDS if looks_partial or may_grow or last is None else QUIET_SECONDS
        if looks_partial:
            return MAYBE_OPEN_SECONDS
        return SETTLE_SECONDS if may_grow or (last is None and frame.path in self.known) else QUIET_SECONDS

    def _emit(self, frame: Frame) -> None:
        """Pass a frame to `on_frame`, and remember it for comparison with the file's next content."""
        self._on_frame(frame)
        self.known[frame.path] = frame.stamp
        # A new dictionary each time, since another thread reads it.
        recent = [*(other for other in self.recent.values() if other.path != frame.path), frame][-_RECENT_FILES:]
        while len(recent) > 1 and sum(len(other.content) for other in recent) > _RECENT_BYTES:
            del recent[0]
        self.recent = {other.path: other for other in recent}
