"""The inspection log: an SQLite file with a row for each verdict and its review."""

import sqlite3
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from blemish.core.card import Card
from blemish.core.errors import BlemishError
from blemish.core.results import Result, Verdict, worst
from blemish.inference.model import Model
from blemish.serve.daily_counts import counts_on, recount, tally
from blemish.serve.log_schema import APPLICATION_ID, FIRST_WITH_SHADOWS, LOG_VERSION, read_as_newest, upgrade
from blemish.serve.reviews import Box, Decision, Review, StaleReviewError, decision_of

__all__ = ["LOG_FILE", "LOG_VERSION", "REVIEWED", "WAITING", "Box", "Entry", "Inspection", "Log", "Review"]

LOG_FILE = "inspections.sqlite"

_OLDEST_SQLITE = (3, 8, 0)
"""The first version with partial indexes."""
WAITING = "review IS NULL AND decision IS NULL AND picture_state = 'kept'"
"""SQL condition for inspections that have a picture and that nobody has decided."""
REVIEWED = "review IS NOT NULL AND picture_state = 'kept'"
"""SQL condition for inspections that have a picture and a review."""

PictureState = Literal["kept", "evicted", "no room", "unreadable"]


class Inspection(msgspec.Struct):
    """One row of the log, as it is read back."""

    id: int
    time: str
    model: str
    """The model's checksum."""
    digest: str
    """A hash of the image file's bytes."""
    result: Result
    picture: str | None
    """The stored picture's path under the log's folder, or None if there is none."""
    picture_state: PictureState
    review: Review | None
    corrected: bool
    """Whether the review disagrees with the model."""
    late: bool
    """True for a backlog file, or a frame that was inspected too late to be acted on."""
    decision: Decision | None = None
    """What a person made of the part. A discarded image has no `review`."""
    revision: int = 0
    """How many times it has been decided."""
    product: str | None = None
    camera: str | None = None
    trigger: int | None = None


class ShadowRow(NamedTuple):
    """What a shadow model, named by its checksum, made of an inspection's image."""

    inspection: int
    model: str
    result: Result


class WatchedFile(NamedTuple):
    """The state of a file in the watched folder when it was inspected."""

    path: str
    stamp: str
    """Its modification time and size, as text."""
    pixels: str | None = None
    """A hash of the decoded pixels."""


@dataclass
class Entry:
    """An inspection that is about to be logged. `Log.record` fills in `id`, `time` and `part_verdict`."""

    result: Result
    model: str
    digest: str
    picture: str | None
    picture_bytes: int
    picture_state: PictureState
    watched: WatchedFile | None = None
    late: bool = False
    product: str | None = None
    camera: str | None = None
    trigger: int | None = None
    id: int | None = None
    time: str = ""
    part_verdict: Verdict | None = None


