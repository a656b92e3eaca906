"""Inspecting each image that a camera drops into a folder: once, and only when it is whole.

The folder is polled, since network shares, where cameras often write, send no reliable events.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from blemish.core.errors import UnreadableImageError
from blemish.core.files import is_image_name, spelled, walk
from blemish.core.images import is_unfinished, read_bytes
from blemish.core.results import Result
from blemish.core.threads import map_ahead
from blemish.data.dataset import content_digest
from blemish.runtime.verdicts import unreadable
from blemish.serve.log import Watched
from blemish.serve.station import Station

_POLL_SECONDS = 0.1
_RESTING_PER_SCANNING = 4


class Watcher:
    def __init__(self, station: Station, folder: Path, settle: float = 0.4, patience: float = 30.0) -> None:
        """A file must stay unchanged for `settle` seconds. One that still cannot be read is given `patience`."""
        self._station, self._folder, self._settle, self._patience = station, folder.resolve(), settle, patience
        self._done: dict[str, str] = {}
        self._changing: dict[str, tuple[str, float]] = {}
        """A file's stamp, and since when it has had it."""

    def run(self, stopping: threading.Event) -> None:
        rest = 0.0
        while not stopping.wait(rest):
            try:
                rest = max(_POLL_SECONDS, _RESTING_PER_SCANNING * self.look(stopping))
                self._station.troubles.pop("watch", None)
            except (OSError, sqlite3.Error) as error:
                self._station.troubles["watch"], rest = f"The watched folder is not being inspected: {error}.", 1.0

    def look(self, stopping: threading.Event | None = None) -> float:
        """Inspects what is ready, and returns how long the scan alone took."""
        started = time.monotonic()
        ready = list(self._ready())
        scanning = time.monotonic() - started
        for file, outcome in zip(ready, map_ahead(self._judge, ready, ahead=2), strict=True):
            if stopping is not None and stopping.is_set():
                break
            if outcome is not None:
                result, content = outcome
                is_whole = not result.error and not is_unfinished(content)
                if not is_whole and time.monotonic() - self._changing[file.path][1] < self._patience:
                    continue  # the camera may have paused
                if _stamp(file.path) != file.stamp:
                    continue
                self._station.record(result, content, file._replace(path=spelled(file.path)))
            self._done[file.path] = file.stamp
        return scanning

    def _ready(self) -> Iterator[Watched]:
        """Oldest first."""
        stamps = {path: _stamp(path) for path in walk(str(self._folder), in_order=False) if is_image_name(path)}
        now = time.monotonic()
        self._done = {path: stamp for path, stamp in self._done.items() if stamps.get(path) == stamp}
        self._changing = {
            path: before if (before := self._changing.get(path)) and before[0] == stamp else (stamp, now)
            for path, stamp in stamps.items()
            if stamp and path not in self._done
        }
        for stamp, path in sorted(
            (stamp, path) for path, (stamp, since) in self._changing.items() if now - since >= self._settle
        ):
            yield Watched(path, stamp)

    def _judge(self, file: Watched) -> tuple[Result, bytes] | None:
        """None for a file that the log already has."""
        model, name = self._station.model, spelled(file.path)
        stamp, digest = self._station.log.last_watched(name) or ("", "")
        if stamp == file.stamp:
            return None
        try:
            content = read_bytes(file.path)
        except UnreadableImageError as error:
            return unreadable(model.card, name, error), b""
        return None if content_digest(content) == digest else (model.inspect(content, name), content)


def _stamp(path: str) -> str:
    """Empty for a file that is gone."""
    try:
        status = Path(path).stat()
    except FileNotFoundError:
        return ""
    return f"{status.st_mtime_ns:020}-{status.st_size}"
