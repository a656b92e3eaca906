"""Search the inspection log."""

from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec

from blemish.serve.log import Inspection, Log

Outcome = Literal["pass", "review", "fail", "discarded", "unreadable"]
"""A person's decision or, where there is none, the model's verdict. Unreadable files are apart."""

_OUTCOME = "coalesce(decision, CASE picture_state WHEN 'unreadable' THEN 'unreadable' ELSE verdict END)"


class Search(msgspec.Struct, kw_only=True):
    """What to look for. None stands for anything."""

    before: int
    """Only inspections with a lower id."""
    late: bool = True
    """Whether to include backlog files and late verdicts."""
    name: str | None = None
    """Text in the name of the image or of its part."""
    outcome: Outcome | None = None
    label: str | None = None
    """A class in the review or, where there is none, in the model's result."""
    since: datetime | None = None
    until: datetime | None = None


def search(folder: Path, wanted: Search, limit: int) -> list[Inspection]:
    """Return the newest matches in the log in `folder`. A time without a zone is local."""
    # Not every SQLite reads JSON. A quote inside a name is escaped, so this text can only be a label.
    label = wanted.label and f'"label":{msgspec.json.encode(wanted.label).decode()}'
    conditions = {
        "id < ?": wanted.before,
        "instr(lower(coalesce(image, '') || ' ' || coalesce(part, '')), lower(?))": wanted.name,
        f"{_OUTCOME} = ?": wanted.outcome,
        "instr(lower(coalesce(review, result)), lower(?))": label,
        "time >= ?": _as_logged(wanted.since),
        "time <= ?": _as_logged(wanted.until),
    }
    given = {condition: value for condition, value in conditions.items() if value not in (None, "")}
    where = " AND ".join([*given, *["late = 0"] * (not wanted.late)])
    # A search may read every row. On a connection of its own, it holds up no verdict.
    with closing(Log(folder, read_only=True)) as log:
        return log.select(f"{where} ORDER BY id DESC LIMIT ?", *given.values(), limit)


def _as_logged(time: datetime | None) -> str | None:
    if time is None:
        return None
    bounded = min(max(time.replace(tzinfo=None), datetime(1971, 1, 1)), datetime(3000, 1, 1))  # as every system can
    return bounded.replace(tzinfo=time.tzinfo).astimezone(UTC).isoformat(timespec="milliseconds")