def now() -> str:
    """Return the time in UTC, in the ISO 8601 form that the log stores."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Log:
    """A connection to the inspection log. It is safe to share between threads."""

    def __init__(self, folder: Path, read_only: bool = False) -> None:
        """Open, create or upgrade the log in `folder`. With `read_only`, leave an older format as it is."""
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise BlemishError(
                f"The inspection log needs SQLite 3.8, and this Python has {sqlite3.sqlite_version}. Use a newer build."
            )
        self.folder, path = folder, folder / LOG_FILE
        self._lock, self._waiting = threading.RLock(), deque[Sequence[Entry]]()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            self._db = sqlite3.connect(path, check_same_thread=False)
            (owner,), (version,), (tables,) = (
                self._db.execute(query).fetchone()
                for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
            )
            if tables and owner != APPLICATION_ID:
                raise BlemishError(f"{path} is not an inspection log. Choose another folder.")
            if version > LOG_VERSION:
                raise BlemishError(
                    f"{path} has format version {version}, and this Blemish reads up to {LOG_VERSION}. Upgrade Blemish."
                )
            # A write-ahead log needs shared memory, which a Windows share lacks. A mapped drive resolves to its share.
            journal = "DELETE" if folder.resolve().drive.startswith("\\\\") else "WAL"
            if read_only and tables:
                read_as_newest(self._db, version)
            else:
                # On macOS only fullfsync makes the drive write out its cache. Other systems ignore it.
                self._db.executescript(
                    f"PRAGMA journal_mode = {journal}; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
                )
                upgrade(self._db, version if tables else 0)
        except sqlite3.DatabaseError as error:
            raise BlemishError(f"{path} cannot be opened: {error}. Restore it, or choose another folder.") from error

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection for this thread's sole use, then commit, or roll back after an exception."""
        with self._lock, self._db:
            yield self._db

    def register(self, model: Model, file: str) -> None:
        """Store a model's name and card under its checksum. That of its `file` differs if it was given other rules."""
        card = msgspec.json.encode(model.card.changed(familiar=None)).decode()
        with self.transaction() as db:
            db.execute("INSERT OR IGNORE INTO models VALUES (?, ?, ?)", (model.checksum, model.name, card))
            db.execute("INSERT OR IGNORE INTO model_files VALUES (?, ?)", (model.checksum, file))

    def card(self, checksum: str) -> Card:
        """Return the card of the registered model with this checksum."""
        with self.transaction() as db:
            (text,) = db.execute("SELECT card FROM models WHERE checksum = ?", (checksum,)).fetchone()
        return msgspec.json.decode(text, type=Card)

    def record(self, entries: Sequence[Entry]) -> None:
        """Write all of the entries or none, and return once they are on disk.

        Entries that arrive during one commit share the next. Raises `sqlite3.Error` if that commit fails.
        """
        self._waiting.append(entries)
        with self._lock:
            if not entries[0].time:
                batch, time = [entry for _ in range(len(self._waiting)) for entry in self._waiting.popleft()], now()
                for waiting in batch:
                    waiting.time = time
                with self._db:
                    numbers = [self._insert(waiting) for waiting in batch]
                    recount(self._db, time, [], [counter for waiting in batch for counter in tally(waiting.result)])
                for waiting, number in zip(batch, numbers, strict=True):
                    waiting.id = number
        if entries[0].id is None:
            raise sqlite3.OperationalError("the commit that held this inspection failed")

    def record_shadows(self, rows: Iterable[ShadowRow]) -> None:
        values = [(*row[:2], row.result.verdict, msgspec.json.encode(row.result).decode()) for row in rows]
        with self.transaction() as db:
            db.executemany("INSERT INTO shadows VALUES (?, ?, ?, ?)", values)

    def shadow_results(self, served: str, shadow: str) -> dict[int, Result]:
        """Return one model's results as another's shadow, by inspection. Each is named by its file's checksum."""
        query = (
            "SELECT id, shadows.result FROM shadows JOIN inspections ON id = inspection"
            " WHERE inspections.model IN (SELECT model FROM model_files WHERE file = ?)"
            " AND shadows.model IN (SELECT model FROM model_files WHERE file = ?)"
        )
        with self.transaction() as db:
            if db.execute("PRAGMA user_version").fetchone()[0] < FIRST_WITH_SHADOWS:
                return {}
            return {n: msgspec.json.decode(row, type=Result) for n, row in db.execute(query, (served, shadow))}

    def note_change(self, action: str, product: str, camera: str | None, model: str | None) -> None:
        """Record a changeover, or a change of model with the checksum of the one that serves after it."""
        with self.transaction() as db:
            db.execute("INSERT INTO changes VALUES (?, ?, ?, ?, ?)", (now(), action, product, camera, model))

    def mark_late(self, numbers: Iterable[int]) -> None:
        with self.transaction() as db:
            db.executemany("UPDATE inspections SET late = 1 WHERE id = ?", [(number,) for number in numbers])

    def check_writable(self) -> None:
        """Make a write that changes nothing. Raises `sqlite3.Error` if it fails."""
        with self.transaction() as db:
            db.execute(f"PRAGMA user_version = {LOG_VERSION}")

    def _insert(self, entry: Entry) -> int | None:
        """Add the entry's row, update the part's verdict, and return the row's id."""
        db, result = self._db, entry.result
        number = db.execute(
            "INSERT INTO inspections (time, model, image, digest, part, verdict, result, picture, picture_bytes,"
            " picture_state, late, pixels, product, camera, trigger_number)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(entry.time, entry.model, result.image, entry.digest, result.part, result.verdict),
                *(msgspec.json.encode(result).decode(), entry.picture, entry.picture_bytes, entry.picture_state),
                *(
                    entry.late,
                    entry.watched.pixels if entry.watched else None,
                    entry.product,
                    entry.camera,
                    entry.trigger,
                ),
            ),
        ).lastrowid
        if entry.watched:
            self._mark_watched(entry.watched, entry.digest)
        if result.part is not None:
            verdicts = db.execute("SELECT DISTINCT verdict FROM inspections WHERE part = ?", (result.part,))
            entry.part_verdict = worst(*(verdict for (verdict,) in verdicts))
        return number

    def select(self, condition: str, *values: object) -> list[Inspection]:
        """Return the inspections that match an SQL condition. Pass anything from a user in `values`."""
        columns = (
            "id, time, model, digest, result, picture, picture_state, review, corrected, late, decision, revision,"
            " product, camera, trigger_number"
        )
        with self.transaction() as db:
            rows = db.execute(f"SELECT {columns} FROM inspections WHERE {condition}", values).fetchall()
        decode = msgspec.json.decode
        return [
            Inspection(
                number, time, model, digest, decode(result, type=Result), picture, state,
                decode(review or "null", type=Review | None), bool(corrected), bool(late), *decided,
            )
            for number, time, model, digest, result, picture, state, review, corrected, late, *decided in rows
        ]  # fmt: skip

    def count(self, condition: str, *values: object) -> int:
        """Return how many inspections match an SQL condition. Pass anything from a user in `values`."""
        with self.transaction() as db:
            return int(db.execute(f"SELECT count(*) FROM inspections WHERE {condition}", values).fetchone()[0])

    def today(self) -> dict[str, dict[str, int]]:
        """Return today's counts, by local date, with people's decisions in place of the model's verdicts.

        Images are under "verdict", failed images' defects under "defect", and overruled verdicts under "people".
        """
        with self.transaction() as db:
            return counts_on(db, date.today())

    def save_review(self, number: int, review: Review | None, corrected: bool, revision: int | None = None) -> None:
        """Store the review of the inspection whose id is `number`, or with None discard its image.

        An earlier decision moves to `replaced_decisions`. Raises `StaleReviewError` if `revision`, the one that the
        reviewer saw, is given and is no longer the inspection's.
        """
        with self._lock:
            (found,) = self.select("id = ?", number)
            if revision not in (None, found.revision):
                raise StaleReviewError
            decision = decision_of(review, self.card(found.model).good_class)
            with self._db as db:
                db.execute(
                    "INSERT INTO replaced_decisions SELECT id, review_time, decision, review FROM inspections"
                    " WHERE id = ? AND decision IS NOT NULL",
                    (number,),
                )
                db.execute(
                    "UPDATE inspections SET review = ?, review_time = ?, corrected = ?, decision = ?,"
                    " revision = revision + 1, exported = 0 WHERE id = ?",
                    (review and msgspec.json.encode(review).decode(), now(), corrected, decision, number),
                )
                before = tally(found.result, found.review, found.decision)
                recount(db, found.time, before, tally(found.result, review, decision))

    def mark_exported(self, inspections: Iterable[Inspection]) -> None:
        """Record that these reviews have been exported, apart from any that has changed since it was read."""
        with self.transaction() as db:
            query = "UPDATE inspections SET exported = 1 WHERE id = ? AND revision = ?"
            db.executemany(query, [(found.id, found.revision) for found in inspections])

    def last_watched(self, path: str) -> tuple[str, str] | None:
        """Return the stamp and digest that a watched file had when it was last inspected, or None."""
        with self.transaction() as db:
            row: tuple[str, str] | None = db.execute(
                "SELECT stamp, digest FROM watched WHERE path = ?", (path,)
            ).fetchone()
        return row

    def mark_watched(self, file: WatchedFile, digest: str) -> None:
        """Record that a watched file needs no inspection in its present state."""
        with self.transaction():
            self._mark_watched(file, digest)

    def _mark_watched(self, file: WatchedFile, digest: str) -> None:
        self._db.execute("REPLACE INTO watched VALUES (?, ?, ?)", (file.path, file.stamp, digest))

    def paths_with(self, stamp: str, digest: str) -> list[str]:
        """Return the paths of the last eight watched files that were inspected with this stamp and content."""
        with self.transaction() as db:
            query = "SELECT path FROM watched WHERE stamp = ? AND digest = ? ORDER BY rowid DESC LIMIT 8"
            return [path for (path,) in db.execute(query, (stamp, digest))]

    def first_with_pixels(self, pixels: str) -> int | None:
        """Return the id of the first inspection of a watched file with this hash of its pixels, or None."""
        with self.transaction() as db:
            row = db.execute("SELECT id FROM inspections WHERE pixels = ? ORDER BY id LIMIT 1", (pixels,)).fetchone()
        return row[0] if row else None
