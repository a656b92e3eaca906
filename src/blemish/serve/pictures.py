"""Store inspected pictures beside the log, within a disk limit."""

import threading
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import date

from blemish.core.files import is_image_name, try_to_remove
from blemish.core.logs import get_logger
from blemish.serve.log import REVIEWED, WAITING, Log

logger = get_logger(__name__)

PICTURES_FOLDER = "pictures"

_EVICTED_AT_ONCE = 0.02
"""The share of the limit that an eviction frees beyond what is needed, so that evictions are rare."""
_MOST_BYTES_AT_ONCE = 2**22
_EVICTABLE = (
    f"{WAITING} AND verdict = 'pass'",
    "decision = 'discarded' AND picture_state = 'kept'",
    f"{REVIEWED} AND corrected = 0 AND exported = 1",
)
"""SQL conditions for pictures that may be deleted, in order: passes, junk, and confirmed ones that were exported."""


class PictureStore:
    """Writes pictures under the log's folder, and deletes old ones to stay within `limit` bytes.

    A picture that waits for review or for export, or was corrected, is never deleted; new ones are refused instead.
    """

    def __init__(self, log: Log, limit: int) -> None:
        self._log, self.limit, self._lock = log, limit, threading.Lock()
        with log.transaction() as db:
            rows = db.execute("SELECT picture_state, count(*), sum(picture_bytes) FROM inspections GROUP BY 1")
            totals = {state: (count, size) for state, count, size in rows}
        self.used: int = totals.get("kept", (0, 0))[1]
        self.evicted: int = totals.get("evicted", (0, 0))[0]
        self.refused: int = totals.get("no room", (0, 0))[0]
        self.is_full = False
        self._in_use: list[str] = []
        """Pictures that could not be deleted yet, because another program had them open."""
        self._remover = ThreadPoolExecutor(1)  # deleting a file can take milliseconds, which no verdict should wait

    def close(self) -> None:
        """Wait until the evicted pictures are deleted."""
        self._remover.shutdown()

    def keep(self, content: bytes, name: str | None) -> str | None:
        """Store an image file's bytes. Return its path under the log's folder, or None if there is no room."""
        with self._lock:
            if self.used + len(content) > self.limit >= len(content):
                spare = min(round(_EVICTED_AT_ONCE * self.limit), _MOST_BYTES_AT_ONCE)
                self._evict(self.used + len(content) - self.limit + spare)
            if self.used + len(content) > self.limit:
                return self._refuse(f"the limit of {self.limit / 2**20:g} MB is taken by ones that must not be deleted")
            self.used += len(content)
        suffix = name.rpartition(".")[2].lower() if name and is_image_name(name) else "jpg"
        place = f"{PICTURES_FOLDER}/{date.today()}/{uuid.uuid4().hex}.{suffix}"
        path = self._log.folder / place
        try:
            try:
                path.write_bytes(content)
            except FileNotFoundError:  # the day's first; making sure for every picture would slow the server
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        except OSError as error:
            self.discard(place, len(content))
            with self._lock:
                return self._refuse(str(error.strerror))
        self.is_full = False
        return place

    def discard(self, place: str, size: int) -> None:
        """Delete a picture that `keep` stored but that was never logged, and free its `size` bytes."""
        if not try_to_remove(self._log.folder / place):
            self._remover.submit(self._remove, [place])
        with self._lock:
            self.used -= size

    def _remove(self, places: Iterable[str]) -> None:
        """Delete pictures, on the remover's thread. One that is open elsewhere is tried again at the next call."""
        self._in_use = [place for place in (*self._in_use, *places) if not try_to_remove(self._log.folder / place)]

    def _refuse(self, cause: str) -> str | None:
        if not self.is_full:
            logger.warning(
                f"New pictures are not kept: {cause}. Verdicts are still logged. Raise --keep-mb, or review and export."
            )
        self.is_full, self.refused = True, self.refused + 1
        return None

    def _evict(self, wanted: int) -> None:
        """Delete the oldest evictable pictures until `wanted` bytes are freed or none is left."""
        places, freed = {}, 0
        with self._log.transaction() as db:
            for condition in _EVICTABLE:
                for number, place, size in db.execute(
                    f"SELECT id, picture, picture_bytes FROM inspections WHERE {condition} ORDER BY id"
                ):
                    if freed >= wanted:
                        break
                    places[number], freed = place, freed + size
            db.executemany(
                "UPDATE inspections SET picture = NULL, picture_state = 'evicted' WHERE id = ?", [(n,) for n in places]
            )
        if places and not self.evicted:
            logger.warning(
                "The disk limit is reached, so old passed, discarded and exported pictures make room from now on."
            )
        if places or self._in_use:
            self._remover.submit(self._remove, places.values())
        self.used, self.evicted = self.used - freed, self.evicted + len(places)
