import shutil
import threading
from contextlib import ExitStack

import pytest
from conftest import (
    FORMAT_1,
    put,
    run_cli,
    spawn,
    wait_for,
)
from distributed import Client, LocalCluster

import blemish
from blemish.inference import executors
from blemish.inference.batch import predict_files

ALL_SENT = threading.Event()


def test_a_cluster_gives_the_local_rows_even_when_a_worker_is_killed(detector, box_data, tmp_path):
    frames = shutil.copytree(box_data / "images", tmp_path / "frames")
    put(frames / "7.jpg", b"torn")
    inputs, common = (
        [str(frames), "gone.jpg", str(frames), str(frames)],
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    with ExitStack() as stack:

        def start(*arguments):
            process = stack.enter_context(
                spawn("dask", *arguments, *common, "--scheduler-file", tmp_path / "s.json", cwd=tmp_path)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", 0)
        workers = [start("worker", "--no-nanny", "--nthreads", 1) for _ in range(2)]
        with Client(scheduler_file=str(tmp_path / "s.json")) as client:
            client.wait_for_workers(2, 60)
            address = client.scheduler.address
        seen = []

        def kill_one_midway(result):
            seen.append(result)
            if len(seen) == 100:
                workers[0].kill()

        predict_files(detector.model, inputs, kill_one_midway, out=tmp_path / "cluster.jsonl", scheduler=address)
        done = run_cli("survey", detector.folder, frames, "--out", tmp_path / "cluster", "--scheduler", address)
        assert workers[0].poll() is not None and done.returncode == 1, done.stderr
    predict_files(detector.model, inputs, lambda _: None, out=tmp_path / "local.jsonl")
    blemish.survey(detector, frames, tmp_path / "local")
    for name in (".jsonl", "/distress.csv", "/frames.jsonl"):
        assert (tmp_path / f"cluster{name}").read_bytes() == (tmp_path / f"local{name}").read_bytes()
    assert len(seen) == 721


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(executors, "_CHUNK_IMAGES", 1)
    where = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **where) as running:
        yield running


def spread_on(cluster, job, images):
    model = blemish.load(FORMAT_1 / "run")
    return list(executors.spread(model, job, images, cluster.scheduler_address))


def waits_for_the_rest(*_):
    return [ALL_SENT.wait(3)]


def times_out(*_):
    raise TimeoutError("the share is slow")


@pytest.mark.slow
def test_workers_that_join_later_are_kept_busy(cluster):
    def images():
        yield "first", b""
        cluster.scale(2)
        cluster.wait_for_workers(2, 30)
        yield from [("next", b"")] * 9  # more than one worker is sent at a time
        ALL_SENT.set()

    assert all(spread_on(cluster, waits_for_the_rest, images()))


@pytest.mark.slow
def test_a_workers_own_timeout_is_told_and_not_waited_out(cluster):
    with pytest.raises(blemish.BlemishError, match="the share is slow"):
        spread_on(cluster, times_out, [("a", b"")])


@pytest.mark.slow
def test_a_scheduler_that_stops_between_two_files_is_told(cluster, monkeypatch):
    clients = []
    monkeypatch.setattr(
        "distributed.Client", lambda at, **k: clients.append(Client(at, **k | {"timeout": 2})) or clients[0]
    )

    def images():
        yield "a", b""
        cluster.close()
        wait_for(lambda: clients[0].status == "closed")
        yield "b", b""

    with pytest.raises(blemish.BlemishError, match="--resume"):
        spread_on(cluster, waits_for_the_rest, images())


@pytest.mark.slow
def test_a_cluster_without_workers_is_not_waited_for_without_end(cluster, monkeypatch):
    monkeypatch.setattr(executors, "_PATIENCE_SECONDS", 0.2)
    cluster.scale(0)
    wait_for(lambda: not cluster.scheduler.workers)
    with pytest.raises(blemish.BlemishError, match="no workers"):
        spread_on(cluster, times_out, [("a", b"")])
