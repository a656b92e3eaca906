"""`serve --watch`: cameras that freeze, overwrite or write slowly; backlogs; and faults of the watcher itself."""

import io
import os
import shutil
import sqlite3
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from conftest import put, wait_for
from fastapi.testclient import TestClient
from PIL import Image
from roads import exact_model
from serve.test_app import gate, logged

from blemish.core.card import Rules
from blemish.data.dataset import content_digest
from blemish.serve.app import make_app
from blemish.serve.log import LOG_FILE, Log
from blemish.serve.outputs import webhook
from blemish.serve.settings import Settings
from blemish.serve.sources import debounce, file_events, folder, frames, rewrites
from blemish.serve.workers import Worker

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="other systems do not tell a write from a touch")


def picture(seed, cracked=False):
    pixels = np.random.default_rng(seed).integers(120, 160, (64, 64, 3), np.uint8)
    pixels[10:50, 30:34] //= 9 if cracked else 1
    return Image.fromarray(pixels)


def shot(seed, cracked=False, kind="JPEG", **options):
    picture(seed, cracked).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


class Line:
    """A server that watches `camera` and notifies a gate."""

    def __init__(self, folder):
        self.camera, self.log = folder / "camera", folder / "log"
        self.camera.mkdir()

    @contextmanager
    def running(self, model=None):
        with gate(iter(())) as (url, self.sent):
            app = make_app(model or exact_model(64), Settings(self.log, watch=self.camera, notify=url))
            with TestClient(app, base_url="http://127.0.0.1") as self.client:
                yield

    def rows(self, count, columns="verdict"):
        wait_for(lambda: len(logged(self.log)) >= count, 20)
        return [row if len(row) > 1 else row[0] for row in logged(self.log, columns)]

    def names(self, count):
        return [Path(name).name for name in self.rows(count, "image")]

    def sent_names(self):
        return [Path(reply["image"]).name for reply in self.sent]

    def health(self):
        reply = self.client.get("/health")
        return reply.status_code, reply.json()["status"], " ".join(reply.json()["warnings"])


@pytest.fixture
def line(tmp_path):
    return Line(tmp_path)


@pytest.fixture(params=["events", "share"])
def any_line(request, line, monkeypatch):
    if request.param == "share":
        monkeypatch.setattr(file_events.FolderMonitor, "on_any_event", lambda *_: None)
    return line


def test_a_frozen_camera_gets_review_until_it_moves_on(any_line):
    line = any_line
    with line.running():
        for number in range(6):
            exif = Image.Exif()
            exif[306] = f"2025:01:01 00:00:0{number}"
            put(line.camera / f"stuck/{number}.jpg", shot(number % 2, exif=exif))
            put(line.camera / f"sound/{number}.jpg", shot(10 + number))
            line.rows(2 * number + 2)
        rows = line.rows(12, "image, verdict, result")
        assert [verdict for name, verdict, _ in rows if "stuck" in name] == ["pass"] * 2 + ["review"] * 4
        assert [verdict for name, verdict, _ in rows if "sound" in name] == ["pass"] * 6
        assert all(("frozen camera" in result) == (verdict == "review") for _, verdict, result in rows)
        assert line.health()[:2] == (200, "degraded") and "stuck seems frozen" in line.health()[2]
        assert [line.client.post("/predict", content=shot(0)).json()["verdict"] for _ in range(2)] == ["pass"] * 2
        put(line.camera / "stuck/6.jpg", shot(6))
        wait_for(lambda: line.health()[1] == "ok")
    with line.running():
        for number, content in enumerate((shot(6), shot(7, True), shot(7, True))):
            put(line.camera / f"stuck/after{number}.jpg", content)
            line.rows(16 + number)
    assert line.rows(18)[15:] == ["review", "fail", "fail"]


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_a_frame_that_is_written_again_counts_and_one_that_is_touched_or_renamed_does_not(line, kind):
    path = line.camera / f"latest.{kind}"
    with line.running():
        for count in (1, 2, 3):
            path.write_bytes(shot(0, kind=kind))
            line.rows(count)
        path.touch()
        path.chmod(0o600)
        path.open("r+b").close()
        time.sleep(debounce.MAYBE_OPEN_SECONDS + 0.5)
        path.rename(path.with_stem("archived"))
        time.sleep(0.2)
        put(line.camera / "next.jpg", shot(1))
        line.rows(4)
    os.utime(line.camera / "next.jpg", (5, 5))
    os.utime(put(line.camera / "last.jpg", shot(2)), (9, 9))
    with line.running():
        assert line.names(5) == [path.name] * 3 + ["next.jpg", "last.jpg"]
    assert line.rows(5) == ["pass", "review", "review", "pass", "pass"]


