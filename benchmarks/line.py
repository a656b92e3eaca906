"""Verdicts on a line: escapes, unfamiliar images, and the server under load."""

import http.client
import json
import os
import re
import shutil
import sqlite3
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from harness import BLEMISH, run_parts, trained

import blemish
from blemish.core.images import read_image
from blemish.data.loading import load_dataset
from blemish.data.split import some
from blemish.data.synthetic import write_voc

CLIENTS = 8
SETS = ("magnetic-tile", "pavement", "steel-strip", "aluminium-sheet")


def show(name: str, metrics: dict) -> None:
    promise, rates = metrics["promise"], ("escape_rate", "overkill_rate", "review_rate")
    print(
        f"  {name}: good parts passed {promise['good_pass_rate']:.3f};", *(f"{key} {metrics[key]:.3f}" for key in rates)
    )
    print(
        "    escapes {:.3f} to {:.3f} on".format(*metrics["intervals"]["escape_rate"]),
        promise["defective_parts"],
        "parts",
        flush=True,
    )


def tiles(data: Path, work: Path) -> None:
    for seed in range(2):
        run = trained(
            data / "magnetic-tile", work / f"tiles-{seed}", "--minutes", 10, "--max-escape", 0.1, "--seed", seed
        )
        show(run.name, blemish.Run(run).metrics)


def generated(_data: Path, work: Path) -> None:
    """A detector, scored on many fresh parts."""
    for name, count, seed in (("parts", 600, 0), ("fresh-parts", 2000, 1)):
        if not (work / name).exists():
            write_voc(work / name, count, seed=seed)
    run = trained(work / "parts", work / "parts-run", "--minutes", 0.7, "--max-escape", 0.1)
    show("generated", blemish.evaluate(run, work / "fresh-parts").to_dict())


def unfamiliar(data: Path, work: Path) -> None:
    sets, rng = {name: load_dataset(data / name) for name in SETS}, np.random.default_rng(0)
    for name, run in zip(SETS, (work / "tiles-0", "pavement", work / "steel", work / "aluminium"), strict=True):
        model = blemish.load(run)
        own = [read_image(s.path).pixels for s in sets[name].samples if model.known_images.get(s.digest) == "test"]
        others = [s.path for other in SETS if other != name for s in some(sets[other], 50).samples]
        kinds = {
            "ordinary": own,
            "blank": [rng.normal(v, v % 3, own[0].shape).clip(0, 255).astype(np.uint8) for v in range(0, 256, 5)],
            "blurred": [cv2.GaussianBlur(pixels, (0, 0), 3 + number % 6) for number, pixels in enumerate(own)],
            "dark": [pixels // 6 for pixels in own],
            "other surfaces": others,
        }
        for kind, images in kinds.items():
            results = list(model.predict_many(images))
            flagged, passed = np.mean([(r.reason.startswith("unfamiliar"), r.verdict == "pass") for r in results], 0)
            print(f"  {name}, {len(results)} {kind}: {flagged:.3f} unfamiliar, {passed:.3f} pass")


@contextmanager
def server(model: object, log: Path, *options: object):
    shutil.rmtree(log, ignore_errors=True)
    command = [*BLEMISH, "serve", str(model), "--port", "0", "--log", str(log), "--keep-mb", "500", *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield int(re.search(r":(\d+)/", process.stderr.readline())[1]), process
        finally:
            process.kill()


def post_all(port: int, files: list[bytes], count: int) -> list[int]:
    """The log's id in each answer."""
    head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.jpg"\r\n\r\n'
    bodies = [head + content + b"\r\n--x--\r\n" for content in files]

    def client(number: int) -> list[int]:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            ids = []
            for body in islice(cycle(bodies), number, count, CLIENTS):
                connection.request("POST", "/predict", body, {"Content-Type": "multipart/form-data; boundary=x"})
                ids.append(json.loads(connection.getresponse().read())["id"])
            return ids

    with ThreadPoolExecutor(CLIENTS) as pool:
        return [number for ids in pool.map(client, range(CLIENTS)) for number in ids]


def endurance(data: Path, work: Path) -> None:
    """A tenth of the requests are junk, and the server is killed at the end."""
    files = [path.read_bytes() for path in sorted((data / "pavement").rglob("*.jpg"))[:99]]
    files += [b"", b"junk", *(content[:3000] for content in files[:9])]
    answered = []
    with server("pavement", work / "log") as (port, process):
        for _ in range(5):
            answered += post_all(port, files, 4000)
            memory = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text("ascii"))[1]
            print(f"  {len(answered)} requests: {int(memory) / 1024:.0f} MB", flush=True)
    with closing(sqlite3.connect(work / "log/inspections.sqlite")) as db:
        print(
            f"  missing from the log: {len(set(answered) - {n for (n,) in db.execute('SELECT id FROM inspections')})}"
        )


@contextmanager
def gate():
    """Yields a webhook's address, and the list that gets each verdict with its time of arrival."""
    received = []

    class Gate(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((time.perf_counter(), json.loads(self.rfile.read(int(self.headers["content-length"])))))
            self.send_response_only(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Gate) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_port}/", received
        listener.shutdown()


def watching(data: Path, work: Path) -> None:
    """From a frame's file being closed to its verdict reaching the gate, beside 20,000 old files."""
    sources, camera = sorted((data / "pavement").rglob("*.jpg")), work / "camera"
    shutil.rmtree(camera, ignore_errors=True)
    camera.mkdir()
    for number, source in enumerate(islice(cycle(sources[:50]), 20_000)):
        os.utime(shutil.copyfile(source, camera / f"old{number}.jpg"), (number, number))
    fresh = (path.read_bytes() for path in sources[50:])
    with gate() as (url, received), server("pavement", work / "log", "--watch", camera, "--notify", url):
        for name in ("first{}.jpg", "latest.jpg", "later{}.jpg"):
            received.clear()
            written = []
            for number in range(20):
                (camera / name.format(number)).write_bytes(next(fresh))
                written.append(time.perf_counter())
                time.sleep(0.25)
            time.sleep(2)
            waits = [arrived - start for (arrived, _), start in zip(received, written, strict=True)]
            print(
                f"  {len(waits)} frames as {name}: first {waits[0]:.3f} s, median {np.median(waits):.3f} s,"
                f" longest {max(waits):.3f} s",
                flush=True,
            )
    shutil.rmtree(camera)


if __name__ == "__main__":
    run_parts(__doc__, tiles, generated, unfamiliar, endurance, watching)
