"""The inspection log: an SQLite file with a row for each verdict and its review."""

import sqlite3
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec

from blemish.core.card import Card
from blemish.core.errors import BlemishError
from blemish.core.results import Result, Verdict, worst
from blemish.inference.model import Model

LOG_FILE = "inspections.sqlite"
LOG_VERSION = 2

_APPLICATION_ID = int.from_bytes(b"BLMS")
_SCHEMA = f"""
BEGIN;
CREATE TABLE models (checksum TEXT PRIMARY KEY, name TEXT NOT NULL, card TEXT NOT NULL);
CREATE TABLE inspections (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, model TEXT NOT NULL REFERENCES models, image TEXT,
    digest TEXT NOT NULL, part TEXT, verdict TEXT NOT NULL, result TEXT NOT NULL,
    picture TEXT, picture_bytes INTEGER NOT NULL, picture_state TEXT NOT NULL,
    review TEXT, review_time TEXT, corrected INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX by_part ON inspections (part) WHERE part IS NOT NULL;
CREATE INDEX waiting ON inspections (verdict, id) WHERE review IS NULL AND picture_state = 'kept';
CREATE INDEX reviewed ON inspections (corrected, id) WHERE review IS NOT NULL AND picture_state = 'kept';
CREATE TABLE daily (day TEXT, kind TEXT, name TEXT, count INTEGER NOT NULL, PRIMARY KEY (day, kind, name));
CREATE TABLE watched (path TEXT PRIMARY KEY, stamp TEXT NOT NULL, digest TEXT NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = 1;
COMMIT;
"""
_TO_VERSION_2 = """
BEGIN;
ALTER TABLE inspections ADD COLUMN late INTEGER NOT NULL DEFAULT 0;
ALTER TABLE inspections ADD COLUMN pixels TEXT;
CREATE INDEX by_pixels ON inspections (pixels) WHERE pixels IS NOT NULL;
CREATE INDEX timely ON inspections (id) WHERE late = 0;
CREATE INDEX by_stamp ON watched (stamp, digest);
PRAGMA user_version = 2;
COMMIT;
"""
_OLDEST_SQLITE = (3, 8, 0)
"""The first version with partial indexes."""
WAITING = "review IS NULL AND picture_state = 'kept'"
"""SQL condition for inspections that have a picture and no review yet."""
REVIEWED = "review IS NOT NULL AND picture_state = 'kept'"
"""SQL condition for inspections that have a picture and a review."""

PictureState = Literal["kept", "evicted", "no room", "unreadable"]
_Name = Annotated[str, msgspec.Meta(max_length=100, pattern=r"\A[^\x00-\x1f\x7f]*\S[^\x00-\x1f\x7f]*\Z")]


class Box(msgspec.Struct, forbid_unknown_fields=True):
    """A defect that a reviewer drew: its class, and (x0, y0, x1, y1) in the image's pixels."""

    label: _Name
    box: tuple[float, float, float, float]


