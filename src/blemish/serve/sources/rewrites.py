"""Notice a frozen camera that rewrites one file with the same bytes, where the system reports no writes.

There, one such rewrite looks exactly like a `touch`. A camera gives itself away by doing it again and again, to one
file only.
"""

from dataclasses import dataclass
from pathlib import Path

from blemish.serve.sources.frames import Frame

_MIN_REWRITES = 3
"""A copy can change a finished file's date twice: when it closes the file, and when it restores the original date."""
_MIN_SECONDS = 2.0
"""How long a run must last, since a slow writer may begin a new frame with the bytes of the old one."""
_MAX_PAUSE_SECONDS = 120.0


@dataclass
class _Run:
    path: str
    began: float
    latest: float
    count: int = 0


class RewriteDetector:
    """Counts, for each folder, how often in a row one file has got a later date and kept its content."""

    def __init__(self) -> None:
        self._runs: dict[Path, _Run] = {}
        self._with_write_events: set[Path] = set()

    def note_write_event(self, path: str) -> None:
        """Record that the system reports writes in this file's folder, so that any other new date there is a touch."""
        self._with_write_events.add(Path(path).parent)

    def is_rewrite(self, frame: Frame, previous: Frame | None) -> bool:
        """Count a file's new state, given its previous one, and return whether a frozen camera must have written it."""
        folder = Path(frame.path).parent
        run = self._runs.pop(folder, None)
        if previous is None or folder in self._with_write_events or frame.content != previous.content:
            return False
        if run is None or run.path != frame.path or frame.seen - run.latest > _MAX_PAUSE_SECONDS:
            run = _Run(frame.path, frame.seen, frame.seen)
        self._runs[folder] = run
        if frame.stamp.modified <= previous.stamp.modified:
            return False
        run.count, run.latest = run.count + 1, frame.seen
        return run.count >= _MIN_REWRITES and frame.seen - run.began >= _MIN_SECONDS
