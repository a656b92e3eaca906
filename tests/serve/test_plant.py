"""A real server among real programs, which are stopped, killed and restarted. Run by `make test-plant`."""

import os
import shutil
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import httpx
import pytest
from conftest import put, serving, wait_for
from dark_spots import plate, write_model
from plant import FAIL, PASS, REVIEW, SPOT, Plc, broker, free_port, logged, plates, program, subscribed
from roads import write_video

pytestmark = pytest.mark.plant


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model.onnx", familiar=None).path


def health(url):
    return httpx.get(f"{url}health", trust_env=False).json()


def rtsp_server(port, folder):
    off = "".join(f"{name}: no\n" for name in ("rtmp", "hls", "webrtc", "srt"))
    settings = f"rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\n{off}paths:\n  all_others:\n"
    return program("mediamtx", put(folder / "mediamtx.yml", settings.encode()), port=port, cwd=folder)


@contextmanager
def rtsp_camera(url, scene):
    """Films `scene["shows"]`, which is good, bad or frozen, in H.264 with a key frame each second."""
    command = "ffmpeg -probesize 32 -f rawvideo -pix_fmt rgb24 -s 64x64 -r 25 -i - -c:v libx264 -preset veryfast"
    command += f" -tune zerolatency -g 25 -pix_fmt yuv420p -f rtsp -rtsp_transport tcp {url}"
    with program(*command.split(), stdin=subprocess.PIPE, bufsize=0) as process:

        def film():
            started, seed = time.monotonic(), 0
            with suppress(OSError, ValueError):
                for number in count():
                    time.sleep(max(0, started + number / 25 - time.monotonic()))
                    seed += scene["shows"] != "frozen"
                    process.stdin.write(plate(seed, spots=[SPOT] * (scene["shows"] == "bad")).tobytes())

        threading.Thread(target=film, daemon=True).start()
        yield process


def test_an_rtsp_camera_that_stalls_freezes_or_drops_passes_nothing_and_comes_back(model, tmp_path):
    port, plc, numbers, scene = free_port(), Plc(free_port()), count(1), {"shows": "good"}
    stream = f"rtsp://127.0.0.1:{port}/belt"
    options = ("--camera", stream.replace("//", "//user:secret@"), "--modbus", plc.port, "--log", tmp_path / "log")

    def works():
        wait_for(lambda: plc.inputs()[1])
        for scene["shows"], verdict in (("bad", FAIL), ("good", PASS)) * 2:
            assert plc.inspect(next(numbers))[0] == verdict

    def fails(seconds=0):
        time.sleep(2)
        end = time.monotonic() + seconds
        while True:
            report = health(url)
            assert report["status"] == "unhealthy" and "secret" not in str(report)
            assert not plc.inputs()[1] and plc.inspect(next(numbers))[0] == REVIEW
            if time.monotonic() > end:
                return
            time.sleep(0.2)

    with serving(model, *options) as (url, server):
        fails()
        with rtsp_server(port, tmp_path) as relay:
            with rtsp_camera(stream, scene):
                works()
                scene["shows"] = "frozen"
                fails(8)
                scene["shows"] = "good"
                works()
                for paused, seconds in ((relay, 0.4), (server, 0.8)):  # good frames pile up, and then a bad part comes
                    paused.send_signal(signal.SIGSTOP)
                    time.sleep(seconds)
                    scene["shows"] = "bad"
                    if paused is relay:
                        plc.write(0, number := next(numbers))
                    paused.send_signal(signal.SIGCONT)
                    assert plc.inspect(number if paused is relay else next(numbers))[0] != PASS
                    works()
                relay.send_signal(signal.SIGSTOP)
                fails()
                relay.send_signal(signal.SIGCONT)
                works()
            fails()
            with rtsp_camera(stream, scene):
                works()
                relay.kill()
                fails()
        with rtsp_server(port, tmp_path), rtsp_camera(stream, scene):
            works()


def test_a_dead_broker_gets_no_old_verdict_and_a_dead_server_leaves_its_will(model, tmp_path):
    port, plc, video = free_port(), Plc(free_port()), write_video(tmp_path / "v.avi", plates(30), "MJPG")
    options = ("--camera", video, "--loop", "--modbus", plc.port, "--mqtt", f"mqtt://127.0.0.1:{port}/line")

    def publishes(number):
        with subscribed(port) as heard:
            wait_for(lambda: heard["status"] and heard["status"][-1]["status"] == "ok")
            assert plc.inspect(number)[0] == PASS
            (verdict,) = wait_for(lambda: heard["verdict"])
            assert verdict["trigger"] == number and datetime.fromisoformat(verdict["expires"]) > datetime.now(UTC)

    with serving(model, *options, "--log", tmp_path / "log") as (url, server):
        with broker(port) as process:
            publishes(1)
            process.send_signal(signal.SIGSTOP)
            assert [plc.inspect(number)[0] for number in (2, 3)] == [PASS] * 2
            wait_for(lambda: "MQTT" in str(health(url)))
        assert plc.inspect(4)[0] == PASS
        time.sleep(1)
        with broker(port):
            publishes(5)
            with subscribed(port) as heard:
                server.kill()
                wait_for(lambda: {"status": "offline"} in heard["status"])
    with broker(port), serving(model, *options, "--log", tmp_path / "log") as (_, server):
        assert plc.inputs()[2:6] == [0, 0, 0, 0]
        publishes(6)
        server.terminate()
        server.wait(10)
    assert logged(tmp_path / "log", "SELECT trigger_number FROM inspections") == [(n,) for n in range(1, 7)]


def test_the_csharp_client_builds_and_passes_only_a_good_part(model, tmp_path):
    project = shutil.copytree(Path(__file__).parents[2] / "examples" / "csharp", tmp_path / "client")
    quiet = {"DOTNET_CLI_TELEMETRY_OPTOUT": "1", "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "true"}
    settings = {"env": os.environ | quiet | {"DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}, "cwd": project}
    subprocess.run(["dotnet", "build", "--disable-build-servers", "--source", ".", "-o", "out"], check=True, **settings)

    def asks(*arguments):
        done = subprocess.run(["dotnet", "out/Inspect.dll", *arguments], capture_output=True, text=True, **settings)
        return done.returncode, done.stdout.partition(":")[0]

    good, bad = put(tmp_path / "good.png", plate()), put(tmp_path / "bad.png", plate(spots=[SPOT]))
    options = ("--camera", write_video(tmp_path / "v.avi", plates(30), "MJPG"), "--loop", "--triggered")
    with serving(model, *options, "--token", "long enough", "--log", tmp_path / "log") as (url, _):
        assert asks(url, good) == (1, "no verdict")
        settings["env"]["BLEMISH_TOKEN"] = "long enough"
        assert [asks(url, good), asks(url, bad), asks(url)] == [(0, "pass"), (1, "fail"), (0, "pass")]
    assert asks(url, good) == (1, "no verdict")