class Review(msgspec.Struct, forbid_unknown_fields=True):
    """A reviewer's answer: the `label` for a classifier's image, or all the `boxes` for a detector's."""

    label: _Name | None = None
    boxes: Annotated[list[Box], msgspec.Meta(max_length=1000)] | None = None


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
    digest: str
    picture: str | None
    picture_bytes: int
    picture_state: PictureState
    watched: WatchedFile | None = None
    late: bool = False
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
        self._lock, self._waiting = threading.Lock(), deque[Entry]()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            self._db = sqlite3.connect(path, check_same_thread=False)
            (owner,), (version,), (tables,) = (
                self._db.execute(query).fetchone()
                for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
            )
            if tables and owner != _APPLICATION_ID:
                raise BlemishError(f"{path} is not an inspection log. Choose another folder.")
            if version > LOG_VERSION:
                raise BlemishError(
                    f"{path} has format version {version}, and this Blemish reads up to {LOG_VERSION}. Upgrade Blemish."
                )
            # A write-ahead log needs shared memory, which a Windows share lacks. A mapped drive resolves to its share.
            journal = "DELETE" if folder.resolve().drive.startswith("\\\\") else "WAL"
            self._late_column = "0" if read_only and version < 2 else "late"
            if not (read_only and tables):
                # On macOS only fullfsync makes the drive write out its cache. Other systems ignore it.
                self._db.executescript(
                    f"PRAGMA journal_mode = {journal}; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
                    + ("" if tables else _SCHEMA)
                    + (_TO_VERSION_2 if version < 2 else "")
                )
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

    def register(self, model: Model) -> None:
        """Store a model's name and card under its checksum, unless they are stored already."""
        card = msgspec.json.encode(model.card.changed(familiar=None)).decode()
        with self.transaction() as db:
            db.execute("INSERT OR IGNORE INTO models VALUES (?, ?, ?)", (model.checksum, model.name, card))

    def card(self, checksum: str) -> Card:
        """Return the card of the registered model with this checksum."""
        with self.transaction() as db:
            (text,) = db.execute("SELECT card FROM models WHERE checksum = ?", (checksum,)).fetchone()
        return msgspec.json.decode(text, type=Card)

    def record(self, entry: Entry, model: str) -> None:
        """Write an entry under the model's checksum, and return once it is on disk.

        Entries that arrive during one commit share the next. Raises `sqlite3.Error` if that commit fails.
        """
        self._waiting.append(entry)
        with self._lock:
            if self._waiting and not entry.time:
                batch = [self._waiting.popleft() for _ in range(len(self._waiting))]
                for waiting in batch:
                    waiting.time = now()
                with self._db:
                    numbers = [self._insert(waiting, model) for waiting in batch]
                for waiting, number in zip(batch, numbers, strict=True):
                    waiting.id = number
        if entry.id is None:
            raise sqlite3.OperationalError("the commit that held this inspection failed")

    def _insert(self, entry: Entry, model: str) -> int | None:
        """Add the entry's row, update the day's counts and the part's verdict, and return the row's id."""
        db, result = self._db, entry.result
        number = db.execute(
            "INSERT INTO inspections (time, model, image, digest, part, verdict, result, picture, picture_bytes,"
            " picture_state, late, pixels) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(entry.time, model, result.image, entry.digest, result.part, result.verdict),
                *(msgspec.json.encode(result).decode(), entry.picture, entry.picture_bytes, entry.picture_state),
                *(entry.late, entry.watched.pixels if entry.watched else None),
            ),
        ).lastrowid
        defects = [found.label for found in result.detections] or [str(result.label)]
        counted = [("verdict", result.verdict), *(("defect", name) for name in defects if result.verdict == "fail")]
        keys = [(date.today().isoformat(), *pair) for pair in counted]
        # Two statements, since older versions of SQLite have no upsert.
        db.executemany("INSERT OR IGNORE INTO daily VALUES (?, ?, ?, 0)", keys)
        db.executemany("UPDATE daily SET count = count + 1 WHERE day = ? AND kind = ? AND name = ?", keys)
        if entry.watched:
            self._mark_watched(entry.watched, entry.digest)
        if result.part is not None:
            verdicts = db.execute("SELECT DISTINCT verdict FROM inspections WHERE part = ?", (result.part,))
            entry.part_verdict = worst(*(verdict for (verdict,) in verdicts))
        return number

    def select(self, condition: str, *values: object) -> list[Inspection]:
        """Return the inspections that match an SQL condition. Pass anything from a user in `values`."""
        columns = f"id, time, model, digest, result, picture, picture_state, review, corrected, {self._late_column}"
        with self.transaction() as db:
            rows = db.execute(f"SELECT {columns} FROM inspections WHERE {condition}", values).fetchall()
        decode = msgspec.json.decode
        return [
            Inspection(
                number, time, model, digest, decode(result, type=Result), picture, state,
                decode(review or "null", type=Review | None), bool(corrected), bool(late),
            )
            for number, time, model, digest, result, picture, state, review, corrected, late in rows
        ]  # fmt: skip

    def count(self, condition: str, *values: object) -> int:
        """Return how many inspections match an SQL condition. Pass anything from a user in `values`."""
        with self.transaction() as db:
            return int(db.execute(f"SELECT count(*) FROM inspections WHERE {condition}", values).fetchone()[0])

    def today(self) -> dict[str, dict[str, int]]:
        """Return today's counts, by local date: images under "verdict", and failed images' defects under "defect"."""
        counts: dict[str, dict[str, int]] = {"verdict": {}, "defect": {}}
        with self.transaction() as db:
            query = "SELECT kind, name, count FROM daily WHERE day = ? ORDER BY count DESC"
            for kind, name, count in db.execute(query, (date.today().isoformat(),)):
                counts[kind][name] = count
        return counts

    def save_review(self, number: int, review: Review, corrected: bool) -> None:
        """Store the review of the inspection whose id is `number`, replacing any earlier review."""
        with self.transaction() as db:
            db.execute(
                "UPDATE inspections SET review = ?, review_time = ?, corrected = ? WHERE id = ?",
                (msgspec.json.encode(review).decode(), now(), corrected, number),
            )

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
