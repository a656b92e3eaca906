"""The log's table `daily`: each day's counts, kept up to date so that the page need not read the day's rows."""

import sqlite3
from datetime import date, datetime

from blemish.core.results import Result
from blemish.serve.reviews import Decision, Review

Tally = list[tuple[str, str]]
"""The counters that one inspection adds to, each as its kind and its name."""


def tally(result: Result, review: Review | None = None, decision: Decision | None = None) -> Tally:
    """Return the counters of an inspection. A person's decision takes the place of the model's verdict."""
    outcome = decision or result.verdict
    found = [own.label for own in result.detections if own.allowance != "within"] or [str(result.label)]
    defects = review.labels if review else found
    counters: Tally = [("verdict", "unreadable" if result.error and not decision else outcome)]
    counters += [("defect", name) for name in defects if outcome == "fail"]
    return counters + [("people", "overruled")] * ({result.verdict, outcome} == {"pass", "fail"})


def recount(db: sqlite3.Connection, time: str, before: Tally, after: Tally) -> None:
    """Move an inspection from some counters to others, on the local day of its `time`."""
    day = datetime.fromisoformat(time).astimezone().date().isoformat()
    # Two statements, since older versions of SQLite have no upsert.
    db.executemany("INSERT OR IGNORE INTO daily VALUES (?, ?, ?, 0)", [(day, *counter) for counter in after])
    db.executemany(
        "UPDATE daily SET count = count + ? WHERE day = ? AND kind = ? AND name = ?",
        [(step, day, *counter) for step, counters in ((-1, before), (1, after)) for counter in counters],
    )


def counts_on(db: sqlite3.Connection, day: date) -> dict[str, dict[str, int]]:
    """Return a day's counts by kind and name, the largest first."""
    counts: dict[str, dict[str, int]] = {"verdict": {}, "defect": {}, "people": {}}
    query = "SELECT kind, name, count FROM daily WHERE day = ? AND count > 0 ORDER BY count DESC"
    for kind, name, count in db.execute(query, (day.isoformat(),)):
        counts[kind][name] = count
    return counts