def in_place(path, content):
    with path.open("wb", buffering=0) as file:
        for half in (content[: len(content) // 2], content[len(content) // 2 :]):
            file.write(half)
            yield


def preallocating(path, content):
    with path.open("wb", buffering=0) as file:
        file.truncate(len(content))
        yield
        for half in (content[: len(content) // 2], content[len(content) // 2 :]):
            file.write(half)
            yield


def without_truncating(path, content):
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT), "wb", buffering=0) as file:
        file.write(content[: len(content) // 2])
        yield
        file.write(content[len(content) // 2 :])
        file.truncate()
        yield


def renaming(path, content):
    yield from in_place(path.with_suffix(".tmp"), content)
    path.with_suffix(".tmp").replace(path)


class Bench:
    """An debouncer on a clock that the test moves."""

    def __init__(self, has_events):
        self.taken, self.old, self.frozen, self.now, self.has_events = [], [], [], 0.0, has_events
        self.debouncer = debounce.Debouncer(
            self.taken.append, lambda path, _: self.old.append(path), self.frozen.append
        )

    def after(self, path, change, seconds):
        self.debouncer.report(str(path), change if self.has_events else "seen")
        for _ in range(4):
            self.debouncer.look(lambda: self.now)
            self.now += seconds / 3


@pytest.mark.slow
@pytest.mark.parametrize("has_events", [True, False])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "TIFF"])
@pytest.mark.parametrize("writer", [in_place, preallocating, without_truncating, renaming])
def test_every_frame_of_an_overwritten_file_is_taken_whole(writer, kind, has_events, tmp_path):
    bench, path, rng = Bench(has_events), tmp_path / "latest.jpg", np.random.default_rng(0)
    shots = [shot(seed, kind=kind) for seed in range(20)]
    for content in shots:
        for _ in writer(path, content):
            if writer is not renaming:
                bench.after(path, "written", rng.choice([0.01, 0.1, 1.0]))
        bench.after(path, "renamed" if writer is renaming else "closed", 0.15)
    bench.after(path, "seen", 3)
    assert [frame.content for frame in bench.taken] == shots


@pytest.mark.parametrize("has_events", [True, False])
def test_a_tiff_is_taken_with_all_its_pages(has_events, tmp_path):
    bench, path = Bench(has_events), tmp_path / "a.tif"
    for pages in (1, 2, 3):
        content = shot(0, kind="TIFF", save_all=True, append_images=[picture(n) for n in range(1, pages)])
        path.write_bytes(content)
        bench.after(path, "written", 0)
        bench.after(path, "closed", 0.3)
    bench.after(path, "seen", 1)
    assert [frame.content for frame in bench.taken] == [content]
    assert frames.pixel_digest(content) != frames.pixel_digest(shot(0, kind="TIFF"))


def test_a_closed_tiff_that_a_busy_server_saw_only_once_is_not_lost(tmp_path):
    bench, path, shots = Bench(has_events=True), tmp_path / "latest.tif", [shot(n, kind="TIFF") for n in range(3)]
    for content in shots:
        path.write_bytes(content)
        for change in ("written", "closed"):
            bench.debouncer.report(str(path), change)
        bench.debouncer.look(lambda: 0.0)
    bench.after(path, "seen", 1)
    assert [frame.content for frame in bench.taken] == shots


def redate(bench, paths, times, seconds):
    """Give each file a new date several times, and return the names of those that were taken as written."""
    for number in range(1, times + 1):
        for path in paths:
            os.utime(path, (time.time() + number,) * 2)
            bench.after(path, "seen", seconds)
    return [Path(frame.path).name for frame in bench.taken if frame.is_written]


@pytest.mark.parametrize(("seconds", "unnoticed"), [(0.25, 6), (3, 2), (30, 2)])
def test_a_frozen_file_on_a_share_is_a_frame_each_time_once_that_is_no_touch(seconds, unnoticed, tmp_path):
    bench, path = Bench(has_events=False), put(tmp_path / "latest.jpg", shot(0))
    bench.after(path, "seen", 0.2)
    assert redate(bench, [path], 10, seconds * 1.01) == ["latest.jpg"] * (10 - unnoticed)


def test_frozen_files_that_take_turns_on_a_share_are_reported(tmp_path):
    bench, paths = Bench(has_events=False), [put(tmp_path / f"{n}.jpg", shot(n)) for n in range(2)]
    redate(bench, paths, 10, 0.25)
    assert set(bench.frozen) == set(map(str, paths))


@pytest.mark.parametrize(
    ("files", "times", "seconds", "has_events"),
    [(1, 2, 3, False), (1, 6, 600, False), (3, 6, 3, False), (1, 6, 3, True)],
)
def test_touched_files_are_not_taken_for_a_frozen_camera(files, times, seconds, has_events, tmp_path):
    bench, paths = Bench(has_events), [put(tmp_path / f"{n}.jpg", shot(n)) for n in range(files)]
    for path in paths:
        bench.after(path, "written", 0)
        bench.after(path, "closed", 1)
    bench.taken.clear()
    assert redate(bench, paths, times, seconds) == []


def test_a_frozen_file_on_a_share_reaches_the_gate_as_review(line, monkeypatch):
    monkeypatch.setattr(file_events.FolderMonitor, "on_any_event", lambda *_: None)
    monkeypatch.setattr(rewrites, "_MIN_SECONDS", 0.2)
    with line.running():
        path = put(line.camera / "latest.jpg", shot(0))
        line.rows(1)

        def rewritten_until_sent():
            list(without_truncating(path, shot(0)))
            time.sleep(0.2)
            return len(line.sent) > 1

        wait_for(rewritten_until_sent, 20)
    assert [reply["verdict"] for reply in line.sent[:2]] == ["pass", "review"]
    assert line.sent[1]["reason"].startswith("frozen camera")


def test_old_files_that_are_moved_in_together_are_backlog_and_a_lone_one_is_not(tmp_path):
    bench, paths = Bench(has_events=True), [put(tmp_path / f"{n}.jpg", shot(n)) for n in range(22)]
    for path in paths[1:]:
        os.utime(path, (5, 5))
    for path in paths[1:21]:
        bench.debouncer.report(str(path))
    bench.after(paths[0], "renamed", 1)
    bench.after(paths[21], "renamed", 1)
    assert [Path(frame.path).stem for frame in bench.taken] == ["0", "21"] and len(bench.old) == 20


def test_each_frame_of_latest_jpg_reaches_the_log_and_the_gate(any_line):
    with any_line.running():
        for seed in range(8):
            put(any_line.camera / "latest.jpg", shot(seed, cracked=seed % 2))
            any_line.rows(seed + 1)
    assert any_line.rows(8, "digest") == [content_digest(shot(seed, cracked=seed % 2)) for seed in range(8)]
    assert [reply["verdict"] for reply in any_line.sent] == ["pass", "fail"] * 4


def test_a_file_that_stays_cut_short_is_logged_as_unreadable(line, monkeypatch):
    monkeypatch.setattr(debounce, "GIVE_UP_SECONDS", 0.2)
    with line.running():
        for name in ("notes.txt", ".hidden.jpg", "@eaDir/thumbnail.jpg"):
            put(line.camera / name, shot(0))
        put(line.camera / "cut.jpg", shot(0)[:900])
        put(line.camera / "cut.png", shot(1, kind="PNG")[:-12])
        assert sorted(line.names(2)) == ["cut.jpg", "cut.png"] and line.rows(2) == ["review"] * 2


def test_new_frames_overtake_a_backlog_that_never_reaches_the_gate_or_the_page(any_line, monkeypatch):
    line, model = any_line, exact_model(64)
    for number in range(30):
        os.utime(put(line.camera / f"old{number}.jpg", shot(number)), (number, number))
    inspect = model.inspect

    def stuck_on_the_backlog(content, name, **options):
        if name and "old" in Path(name).name:
            wait_for(lambda: line.sent)
        return inspect(content, name, **options)

    monkeypatch.setattr(model, "inspect", stuck_on_the_backlog)
    with line.running(model):
        put(line.camera / "new.jpg", shot(99))
        assert line.names(31) == ["new.jpg", *(f"old{number}.jpg" for number in range(30))]
        assert [row["id"] for row in line.client.get("/inspections?late=false").json()] == [1]
    assert line.sent_names() == ["new.jpg"] and line.rows(31, "late") == [0] + [1] * 30


def test_one_part_name_in_two_days_folders_is_two_parts(line):
    with line.running(exact_model(64, rules=Rules(part_pattern=r"(.+)_\d"))):
        for number, name in enumerate(("day1/p7_1.jpg", "day2/p7_1.jpg", "day1/p7_2.jpg")):
            put(line.camera / name, shot(number, cracked=number == 0))
            line.rows(number + 1)
    parts = [(reply["part"], reply["part_verdict"]) for reply in line.sent]
    assert parts == [("day1/p7", "fail"), ("day2/p7", "pass"), ("day1/p7", "fail")]


def test_a_stale_verdict_is_logged_and_not_sent(line, monkeypatch):
    monkeypatch.setattr(folder, "STALE_SECONDS", 0.3)
    model = exact_model(64)
    inspect = model.inspect
    monkeypatch.setattr(model, "inspect", lambda *given, **options: time.sleep(0.3) or inspect(*given, **options))
    with line.running(model):
        put(line.camera / "slow.jpg", shot(0))
        assert line.rows(1, "verdict, late") == [("pass", 1)]
    assert not line.sent


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (Log, "record", sqlite3.OperationalError("database or disk is full")),
        (frames, "read_frame", MemoryError()),
        (file_events, "walk", SystemExit()),
        (file_events.FolderMonitor, "_new_images", KeyError("x")),
        (webhook.Webhook, "_post", RuntimeError("x")),
    ],
)
def test_a_thread_that_fails_is_unhealthy_and_recovers(line, monkeypatch, owner, name, error):
    def fail(*_, **__):
        raise error

    with line.running():
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, fail)
            put(line.camera / "1.jpg", shot(1))
            wait_for(lambda: line.health()[:2] == (503, "unhealthy"), 20)
            assert type(error).__name__ in line.health()[2]
        wait_for(lambda: line.health()[:2] == (200, "ok"), 20)
        put(line.camera / "2.jpg", shot(2))
        assert line.names(2) == ["1.jpg", "2.jpg"]
    assert line.sent_names() == ["1.jpg", "2.jpg"]


def test_a_thread_that_hangs_is_a_fault_until_it_moves_again():
    released = threading.Event()
    with closing(Worker("Reading", lambda: released.wait(20) and time.sleep(0.01), longest=0.1)) as worker:
        worker.start()
        assert "stuck" in wait_for(lambda: worker.fault)
        released.set()
        wait_for(lambda: worker.fault is None)


def test_a_file_that_crashes_the_model_gets_review_and_holds_up_no_other(line, monkeypatch):
    model = exact_model(64)
    inspect = model.inspect
    monkeypatch.setattr(
        model, "inspect", lambda data, name, **options: 1 / ("0.jpg" not in str(name)) and inspect(data, name)
    )
    with line.running(model):
        put(line.camera / "0.jpg", shot(0))
        wait_for(lambda: line.health()[0] == 503, 20)
        put(line.camera / "1.jpg", shot(1))
        assert line.rows(2) == ["review", "pass"]


@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_folder_that_vanishes_is_unhealthy_until_it_is_back(line, is_deleted):
    away = line.camera.with_name("away")
    with line.running():
        put(line.camera / "1.jpg", shot(1))
        line.rows(1)
        if is_deleted:
            shutil.copytree(line.camera, away)
            shutil.rmtree(line.camera)
        else:
            line.camera.rename(away)
        wait_for(lambda: line.health()[:2] == (503, "unhealthy"), 20)
        os.utime(put(away / "2.jpg", shot(2)), (time.time() - 3,) * 2)
        away.rename(line.camera)
        wait_for(lambda: line.health()[:2] == (200, "ok"), 20)
        line.rows(2)
        put(line.camera / "3.jpg", shot(3))
        assert line.names(3) == ["1.jpg", "2.jpg", "3.jpg"]
    assert line.sent_names() == ["1.jpg", "3.jpg"]


def test_a_file_that_a_log_of_format_1_holds_is_not_inspected_again(line):
    shutil.copytree(Path(__file__).parents[1] / "format-1" / "log", line.log)
    for number in (1, 2):
        os.utime(put(line.camera / f"{number}.jpg", shot(number)), (number, number))
    with closing(sqlite3.connect(line.log / LOG_FILE)) as db, db:
        row = (str(line.camera / "1.jpg"), f"{10**9:020}-{len(shot(1))}", content_digest(shot(1)))
        db.execute("INSERT INTO watched VALUES (?, ?, ?)", row)
    before = logged(line.log, "*")
    with line.running():
        assert line.rows(4, "image")[3:] == [str(line.camera / "2.jpg")]
    assert [row[: len(before[0]) + 2] for row in logged(line.log, "*")[:3]] == [(*row, 0, None) for row in before]
