"""The server with cameras. Its clocks are stretched, so that a busy machine does not look like a failed camera."""

import threading
import time
from contextlib import contextmanager
from pathlib import Path
from subprocess import CalledProcessError

import cv2
import genicam
import pytest
from conftest import put, wait_for
from dark_spots import plate, write_model
from fastapi.testclient import TestClient
from plant import FAIL, PASS, REVIEW, SPOT, Belt, Plc, broker, free_port, logged, plates, subscribed
from roads import write_video

import blemish
from blemish import BlemishError
from blemish.core.card import Rules, Thresholds
from blemish.serve import app, drift, stations, triggers
from blemish.serve.config import CameraConfig, line_config
from blemish.serve.outputs import mqtt, webhook
from blemish.serve.settings import Settings
from blemish.serve.sources import camera, drivers
from blemish.serve.sources.drivers import Driver
from blemish.serve.sources.liveness import Freshness

LINE = """
modbus = 0
timeout_ms = 60000
[cameras.top]
source = "top"
[cameras.side]
source = "side"
[products.plate]
number = 1
model = "strict.onnx"
[products.rim]
number = 7
model = "strict.onnx"
cameras.side.rules.region = [40, 40, 64, 64]
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_model(folder / "lax.onnx", thresholds=Thresholds(pass_below=0.9, fail_from=0.95), familiar=None)
    write_model(folder / "other.onnx", "segment")
    write_model(folder / "strict.onnx")
    return folder


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(camera, "STALL_SECONDS", 60)
    monkeypatch.setattr(camera, "_RECONNECT_SECONDS", 60)
    monkeypatch.setattr(camera, "_SETTLING_SECONDS", 0)
    monkeypatch.setattr(camera, "_RETRY_SECONDS", 0.02)
    monkeypatch.setattr(triggers, "FRAME_SECONDS", 30)
    monkeypatch.setattr(webhook, "STALE_SECONDS", 60)
    monkeypatch.setattr(mqtt, "_TIMEOUT", 60)
    monkeypatch.setattr(mqtt, "_KEEPALIVE_SECONDS", 60)


def client_of(models, folder, model="strict.onnx", **settings):
    made = app.make_app(model and blemish.load(models / model), Settings(folder, **settings))
    return TestClient(made, "http://127.0.0.1")


def png(seed, *spots):
    return cv2.imencode(".png", plate(seed, spots=spots))[1].tobytes()


@pytest.fixture
def line(models, tmp_path, monkeypatch):
    belts = {"top": Belt(lag=4), "side": Belt()}
    monkeypatch.setattr(app, "driver_for", lambda config, _: Driver(belts[config.source].frames, 0))

    @contextmanager
    def opened(**settings):
        with client_of(models, tmp_path, None, config=put(models / "line.toml", LINE.encode()), **settings) as client:
            plc = Plc(client.app.state.modbus.port)
            wait_for(lambda: plc.inputs()[1])
            yield client, plc, belts

    return opened


@pytest.mark.slow
def test_a_trigger_gets_one_verdict_from_frames_that_all_cameras_take_after_it(line, tmp_path):
    port = free_port()
    with broker(port), subscribed(port) as heard:
        with line(mqtt=f"mqtt://127.0.0.1:{port}/line") as (client, plc, belts):
            wait_for(lambda: heard["status"] and heard["status"][-1]["status"] == "ok")
            assert client.app.state.modbus.host == "127.0.0.1" and plc.inputs()[2:] == [0, 0, 0, 0, 1]
            assert plc.inspect(5)[0] == PASS
            plc.write(0, 5)  # a PLC that writes in every cycle
            belts["top"].state = "bad"  # while four good frames are still on their way
            row = client.post("/trigger?number=6").json()
            assert [(shot["camera"], shot["verdict"]) for shot in row["shots"]] == [("side", "pass"), ("top", "fail")]
            assert {shot["part_verdict"] for shot in row["shots"]} == {row["verdict"]} == {"fail"}
            plc.write(0, 0)
            verdict, kind, risk = plc.inspect(5)  # not the pass that this number had before
            assert (verdict, kind) == (FAIL, 2) and risk == round(
                1e4 * client.get("/inspections").json()[0]["result"]["risk"]
            )
            with pytest.raises(CalledProcessError):
                plc.write(2, 1)
            wait_for(lambda: len(heard["verdict"]) == 3)
        wait_for(lambda: heard["status"][-1] == {"status": "offline"})
        with subscribed(port) as later:
            assert wait_for(lambda: later["status"]) == [{"status": "offline"}]
    assert [(own["trigger"], own["verdict"]) for own in heard["verdict"]] == [(5, "pass"), (6, "fail"), (5, "fail")]
    assert logged(tmp_path, "SELECT trigger_number FROM inspections") == [(5,), (5,), (6,), (6,), (5,), (5,)]


@pytest.mark.slow
def test_no_failure_reads_as_a_pass_and_each_one_heals(line, monkeypatch):
    monkeypatch.setattr(camera, "FROZEN_SECONDS", 0.05)
    monkeypatch.setattr(camera, "_THAWING_SECONDS", 0.1)
    with line(mqtt=f"mqtt://127.0.0.1:{free_port()}") as (client, plc, belts):
        numbers, inspector = iter(range(1, 99)), client.app.state.inspector

        def works():
            wait_for(lambda: plc.inputs()[1])
            assert plc.inspect(next(numbers))[0] == PASS

        for state, word in (("frozen", "frozen"), ("unplugged", "lost"), ("stalled", "stalled")):
            works()
            with monkeypatch.context() as patch:
                belts["side"].state = state
                if state == "stalled":
                    patch.setattr(camera, "STALL_SECONDS", 0.2)
                wait_for(
                    lambda word=word: (
                        f"side {'has' if word == 'stalled' else 'is'} {word}" in client.get("/health").text
                    )
                )
                heartbeat, *rest = plc.inputs()
                assert rest[:5] == [0] * 5 and client.get("/health").status_code == 503  # the last pass is withdrawn
                assert plc.inspect(next(numbers)) == [REVIEW, 0, 10_000] and plc.inputs()[0] == heartbeat
            belts["side"].state = "good"
        works()
        with inspector.log.transaction() as db:
            db.execute("PRAGMA query_only = 1")
        assert plc.inspect(next(numbers))[0] == REVIEW and not plc.inputs()[1]
        with inspector.log.transaction() as db:
            db.execute("PRAGMA query_only = 0")
        works()
        with monkeypatch.context() as patch:
            patch.setattr(inspector.products.setup().model, "inspect", lambda *_: 1 / 0)
            assert plc.inspect(next(numbers))[0] == REVIEW
        release, shoot = threading.Event(), triggers.shoot
        with monkeypatch.context() as patch:
            patch.setattr(client.app.state.triggers, "timeout", 0.2)
            patch.setattr(triggers, "shoot", lambda *arguments: release.wait(60) and shoot(*arguments))
            hung = next(numbers)
            assert plc.inspect(hung)[0] == REVIEW
            release.set()
            rows = wait_for(lambda: inspector.log.select("trigger_number = ?", hung))
        assert {(row.late, row.result.verdict) for row in rows} == {(True, "review")} and plc.inputs()[3] == REVIEW
        works()
        assert "MQTT" in client.get("/health").json()["warnings"][0]


@pytest.mark.slow
def test_a_changeover_changes_the_rules_and_a_wrong_product_passes_nothing(line):
    with line() as (client, plc, belts):
        belts["side"].state = "bad"
        assert plc.inspect(1)[0] == FAIL
        plc.write(1, 7)
        assert plc.inputs()[6] == 7 and plc.inspect(2)[0] == PASS
        assert client.put("/product?name=plate").status_code == client.post("/trigger?product=plate").status_code == 409
        plc.write(0, 3, 99)
        wait_for(lambda: plc.inputs()[2] == 3)
        assert plc.inputs()[1:4] == [0, 3, REVIEW]
        assert client.post("/predict", content=png(0)).json()["reason"].startswith("wrong product")
        plc.write(1, 0)
    with line() as (client, plc, belts):
        assert plc.inputs()[6] == 7 and plc.inspect(1)[0] == PASS
        before = client.app.state.inspector.products.setup()
        assert client.put("/product?name=plate").json()["product"] == "plate" and plc.inputs()[2:] == [0, 0, 0, 0, 1]
        assert client.app.state.inspector.inspect([(png(0), None)], before)[0]["verdict"] == "review"
        for number in (1, client.post("/predict", content=png(1)).json()["id"]):
            client.put(f"/inspections/{number}/review", json={"label": "good"})
        client.put("/product?name=rim")
        assert "only for: plate" in client.get("/corrections.zip").json()["detail"]


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ("modbus", "modbuss", "unknown field `modbuss`"),
        ('source = "side"', 'sorce = "side"', r"\[cameras.side\].*`sorce`"),
        ("number = 7", "number = 1", r"\[products.rim\].*taken by plate"),
        ("number = 7", "number = 0", r"\[products.rim\].*`number`"),
        ("cameras.side.", "cameras.left.", "no camera `left`"),
        ("rules.region", "rules.regoin", r"\[products.rim.cameras.side\].*regoin"),
        ("strict.onnx", "gone.onnx", r"\[products.plate\].*gone.onnx"),
        ('model = "strict.onnx"', "", r"\[products.plate\].*No model"),
        ("[cameras.top]", "[cameras.top", "not TOML.*line 4"),
        ('"top"', '"http://user:secret@127.0.0.1/"', r"\[cameras.top\]: http://\.\.\. is not a camera"),
    ],
)
def test_a_mistake_in_the_file_is_named_at_the_start(right, wrong, named, models, tmp_path):
    with pytest.raises(BlemishError, match=named):
        client_of(models, tmp_path, None, config=put(models / "wrong.toml", LINE.replace(right, wrong, 1).encode()))


def test_a_swap_needs_the_token_and_a_sound_file_and_outlives_a_restart(models, tmp_path):
    lax, strict, other = ((models / f"{name}.onnx").read_bytes() for name in ("lax", "strict", "other"))
    key = {"authorization": "Bearer long enough"}

    def judged(client):
        row = client.post("/predict", content=png(1, SPOT), headers=key).json()
        return row["verdict"], row["model"].encode()

    with client_of(models, tmp_path, token="long enough") as client:
        for method, path in map(str.split, ("PUT /model", "POST /model/rollback", "PUT /shadow", "POST /trigger")):
            assert client.request(method, path, content=lax).status_code == 401
        bad = (lax[:-20], lax.replace(b"0.95", b"0.96"), str(models / "lax.onnx").encode(), b"", other)
        assert [client.put("/model", content=own, headers=key).status_code for own in bad] == [422] * 4 + [409]
        assert client.post("/model/rollback", headers=key).status_code == 409 and judged(client) == (
            "fail",
            strict[-8:],
        )
        for _ in range(2):
            assert client.put("/model?name=../../x", content=lax, headers=key).status_code == 200
        assert judged(client) == ("pass", lax[-8:])
    with client_of(models, tmp_path) as client:
        assert judged(client) == ("pass", lax[-8:])
        assert [client.post("/model/rollback").status_code for _ in range(2)] == [200, 409]
        assert judged(client) == ("fail", strict[-8:])
    with client_of(models, tmp_path, "other.onnx") as client:
        assert judged(client)[1] == other[-8:]


def test_a_shadow_changes_no_verdict_and_compare_reads_it_from_the_log_without_pictures(models, tmp_path):
    files = [("file", (f"{n}.png", png(n, *[SPOT] * (n == 2)))) for n in range(4)] + [("file", ("junk.png", b"junk"))]
    with client_of(models, tmp_path, shadow=models / "lax.onnx", keep_mb=2.5 * len(png(0)) / 2**20) as client:
        rows = client.post("/predict/batch", files=files).json()
        assert [row["verdict"] for row in rows] == ["pass", "pass", "fail", "pass", "review"]
        wait_for(lambda: client.get("/line").json()["shadow"] == {"same": 3, "changed": 1, "skipped": 0})
        assert client.post("/predict/batch", data={"file": "text"}, files=files).status_code == 400
        (slot,) = client.post("/shadow/promote").json()["models"]
        assert (slot["serving"]["name"], slot["previous"]["name"], slot["shadow"]) == ("lax", "strict", None)
    assert logged(tmp_path, "SELECT count(*) FROM inspections WHERE picture_state = 'kept'")[0][0] < 4
    for old, new, verdicts in (("strict", "lax", ("fail", "pass")), ("lax", "strict", ("pass", "fail"))):
        found = blemish.compare(models / f"{old}.onnx", models / f"{new}.onnx", tmp_path, out=tmp_path.parent / old)
        assert found.images == 4 and [(c.image, c.old, c.new) for c in found.changed] == [("2.png", *verdicts)]


def test_drift_is_shown_against_a_baseline_that_outlives_a_restart(models, tmp_path, monkeypatch):
    monkeypatch.setattr(drift, "WINDOW", 12)

    def send(client, shift):
        images = (cv2.imencode(".png", plate(n) + shift)[1].tobytes() for n in range(12))
        client.post("/predict/batch", files=[("file", ("a.png", image)) for image in images])
        return client.get("/line").json()["drift"][0]["drifting"]

    with client_of(models, tmp_path) as client:
        assert send(client, 0) == send(client, 0) == []
    with client_of(models, tmp_path) as client:
        assert send(client, 60) == ["novelty", "review_rate"] and client.get("/health").json()["status"] == "degraded"
        assert 'blemish_review_rate{camera="",window="recent"} 1.0' in client.get("/metrics").text
        client.delete("/baseline")
        assert send(client, 60) == []


def test_every_frame_of_a_video_is_logged_or_counted_as_skipped(models, tmp_path, monkeypatch):
    release, shoot = threading.Event(), stations.shoot
    monkeypatch.setattr(stations, "shoot", lambda *arguments: release.wait(60) and shoot(*arguments))
    video, config = write_video(tmp_path / "v.avi", plates(20), "MJPG"), put(tmp_path / "l.toml", b"timeout_ms = 60000")
    started = time.monotonic()
    with client_of(models, tmp_path / "log", camera=str(video), config=config) as client:
        wait_for(lambda: "end of its video" in client.get("/health").text)
        assert time.monotonic() - started > 19 / 25 and "are skipped" in client.get("/health").text
        release.set()
        wait_for(lambda: (own := client.get("/line").json()["cameras"][0])["logged"] + own["skipped"] == 20)
        assert 'blemish_frames{camera="camera",count="received"} 20.0' in client.get("/metrics").text
        skipped = client.get("/line").json()["cameras"][0]["skipped"]
    assert len(logged(tmp_path / "log", "SELECT id FROM inspections")) == 20 - skipped <= 9


def test_a_compressed_frame_is_new_only_with_movement_or_lasting_noise():
    polished, moved = plate(), plate(spots=[(0, 0, 2, 2)]) + 1
    polished[:4] += 1
    frames = (plate(), polished, plate() + 1, moved, moved + 1, moved + 2, plate())
    assert list(map(Freshness(True).is_new, frames)) == [True, False, False, True, False, True, False]
    assert list(map(Freshness(False).is_new, frames)) == [True] * 6 + [False]


@pytest.mark.parametrize(("repeats", "is_frozen"), [(2, False), (8, True)])
def test_an_odd_new_frame_does_not_hide_a_freeze(repeats, is_frozen):
    eye, started = camera.Camera("top", Driver(Belt().frames, 0)), time.monotonic()
    for number in range(49):
        eye._take(plate(number // repeats), started + number / 25)
    assert ("frozen" in str(eye.fault)) == is_frozen


def test_a_camera_that_must_see_motion_gives_no_second_frame_of_a_still_scene():
    eye, scene = camera.Camera("top", Driver(Belt().frames, 0), must_move=True), plate()

    def is_given(*frames):
        for pixels in frames[:-1]:
            eye._take(pixels, time.monotonic())
        coming = eye.frame_after(0)
        eye._take(frames[-1], time.monotonic())
        return coming.exception(0) is None

    assert [is_given(scene), is_given(scene + 1), is_given(plate(spots=[SPOT]), scene + 2)] == [True, False, True]


def test_the_example_file_is_sound():
    line = line_config(Settings(config=Path(__file__).parents[2] / "examples" / "line.toml"))
    assert line.triggered and Rules().changed(line.products["tile"].rules).allow["crack"].width == 0.3


def test_a_frame_from_a_devices_buffer_is_no_newer_than_the_one_before():
    times = [taken for _, taken in drivers._dated(iter([(None, 50), (None, 0), (None, 0.001), (None, 0.01)]))]
    assert times[0] == times[1] == times[2] < times[3] - 49


@pytest.mark.slow
def test_genicam_cameras_are_chosen_by_serial_number_and_take_their_features():
    folder = Path(genicam.__file__).parent

    def frames(source, **features):
        return drivers.driver_for(CameraConfig(source=source, features=features), folder).connect()

    red, grey = frames("viky.cti#0"), frames("viky.cti#2", PixelFormat="Mono8")
    for _ in range(2):
        colour, mono = next(red)[0], next(grey)[0]
        assert colour.shape[2] == mono.shape[2] == 3 and colour[..., 0].sum() > colour[..., 2].sum()
        assert mono.any() and (mono[..., 0] == mono[..., 2]).all()
    red.close(), grey.close()
    for source, features, named in (("viky.cti", {}, "0, 1, 2"), ("viky.cti#1", {"Gian": 2}, "Gian")):
        with pytest.raises(BlemishError, match=named):
            next(frames(source, **features))
