"""Find the files that change under a folder, from the system's events and by polling.

Polling is for network shares, which send no events. The events come from watchdog, which on Linux tells a write from a
touch, and says when the writer closes the file.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from blemish.core.files import LITTER_FOLDERS, is_image_name, walk
from blemish.core.logs import get_logger
from blemish.serve.outputs.webhook import STALE_SECONDS
from blemish.serve.sources.debounce import Change, Debouncer
from blemish.serve.sources.frames import Stamp, stamp_of

logger = get_logger(__name__)

_CHANGES: dict[type[events.FileSystemEvent], Change] = {
    events.FileCreatedEvent: "seen",
    events.FileMovedEvent: "renamed",
    events.FileModifiedEvent: "seen",
}
if sys.platform == "linux":
    from watchdog.observers.inotify_move_event_grouper import InotifyMoveEventGrouper

    _CHANGES |= {events.FileModifiedEvent: "written", events.FileClosedEvent: "closed"}
    # By default, a rename can hold back every later event for half a second.
    InotifyMoveEventGrouper.delay = 0.005

_POLL_SECONDS, _SWEEP_SECONDS = 0.03, 1.0
_POLL_REST, _SWEEP_REST = 4, 20
"""The pause after a poll or sweep, as a multiple of its duration, so that a large folder leaves time to inspect."""
_MAX_REWRITTEN = 50
"""If more known files than this change between two sweeps, a tool changed them, so they go to the backlog."""


class FolderMonitor(events.FileSystemEventHandler):
    """Reports new and changed images to a `Debouncer`. Those that are there at the start go to the backlog.

    It combines events, frequent polls of the files and folders in use, and occasional sweeps of every file.
    """

    def __init__(self, folder: Path, debouncer: Debouncer) -> None:
        self._root, self._debouncer = str(folder), debouncer
        self._observer: BaseObserver | None = None
        self._identity: tuple[int, int] | None = None
        self._listings: dict[str, tuple[int, set[str]]] = {}
        """For each folder that is polled: its modification time and its names."""
        self._swept: float | None = None
        """When the last sweep began. None at the start, and after the folder was out of reach."""
        self._next_sweep = 0.0

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        """Report an event on a visible image file. watchdog calls this from its own thread."""
        path = os.fsdecode(event.dest_path or event.src_path)
        if type(event) in _CHANGES and is_image_name(path) and not self._is_hidden(path):
            self._debouncer.report(path, "seen" if event.is_synthetic else _CHANGES[type(event)])

    def close(self) -> None:
        if observer := self._observer:
            self._observer = None
            observer.stop()
            if observer.is_alive():
                observer.join()

    def sweep_when_due(self) -> None:
        """Restart the events if they stopped, and sweep if that is due. Raise `OSError` if the folder is gone."""
        try:
            status = Path(self._root).stat()
            if self._identity != (status.st_dev, status.st_ino) or self._events_have_stopped():
                self._swept = None
                self._listen()
                self._identity = (status.st_dev, status.st_ino)
            if self._swept is None or time.monotonic() >= self._next_sweep:
                self._sweep()
            else:
                time.sleep(0.1)
        except BaseException:
            self._swept = None
            if not os.path.isdir(self._root):  # noqa: PTH112 (this one never raises)
                self._identity = None
                self.close()  # a folder that was moved away would go on sending events
            raise

    def poll(self) -> None:
        """Check the recently written files, look for new ones beside them and in the top folder, then pause."""
        started, debouncer = time.monotonic(), self._debouncer
        if self._swept is not None:
            paths = {*debouncer.recent, *debouncer.pending.copy()}
            folders = {self._root, *(os.path.dirname(path) for path in paths)}  # noqa: PTH120
            self._listings = {folder: self._listings[folder] for folder in folders & self._listings.keys()}
            for folder in folders:
                with suppress(OSError):  # the sweep reports it, if it lasts
                    paths.update(self._new_images(folder))
            for path in paths:
                if (stamp := stamp_of(path)) and stamp != debouncer.known.get(path) and path not in debouncer.pending:
                    debouncer.report(path)
        time.sleep(min(1.0, max(_POLL_SECONDS, _POLL_REST * (time.monotonic() - started))))

    def _new_images(self, folder: str) -> list[str]:
        """Return the unknown images that have appeared in a folder, or its new subfolders, since the last poll."""
        modified, (before, names) = Path(folder).stat().st_mtime_ns, self._listings.get(folder, (None, set()))
        if modified == before:
            return []
        listed = set(os.listdir(folder))  # noqa: PTH208
        # A file that is added within the same tick of the clock leaves the time as it is, so look once more.
        self._listings[folder] = (modified if listed == names else -1, listed)
        found: list[str] = []
        for path in (os.path.join(folder, name) for name in listed - names):  # noqa: PTH118
            if path not in self._debouncer.known and not self._is_hidden(path):
                found += walk(path, in_order=False) if before is not None and Path(path).is_dir() else [path]
        return [path for path in found if is_image_name(path)]

    def _sweep(self) -> None:
        """Check every file. Report changes that must be recent, and send the others to the backlog."""
        started, debouncer = time.monotonic(), self._debouncer
        known = debouncer.known.copy()
        try:
            stamps = {path: stamp_of(path) for path in walk(self._root, in_order=False) if is_image_name(path)}
        except FileNotFoundError:
            Path(self._root).stat()
            return  # a subfolder was removed meanwhile
        for path in known.keys() - stamps.keys():
            debouncer.known.pop(path, None)
        changed: list[tuple[Stamp, str]] = sorted(
            (stamp, path)
            for path, stamp in stamps.items()
            if stamp and stamp not in (known.get(path), debouncer.known.get(path)) and path not in debouncer.pending
        )
        is_touched = sum(path in known for _, path in changed) > _MAX_REWRITTEN
        is_prompt = self._swept is not None and started - self._swept < STALE_SECONDS
        for stamp, path in changed:
            is_fresh = self._swept is not None and abs(time.time() - stamp.modified / 1e9) < STALE_SECONDS
            if (is_prompt or is_fresh) and not (is_touched and path in known):
                debouncer.report(path)
            else:
                debouncer.send_to_backlog(path, stamp)
        took = time.monotonic() - started
        self._swept, self._next_sweep = started, started + max(_SWEEP_SECONDS, min(_SWEEP_REST * took, took * 3 + 3))

    def _listen(self) -> None:
        self.close()
        self._observer = observer = Observer()
        try:
            observer.schedule(self, self._root, recursive=True, event_filter=list(_CHANGES))
            observer.start()
        except OSError as error:
            self.close()
            logger.warning(f"The watched folder sends no events ({error}), so it is only polled.")

    def _events_have_stopped(self) -> bool:
        observer = self._observer
        return observer is not None and not all(thread.is_alive() for thread in (observer, *observer.emitters))

    def _is_hidden(self, path: str) -> bool:
        names = path.removeprefix(self._root).split(os.sep)  # noqa: PTH206
        return any(name.startswith(".") or name.lower() in LITTER_FOLDERS for name in names)
