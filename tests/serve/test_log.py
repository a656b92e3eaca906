import shutil

import pytest
from conftest import FORMAT_1, in_use, put
from fastapi.testclient import TestClient

import blemish
from blemish import BlemishError
from blemish.data.loading import load_dataset
from blemish.serve.app import make_app
from blemish.serve.log import LOG_FILE, Log, Review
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
    assert len(list(tmp_path.rglob("*.jpg"))) == 1
