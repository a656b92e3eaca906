"""The server with a camera: Modbus triggers, HTTP beside `predict`, and half an hour with a swap in the middle."""

import http.client
import json
import re
import sqlite3
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
from harness import BLEMISH, HERE, fill, run_parts
from line import server
from pymodbus.client import ModbusTcpClient

from blemish.core.card import Thresholds

RATE = 30
CLIENTS = 4
BATCH = 16


def photos(data: Path) -> list[Path]:
    return sorted((data / "pavement").rglob("*.jpg"))[:200]


def film(path: Path, data: Path, side: int) -> Path:
    video = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), RATE, (side, side))
    for photo in photos(data):
        video.write(cv2.resize(cv2.imread(str(photo)), (side, side)))
    video.release()
    return path


def ask(port: int, method: str, path: str, body: bytes | None = None) -> dict:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, body)
        return json.loads(connection.getresponse().read())


def query(log: Path, text: str) -> list[tuple]:
    with closing(sqlite3.connect(log / "inspections.sqlite")) as db:
        return db.execute(text).fetchall()


def triggers(data: Path, work: Path) -> None:
    """From the write of a trigger to the read that shows its result, polling each 2 ms."""
    options = ("--camera", film(work / "512.avi", data, 512), "--loop", "--modbus", 0)
    with server("pavement", work / "log", *options) as (_, process):
        port, waits = int(re.search(r"port (\d+)", process.stderr.readline())[1]), []
        with ModbusTcpClient("127.0.0.1", port=port) as plc:
            for number, pause in enumerate(np.random.default_rng(0).uniform(0, 1 / RATE, 200), 1):
                while not plc.read_input_registers(1).registers[0]:
                    time.sleep(0.01)
                time.sleep(pause)
                started = time.perf_counter()
                plc.write_register(0, number)
                while plc.read_input_registers(2, count=4).registers[0] != number:
                    time.sleep(0.002)
                waits.append(1000 * (time.perf_counter() - started))
    logged = [number for (number,) in query(work / "log", "SELECT trigger_number FROM inspections WHERE picture > ''")]
    print("  median {:.0f} ms, 99% within {:.0f} ms, longest {:.0f} ms".format(*np.percentile(waits, (50, 99, 100))))
    print(f"  each of 200 inspected once: {logged == list(range(1, 201))}")


def _served(port: int, path: str, kind: str, bodies: list[bytes]) -> float:
    """The seconds that the requests take."""

    def client(own: list[bytes]) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            for body in own:
                connection.request("POST", path, body, {"Content-Type": kind})
                reply = connection.getresponse()
                assert reply.read() and reply.status == 200

    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, [bodies[number::CLIENTS] for number in range(CLIENTS)]))
    return time.perf_counter() - started


def _predicted(folder: Path, count: int) -> float:
    """The seconds that `predict` takes for `count` images, once it has started and done as many."""
    with subprocess.Popen(
        [*BLEMISH, "predict", "pavement", folder], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as p:
        times = [time.perf_counter() for _ in p.stdout]
    return (times[-1] - times[len(times) // 5]) * count / (len(times) - 1 - len(times) // 5)


def uploads(data: Path, work: Path, count: int = 960) -> None:
    """The ways take turns, so that a busy moment slows all alike. The clients share the cores with the server."""
    files = [path.read_bytes() for path in photos(data)]
    files, folder = (files * 5)[:count], fill(work / "served", photos(data), count)
    head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.jpg"\r\n\r\n'

    def forms(size: int) -> list[bytes]:
        groups = (files[start : start + size] for start in range(0, count, size))
        return [b"".join(head + file + b"\r\n" for file in group) + b"--x--\r\n" for group in groups]

    multipart = "multipart/form-data; boundary=x"
    ways = {
        "raw body": ("/predict", "image/jpeg", files),
        "form": ("/predict", multipart, forms(1)),
        f"batches of {BATCH}": ("/predict/batch", multipart, forms(BATCH)),
    }
    seconds = {name: [] for name in ("predict", *ways)}
    with server("pavement", work / "log") as (port, _):
        _served(port, "/predict", "image/jpeg", files[:50])
        for _ in range(3):
            seconds["predict"].append(_predicted(folder, count))
            for name, way in ways.items():
                seconds[name].append(_served(port, *way))
    for name, own in seconds.items():
        shares = ", ".join(f"{direct / each:.0%}" for direct, each in zip(seconds["predict"], own, strict=True))
        print(f"  {name}: {count / statistics.median(own):.0f} a second; of predict's rate: {shares}")


def half_hour(data: Path, work: Path, minutes: float = 30) -> None:
    """Free-running on small frames, with the tests' hand-made model. The picture store evicts throughout."""
    sys.path.append(str(HERE.parent / "tests"))
    from dark_spots import write_model

    old, new = (
        write_model(work / f"{limit}.onnx", familiar=None, thresholds=Thresholds(pass_below=limit, fail_from=1))
        for limit in (0.99, 0.98)
    )
    options = ("--camera", film(work / "small.avi", data, 64), "--loop", "--keep-mb", 20)
    with server(old.path, work / "log", *options) as (port, process):
        for step in range(1, 11):
            time.sleep(6 * minutes)
            memory = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text("ascii"))[1]
            print(f"  {step * minutes / 10:g} min: {int(memory) / 1024:.0f} MB,", *ask(port, "GET", "/line")["cameras"])
            if step == 5:
                print(
                    "  swapped to", ask(port, "PUT", "/model?name=new", new.content)["models"][0]["serving"]["checksum"]
                )
        (counts,) = ask(port, "GET", "/line")["cameras"]
    print(f"  still waiting at the end: {counts['received'] - counts['logged'] - counts['skipped']}")
    rows = query(work / "log", "SELECT image, model FROM inspections ORDER BY id")
    numbers = [int(re.search(r"\d+", image)[0]) for image, _ in rows]
    print(f"  rows: {len(rows)}; frames missing between them: {numbers[-1] + 1 - len(set(numbers))}")
    swap = next(place for place, (_, model) in enumerate(rows) if model != rows[0][1])
    print(f"  missing among the 120 rows around the swap: {numbers[swap + 60] - numbers[swap - 60] - 120}")


if __name__ == "__main__":
    run_parts(__doc__, triggers, uploads, half_hour)
