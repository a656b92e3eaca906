import io
import json
import shutil
import sqlite3
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import httpx
import pytest
from conftest import put, run_cli, serving, surface, voc_xml, wait_for
from fastapi.testclient import TestClient
from roads import exact_model

import blemish
from blemish import BlemishError
from blemish.data.dataset import content_digest
from blemish.data.loading import load_dataset
from blemish.serve.app import make_app
from blemish.serve.inspector import Inspector
from blemish.serve.log import LOG_FILE, Box, Entry, Log, Review
from blemish.serve.outputs import webhook
from blemish.serve.settings import Settings


def jpeg(seed, defects=1, size=(128, 96)):
    return cv2.imencode(".jpg", surface(seed, size, defects), (cv2.IMWRITE_JPEG_QUALITY, 90))[1].tobytes()


def client_of(run, folder, **settings):
    return TestClient(make_app(run.model, Settings(folder, **settings)), base_url="http://127.0.0.1")


def post(client, content, name="a.jpg", **settings):
    return client.post("/predict", files={"file": (name, content)}, **settings)


def logged(folder, columns="id, verdict"):
    with closing(sqlite3.connect(folder / LOG_FILE)) as db:
        return db.execute(f"SELECT {columns} FROM inspections ORDER BY id").fetchall()


def test_the_reply_is_predicts_row_and_is_already_in_the_log(detector, tmp_path):
    with client_of(detector, tmp_path) as client:
        reply = post(client, jpeg(1), "../'); DROP TABLE--.jpg").json()
        expected = json.loads(json.dumps(detector.model.predict(jpeg(1)).to_dict())) | {
            "image": "../'); DROP TABLE--.jpg"
        }
        assert reply.items() >= expected.items()
        ((number, time, model, picture),) = logged(tmp_path, "id, time, model, picture")
        assert (number, time, model) == (reply["id"], reply["time"], detector.model.checksum)
        assert (tmp_path / picture).read_bytes() == jpeg(1)
        assert client.post("/predict?name=b.jpg", content=jpeg(1)).json()["detections"] == reply["detections"]
        assert f'blemish_inspections_total{{verdict="{reply["verdict"]}"}} 2.0' in client.get("/metrics").text
        assert client.get("/health").json()["status"] == "ok"
        document = client.get("/openapi.json").json()
        assert (
            "verdict" in document["components"]["schemas"]["Result"]["properties"] and "/predict" in document["paths"]
        )


def test_bad_requests_get_their_status_and_a_non_image_never_passes(detector, tmp_path):
    with client_of(detector, tmp_path, upload_mb=0.05) as client:
        replies = [
            post(client, b"junk"),
            post(client, jpeg(0)[:900]),
            post(client, bytes(60_000)),
            client.post("/predict", content=iter([bytes(30_000)] * 2)),
            client.post("/predict", files={"other": jpeg(0)}),
            client.post("/predict", content=b"junk", headers={"content-type": "multipart/form-data; boundary=x"}),
            client.get("/inspections/99"),
            client.get("/inspections/1/picture"),
            client.get("/page/..%2Fserver.py"),
        ]
    assert [reply.status_code for reply in replies] == [422, 422, 413, 413, 400, 400, 404, 410, 404]
    assert logged(tmp_path) == [(1, "review"), (2, "review")] and replies[0].json()["error"]


def test_a_full_queue_answers_503_and_recovers(detector, tmp_path, monkeypatch):
    release, inspect = threading.Event(), Inspector.inspect
    monkeypatch.setattr(Inspector, "inspect", lambda *arguments: release.wait(30) and inspect(*arguments))
    with client_of(detector, tmp_path, queue=2) as client, ThreadPoolExecutor() as pool:
        held = [pool.submit(post, client, jpeg(0)) for _ in range(2)]
        wait_for(lambda: client.get("/health").json()["queue"] == 2)
        refused = post(client, jpeg(0))
        release.set()
        assert [refused.status_code, *(f.result().status_code for f in held), post(client, jpeg(0)).status_code] == [
            503,
            200,
            200,
            200,
        ]


def test_no_verdict_is_given_that_the_log_cannot_take(detector, tmp_path):
    with client_of(detector, tmp_path) as client:
        with client.app.state.inspector.log.transaction() as db:
            db.execute("PRAGMA query_only = 1")
        assert (post(client, jpeg(0)).status_code, client.get("/health").json()["status"]) == (503, "degraded")
        db.execute("PRAGMA query_only = 0")
        assert (post(client, jpeg(0)).json()["id"], len(list(tmp_path.rglob("*.jpg")))) == (1, 1)


