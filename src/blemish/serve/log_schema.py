"""The inspection log's tables, and the steps from each format to the next."""

import sqlite3

import msgspec

from blemish.core.card import Card
from blemish.core.results import Result
from blemish.serve.daily_counts import recount, tally
from blemish.serve.reviews import Review, decision_of

LOG_VERSION = 3
FIRST_WITH_SHADOWS = 3
APPLICATION_ID = int.from_bytes(b"BLMS")
_VERSION_1 = f"""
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
PRAGMA application_id = {APPLICATION_ID};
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
_TO_VERSION_3 = """
BEGIN;
ALTER TABLE inspections ADD COLUMN decision TEXT;
ALTER TABLE inspections ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE inspections ADD COLUMN exported INTEGER NOT NULL DEFAULT 0;
DROP INDEX waiting;
CREATE INDEX waiting ON inspections (verdict, id) WHERE review IS NULL AND decision IS NULL AND picture_state = 'kept';
CREATE INDEX discarded ON inspections (id) WHERE decision = 'discarded' AND picture_state = 'kept';
CREATE TABLE replaced_decisions (
    inspection INTEGER NOT NULL REFERENCES inspections, time TEXT, decision TEXT NOT NULL, review TEXT
);
ALTER TABLE inspections ADD COLUMN product TEXT;
ALTER TABLE inspections ADD COLUMN camera TEXT;
ALTER TABLE inspections ADD COLUMN trigger_number INTEGER;
CREATE TABLE model_files (model TEXT PRIMARY KEY REFERENCES models, file TEXT NOT NULL);
CREATE TABLE shadows (
    inspection INTEGER PRIMARY KEY REFERENCES inspections, model TEXT NOT NULL REFERENCES models,
    verdict TEXT NOT NULL, result TEXT NOT NULL
);
CREATE TABLE changes (time TEXT NOT NULL, action TEXT NOT NULL, product TEXT NOT NULL, camera TEXT, model TEXT);
CREATE TABLE baselines (
    product TEXT, camera TEXT, model TEXT, novelty REAL NOT NULL, review_rate REAL NOT NULL,
    PRIMARY KEY (product, camera, model)
);
PRAGMA user_version = 3;
"""
_ADDED_COLUMNS = {
    2: "0 AS late, NULL AS pixels",
    3: "NULL AS decision, 0 AS revision, 0 AS exported, NULL AS product, NULL AS camera, NULL AS trigger_number",
}


def upgrade(db: sqlite3.Connection, version: int) -> None:
    """Bring a log of this version, 0 for an empty file, to the newest. Each step happens whole or not at all."""
    db.executescript(_VERSION_1 * (version < 1) + _TO_VERSION_2 * (version < 2))
    if version < 3:
        with db:
            db.executescript(_TO_VERSION_3)
            _count_decisions(db)


def read_as_newest(db: sqlite3.Connection, version: int) -> None:
    """Let this connection see an older log with the newest columns, without changing its file."""
    if added := ", ".join(columns for since, columns in _ADDED_COLUMNS.items() if version < since):
        db.execute(f"CREATE TEMP VIEW inspections AS SELECT *, {added} FROM main.inspections")


def _count_decisions(db: sqlite3.Connection) -> None:
    """Give each review its decision, and correct the days' counts, which held only the model's verdicts."""
    decode = msgspec.json.decode
    good = {
        model: decode(card, type=Card).good_class for model, card in db.execute("SELECT checksum, card FROM models")
    }
    columns = "SELECT id, time, model, result, review FROM inspections"
    for number, time, model, row, text in db.execute(f"{columns} WHERE review IS NOT NULL").fetchall():
        result, review = decode(row, type=Result), decode(text, type=Review)
        decision = decision_of(review, good[model])
        db.execute("UPDATE inspections SET decision = ?, revision = 1 WHERE id = ?", (decision, number))
        recount(db, time, tally(result), tally(result, review, decision))
    for (time,) in db.execute("SELECT time FROM inspections WHERE picture_state = 'unreadable'").fetchall():
        recount(db, time, [("verdict", "review")], [("verdict", "unreadable")])
