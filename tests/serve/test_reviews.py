"""People's decisions over HTTP: the counts, the history, the disk limit and the export."""

import io
import zipfile
from datetime import UTC, datetime, timedelta, timezone

import pytest
from conftest import put
from fastapi.testclient import TestClient
from roads import exact_model
from serve.parts import MARK, part
from serve.test_log import table

import blemish
from blemish.data.loading import load_dataset
from blemish.serve.app import make_app
from blemish.serve.settings import Settings

CRACK = {"boxes": [{"label": "transverse", "box": MARK}]}


def line(folder, **settings):
    return TestClient(make_app(exact_model(), Settings(folder, **settings)), "http://127.0.0.1")


def send(client, name, content):
    return client.post("/predict", params={"name": name}, content=content).json()["id"]


def test_counts_follow_each_decision_and_no_decision_is_lost(tmp_path):
    with line(tmp_path) as client:
        for content in (part(MARK), part(), b"junk"):
            send(client, "a.png", content)

        def after(path, review=None):
            assert client.put(f"/inspections/{path}", json=review).status_code == 200
            today = client.get("/summary").json()["today"]
            return today["verdict"] | today["defect"] | today["people"]

        assert after("1/review?revision=0", {"boxes": []}) == {"pass": 2, "unreadable": 1, "overruled": 1}
        assert client.put("/inspections/1/review?revision=0", json=CRACK).status_code == 409
        assert client.put("/inspections/1/discard?revision=0").status_code == 409
        assert after("1/review?revision=1", CRACK) == {"pass": 1, "fail": 1, "transverse": 1, "unreadable": 1}
        assert after("1/review", CRACK | {"acceptable": True}) == {"pass": 2, "unreadable": 1, "overruled": 1}
        assert after("3/discard") == {"pass": 2, "discarded": 1, "overruled": 1}
        assert after("1/discard") == {"pass": 1, "discarded": 2}
        assert client.get("/queue?verdict=fail").json() == [] and client.get("/corrections.zip").status_code == 409
        assert client.put("/inspections/2/review", json={"boxes": [{"label": "OK", "box": MARK}]}).status_code == 422
    assert table(tmp_path, "SELECT decision FROM replaced_decisions") == [("pass",), ("fail",), ("pass",)]


def test_the_history_is_searched_by_name_time_outcome_and_class(tmp_path):
    with line(tmp_path) as client:
        for name, content in (("Left 5%.png", part(MARK)), ('"label":"dent"', part()), ("b", part(MARK)), ("c", b"x")):
            send(client, name, content)
        client.put("/inspections/3/review", json={"boxes": [{"label": "dent", "box": MARK}]})
        client.put("/inspections/2/discard")
        an_hour_ago = datetime.now(UTC) - timedelta(hours=1)
        with client.app.state.inspector.log.transaction() as db:
            db.execute("UPDATE inspections SET time = ? WHERE id = 1", (an_hour_ago.isoformat(),))
        since_then = (an_hour_ago + timedelta(minutes=5)).astimezone(timezone(timedelta(hours=9))).isoformat()
        for wanted, numbers in (
            ({"name": "left"}, [1]),
            ({"name": "%"}, [1]),
            ({"name": "' OR 1 --"}, []),
            ({"outcome": "fail"}, [3, 1]),
            ({"outcome": "fail", "before": 3}, [1]),
            ({"outcome": "discarded"}, [2]),
            ({"outcome": "unreadable"}, [4]),
            ({"label": "Dent"}, [3]),
            ({"label": "transverse"}, [1]),
            ({"until": since_then}, [1]),
            ({"since": since_then, "until": "9999-12-31T23:59:59-05:00"}, [4, 3, 2]),
        ):
            assert [found["id"] for found in client.get("/inspections", params=wanted).json()] == numbers, wanted


def test_a_confirmed_picture_makes_room_only_after_its_export(tmp_path):
    with line(tmp_path, keep_mb=1.5 * len(part(MARK)) / 2**20) as client:
        client.put(f"/inspections/{send(client, 'a.png', part(MARK))}/review", json=CRACK)
        send(client, "b.png", part(MARK))
        assert client.get("/corrections.zip").status_code == 200
        send(client, "c.png", part(MARK))
    assert table(tmp_path, "SELECT picture_state FROM inspections") == [("evicted",), ("no room",), ("kept",)]


def test_the_export_keeps_names_and_tells_of_missing_pictures(tmp_path):
    names = ["gone.png", "cut.png", "C:\\cam\\p7_1.png", "x/p7_1.png", "../.hidden.png", "裂" * 300, "a?b"]
    with line(tmp_path / "log") as client:
        for shade, name in enumerate(names):
            client.put(f"/inspections/{send(client, name, part(MARK, shade=shade))}/review", json=CRACK)
        gone, cut, *_ = (
            tmp_path / "log" / place for (place,) in table(tmp_path / "log", "SELECT picture FROM inspections")
        )
        gone.unlink()
        put(cut, cut.read_bytes()[:999])
        reply = client.get("/corrections.zip")
    zipfile.ZipFile(io.BytesIO(reply.content)).extractall(tmp_path)
    exported = {sample.path.stem for sample in load_dataset(tmp_path / "corrections").samples}
    assert exported == {"p7_1", "p7_1-4", "_hidden", "裂" * 60, "a_b"} and reply.headers["left-out"] == "2"
    assert all(name in (tmp_path / "corrections/README.txt").read_text() for name in names[:2])


def test_an_outline_is_clipped_and_exported_as_labelme(tmp_path):
    drawn = {"label": "pothole", "box": [0, 0, 1, 1], "outline": [[10, 10], [500, 20], [30, 40]]}
    with line(tmp_path / "log") as client:
        assert client.put(f"/inspections/{send(client, 'a.png', part())}/review", json={"boxes": [drawn]}).is_success
    dataset = blemish.corrections(tmp_path / "log", tmp_path / "data")
    (shape,) = dataset.samples[0].shapes
    assert dataset.format == "labelme" and shape.polygon.tolist() == [[10, 10], [128, 20], [30, 40]]
    assert load_dataset(tmp_path / "data").samples[0].shapes[0].corners == pytest.approx((10, 10, 128, 40))