def test_host_origin_and_token(detector, tmp_path):
    with client_of(detector, tmp_path) as client:
        cases = [
            {"host": "localhost:80"},
            {"host": "[::1]"},
            {"origin": "http://127.0.0.1"},
            {"host": "plant.example"},
            {"origin": "http://plant.example"},
            {"origin": "null"},
            {"origin": "http://127.0.0.1:9"},
        ]
        assert [post(client, jpeg(0), headers=h).status_code for h in cases] == [200] * 3 + [403] * 4
        with pytest.raises(BlemishError, match="Another server"):
            client_of(detector, tmp_path)
    with pytest.raises(BlemishError, match="needs a token"):
        client_of(detector, tmp_path, host="0.0.0.0")
    with client_of(detector, tmp_path, host="0.0.0.0", token="long enough") as client:
        paths = ("/health", "/metrics", "/inspections", "/inspections/1/picture", "/summary", "/openapi.json")
        for token, status in (("", 401), ("wrong", 401), ("long enough", 200)):
            headers = {"authorization": f"Bearer {token}", "host": "plant.example"}
            assert {client.get(path, headers=headers).status_code for path in paths} == {status}


def test_the_disk_limit_never_evicts_what_waits_or_was_corrected(detector, tmp_path):
    good = [image for seed in range(30) if detector.model.predict(image := jpeg(seed, 0)).verdict == "pass"]
    bad = [image for seed in range(30) if detector.model.predict(image := jpeg(seed, 2)).verdict == "fail"]
    limit = 6.5 * len(bad[0])
    with client_of(detector, tmp_path, keep_mb=limit / 2**20) as client:
        for image in (good[0], bad[0]):
            post(client, image)
        client.put("/inspections/1/review", json={"boxes": [{"label": "pit", "box": [1, 1, 9, 9]}]})
        for image in good[1:13]:
            post(client, image)
        states = [state for (state,) in logged(tmp_path, "picture_state")]
        assert states[:3] + states[-1:] == ["kept", "kept", "evicted", "kept"]
        assert client.get("/summary").json()["pictures"]["evicted"] == states.count("evicted")
        assert all(post(client, image).status_code == 200 for image in bad[1:10])
        assert "not kept" in client.get("/health").json()["warnings"][0]
    states = [state for (state,) in logged(tmp_path, "picture_state")]
    assert states[:2] + states[-1:] == ["kept", "kept", "no room"] and "evicted" not in states[14:]
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.jpg")) <= limit


def test_an_unknown_parameter_or_a_second_file_is_refused_by_name(tmp_path):
    file = ("a.jpg", jpeg(0))
    with TestClient(make_app(exact_model(), Settings(tmp_path)), base_url="http://127.0.0.1") as client:
        replies = {
            "`nmae`": client.post("/predict?nmae=a.jpg", content=jpeg(0)),
            "`min_score`": client.post("/predict?min_score=0.1", files={"file": file}),
            "`name` is given more": client.post("/predict?name=a&name=b", content=jpeg(0)),
            "`part`": client.post("/predict", files={"file": file}, data={"part": "7"}),
            "`file2`": client.post("/predict", files={"file": file, "file2": file}),
            "`file` is given more": client.post("/predict", files=[("file", file), ("file", file)]),
            "`verbose`": client.get("/health?verbose"),
            "`limt`": client.get("/queue?limt=1"),
            "`number`": client.get("/inspections/1?number=2"),
        }
        for words, reply in replies.items():
            assert reply.status_code == 400 and words in reply.json()["detail"]
        assert client.post("/predict?name=b.jpg", files={"file": file}).json()["image"] == "b.jpg"
    assert len(logged(tmp_path)) == 1


def test_a_review_on_a_full_disk_is_refused_clearly_and_can_be_sent_again(tmp_path):
    review = {"boxes": [{"label": "pothole", "box": [1, 1, 9, 9]}] * 900}
    with TestClient(make_app(exact_model(), Settings(tmp_path)), base_url="http://127.0.0.1") as client:
        post(client, jpeg(0))
        client.put("/inspections/1/review", json={"boxes": []})
        with client.app.state.inspector.log.transaction() as db:
            db.execute("PRAGMA max_page_count = 1")
        reply = client.put("/inspections/1/review", json=review)
        assert reply.status_code == 503 and "disk is full" in reply.json()["detail"]
        assert client.get("/inspections/1").json()["review"]["boxes"] == []
        db.execute("PRAGMA max_page_count = 99999")
        assert len(client.put("/inspections/1/review", json=review).json()["review"]["boxes"]) == 900


def test_the_log_flushes_the_drive_and_refuses_only_an_sqlite_without_partial_indexes(tmp_path, monkeypatch):
    with TestClient(make_app(exact_model(), Settings(tmp_path)), base_url="http://127.0.0.1") as client:
        log = client.app.state.inspector.log
        for _ in range(2):
            post(client, b"junk")
        assert log.today()["verdict"] == {"unreadable": 2}
        with log.transaction() as db:
            assert db.execute("PRAGMA fullfsync").fetchone() == (1,)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    with pytest.raises(BlemishError, match=r"needs SQLite 3\.8"):
        Log(tmp_path)


def test_corrections_leave_a_log_of_format_1_to_the_server_that_wrote_it(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "format-1" / "log", tmp_path / "log")
    before = (folder / LOG_FILE).read_bytes()
    assert len(blemish.corrections(folder, tmp_path / "data").samples) == 1
    assert (folder / LOG_FILE).read_bytes() == before


@contextmanager
def gate(statuses):
    received = []

    class Gate(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = json.loads(self.rfile.read(int(self.headers["content-length"]))), next(statuses, 200)
            received.extend([body] * (status == 200))
            self.send_response(status)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Gate) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/gate", received
        server.shutdown()


