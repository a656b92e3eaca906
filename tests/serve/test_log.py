import shutil
import sqlite3
from contextlib import closing

import pytest
from conftest import FORMAT_1, in_use, put
from fastapi.testclient import TestClient

import blemish
from blemish import BlemishError
from blemish.data.loading import load_dataset
from blemish.serve import log_schema
from blemish.serve.app import make_app
from blemish.serve.log import LOG_FILE, REVIEWED, WAITING, Log, Review
from blemish.serve.settings import Settings


def test_a_log_of_format_1_opens_whole_and_grows(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "log", tmp_path / "log")
    with TestClient(make_app(blemish.load(FORMAT_1 / "run"), Settings(folder)), base_url="http://localhost") as client:
        assert client.post("/predict", content=(FORMAT_1 / "part.png").read_bytes()).json()["id"] == 4
        assert [(i["picture_state"], i["corrected"]) for i in client.get("/inspections").json()[1:]] == [
            ("unreadable", False),
            ("kept", False),
            ("kept", True),
        ]
        assert client.get("/inspections/1/picture").status_code == 200
        assert client.get("/summary").json()["waiting"] == len(client.get("/queue").json())
    blemish.corrections(folder, tmp_path / "data")
    assert [sample.labels for sample in load_dataset(tmp_path / "data").samples] == [["dent"]]


def table(folder, query):
    with closing(sqlite3.connect(folder / LOG_FILE)) as db:
        return db.execute(query).fetchall()


@pytest.mark.parametrize("version", [1, 2])
def test_an_upgrade_keeps_every_cell_and_happens_whole_or_not_at_all(version, tmp_path, monkeypatch):
    folder = shutil.copytree(FORMAT_1 / "log", tmp_path / "log")
    if version == 2:
        with closing(sqlite3.connect(folder / LOG_FILE)) as db:
            db.executescript(log_schema._TO_VERSION_2)
    rows, models = table(folder, "SELECT * FROM inspections"), table(folder, "SELECT * FROM models")
    with closing(Log(folder, read_only=True)) as log:
        assert (len(log.select(REVIEWED)), log.count(WAITING), len(log.select("late = 0"))) == (1, 1, 3)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(log_schema, "recount", lambda *_: 1 / 0)
        Log(folder)
    assert table(folder, "PRAGMA user_version") == [(2,)]
    with closing(Log(folder)) as log:
        assert [(found.decision, found.revision) for found in log.select("1")] == [("fail", 1), (None, 0), (None, 0)]
    assert [row[: len(rows[0])] for row in table(folder, "SELECT * FROM inspections")] == rows
    assert table(folder, "SELECT * FROM models") == models
    counts = dict(table(folder, "SELECT name, sum(count) FROM daily GROUP BY 1"))
    assert (counts["unreadable"], counts["dent"]) == (1, 1)


def test_a_newer_damaged_or_foreign_log_is_refused_and_left_alone(tmp_path):
    content = (FORMAT_1 / "log" / LOG_FILE).read_bytes()
    cases = {
        "format version 9": content[:63] + b"\x09" + content[64:],
        "not an inspection log": content[:68] + b"ELSE" + content[72:],
        "cannot be opened": b"junk" * 99,
    }
    for cause, changed in cases.items():
        path = put(tmp_path / cause / LOG_FILE, changed)
        with pytest.raises(BlemishError, match=cause):
            Log(path.parent)
        assert path.read_bytes() == changed


def test_a_picture_in_use_costs_no_verdict_and_is_removed_later(tmp_path, monkeypatch):
    content = (FORMAT_1 / "part.png").read_bytes()
    app = make_app(blemish.load(FORMAT_1 / "run"), Settings(tmp_path, keep_mb=1.5 * len(content) / 2**20))
    with TestClient(app, base_url="http://localhost") as client:
        in_use(monkeypatch, "unlink", 1)
        for number in (1, 2, 3):
            assert client.post("/predict", content=content).status_code == 200
            app.state.inspector.log.save_review(number, Review(boxes=[]), False)
            client.get("/corrections.zip")
    assert len(list(tmp_path.rglob("*.jpg"))) == 1