def test_verdicts_reach_the_gate_in_order_or_their_loss_is_told(detector, tmp_path, monkeypatch):
    with gate(iter([500])) as (url, received), client_of(detector, tmp_path, notify=url) as client:
        replies = [post(client, content).json() for content in (jpeg(1), b"junk", jpeg(2))]
        wait_for(lambda: received == replies)
    monkeypatch.setattr(webhook, "STALE_SECONDS", 0.1)
    with gate(iter([500] * 9)) as (url, _), client_of(detector, tmp_path, notify=url) as client:
        assert post(client, jpeg(1)).status_code == 200
        assert "1 were not delivered" in wait_for(lambda: client.get("/health").json()["warnings"])[0]
    with pytest.raises(BlemishError, match="http"):
        client_of(detector, tmp_path, notify="gate.txt")


def test_a_classifiers_corrections_join_its_data_and_train(classifier, small, tmp_path):
    with client_of(classifier, tmp_path / "log") as client:
        assert client.get("/corrections.zip").status_code == 409
        for number, label in enumerate(("Pit", "../dent", "good"), 1):
            post(client, jpeg(number, 1, (64, 64)), f"{number}.jpg")
            assert client.put(f"/inspections/{number}/review", json={"label": label}).status_code == 200
        for wrong in ({"boxes": []}, {"label": " "}, {"label": "a\nb"}, [1]):
            assert client.put("/inspections/1/review", json=wrong).status_code == 422
        zipfile.ZipFile(io.BytesIO(client.get("/corrections.zip").content)).extractall(tmp_path)
    assert [sample.label for sample in load_dataset(tmp_path / "corrections").samples] == ["pit", "../dent", "good"]
    done = run_cli("corrections", tmp_path / "log", "--out", tmp_path / "both", "--merge", small["classify"])
    assert done.stdout.startswith("28 images")
    assert (
        "../dent"
        in blemish.train(
            tmp_path / "both", tmp_path / "run", model=classifier, epochs=1, precision="float"
        ).model.card.classes
    )


def test_every_answered_request_outlives_a_kill(detector, tmp_path):
    answered, camera = [], tmp_path / "camera"
    put(camera / "1.jpg", jpeg(1))
    with serving(detector.folder, "--log", tmp_path / "log", "--watch", camera) as (url, process):

        def send(seed):
            with httpx.Client(base_url=url, trust_env=False) as client, pytest.raises(httpx.TransportError):
                while True:
                    reply = post(client, jpeg(seed) if seed else b"junk").json()
                    answered.append((reply["id"], reply["verdict"]))

        with ThreadPoolExecutor(4) as pool:
            senders = [pool.submit(send, seed) for seed in range(4)]
            wait_for(lambda: len(answered) > 200 and (str(camera / "1.jpg"),) in logged(tmp_path / "log", "image"))
            process.kill()
    assert [sender.result() for sender in senders] == [None] * 4 and set(answered) <= set(logged(tmp_path / "log"))
    put(camera / "2.jpg", jpeg(2))
    with serving(detector.folder, "--log", tmp_path / "log", "--watch", camera):
        wait_for(lambda: (str(camera / "2.jpg"),) in logged(tmp_path / "log", "image"))
    assert logged(tmp_path / "log", "image").count((str(camera / "1.jpg"),)) == 1


def merged_labels(model, content, review, folder):
    with closing(Log(folder / "log")) as log:
        log.register(model, model.checksum)
        put(log.folder / "1.jpg", content)
        log.record([Entry(exact_model().predict(content), model.checksum, content_digest(content), "1.jpg", 1, "kept")])
        log.save_review(1, review, True)
    blemish.corrections(folder / "log", folder / "both", merge=folder / "data")
    return sorted(sorted(sample.labels) for sample in load_dataset(folder / "both").samples)


def test_a_merge_keeps_boxes_of_classes_that_the_model_lacks(tmp_path):
    for number, labels in enumerate((["dent"], ["D40", "dent"], ["Pothole", "rust"])):
        put(tmp_path / f"data/{number}.jpg", jpeg(number))
        put(tmp_path / f"data/{number}.xml", voc_xml(*((name, 5, 5, 30, 30) for name in labels), size=(128, 96)))
    model, review = exact_model(source_classes={"D40": "pothole"}), Review(boxes=[Box("transverse", (1, 1, 9, 9))])
    assert merged_labels(model, jpeg(2), review, tmp_path) == [["dent"], ["dent", "pothole"], ["rust", "transverse"]]


@pytest.mark.parametrize("good_only", [False, True])
def test_a_merge_keeps_images_of_classes_that_the_model_lacks(good_only, tmp_path):
    for number, label in enumerate(("good", "dent", "rust")):
        put(tmp_path / f"data/{label}/{number}.jpg", jpeg(number))
    model = exact_model(classes=("good", "anomaly"), task="classify", good_class="good", good_only=good_only)
    assert merged_labels(model, jpeg(9), Review("good"), tmp_path) == [["dent"], ["good"], ["good"], ["rust"]]
