"""Every task, way in, image size and file format, each beside decoding alone, which is the limit.

The images are generated, so the folder of data sets is not read. Models and files are made on the first run.
"""

import http.client
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from harness import BLEMISH, figure, fill, images_a_second, measure, row, run_parts, trained
from line import server

import blemish
from blemish.core.files import building
from blemish.core.images import read_image
from blemish.core.threads import map_in_runs
from blemish.data.synthetic import surface_with_defects, write_class_folders, write_voc
from blemish.data.synthetic_scratches import write_scratches

SMALL, LARGE = (128, 128), (5472, 3648)
FLOOD, FOLDER = 10_000, 50_000
CLIENTS, BATCH = 4, 16
TASKS = {
    "classify": lambda folder: write_class_folders(folder, 80, SMALL),
    "detect": lambda folder: write_voc(folder, 400, SMALL),
    "anomaly": lambda folder: write_class_folders(folder, 80, SMALL),
    "segment": lambda folder: write_scratches(folder, 200, SMALL, (30, 80), (3, 8)),
}
FORMATS = {"JPEG": ".jpg", "PNG": ".png", "BMP": ".bmp", "16-bit TIFF": ".tif"}


def made(folder: Path, write: Callable[[Path], object]) -> Path:
    if not folder.exists():
        with building(folder) as partial_folder:
            write(partial_folder)
    return folder


@cache
def runs(work: Path) -> list[Path]:
    found = []
    for task, write in TASKS.items():
        data = made(work / f"width-{task}-data", write)
        options = ("--task", task, "--size", SMALL[0], "--minutes", 0.6)
        found.append(trained(data / "good" if task == "anomaly" else data, work / f"width-{task}", *options))
    return found


@cache
def parts(size: tuple[int, int]) -> list[np.ndarray]:
    """200 small images, of which a fifth have a defect, or one large image that is pieced together from them."""
    if size == SMALL:
        rng = np.random.default_rng(1)
        return [surface_with_defects(SMALL, int(number % 5 == 0), rng)[0] for number in range(200)]
    pieces, columns, rows = cycle(parts(SMALL)), -(-size[0] // SMALL[0]), -(-size[1] // SMALL[1])
    return [np.vstack([np.hstack(list(islice(pieces, columns))) for _ in range(rows)])[: size[1], : size[0]].copy()]


def files(work: Path, size: tuple[int, int], suffix: str) -> list[Path]:
    """The TIFF is grey and uncompressed, as an industrial camera saves it."""

    def write(folder: Path) -> None:
        for number, pixels in enumerate(parts(size)):
            path = str(folder / f"{number}{suffix}")
            if suffix == ".tif":
                cv2.imwrite(path, pixels[..., 1] * np.uint16(257), (cv2.IMWRITE_TIFF_COMPRESSION, 1))
            else:
                cv2.imwrite(path, pixels[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 90) * (suffix == ".jpg"))

    return sorted(made(work / f"width-{size[0]}-{suffix[1:]}", write).iterdir())


def decoded(sources: list, size: tuple[int, int] | None = SMALL) -> Iterable[object]:
    """Read each file, decode it and shrink it, on all cores."""
    return map_in_runs(lambda run: [read_image(source, size, 16).size for source in run], sources)


def predicted(model: blemish.Model, sources: list) -> Iterable[object]:
    for result in model.predict_many(sources):
        assert result.error is None, result.error
        yield result


def posted(port: int, batch: int, contents: list[bytes]) -> list[bytes]:
    head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.jpg"\r\n\r\n'

    def client(own: list[bytes]) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            for start in range(0, len(own), batch):
                if batch == 1:
                    connection.request("POST", "/predict", own[start], {"Content-Type": "image/jpeg"})
                else:
                    body = b"".join(head + content + b"\r\n" for content in own[start : start + batch]) + b"--x--\r\n"
                    connection.request(
                        "POST", "/predict/batch", body, {"Content-Type": "multipart/form-data; boundary=x"}
                    )
                reply = connection.getresponse()
                assert reply.read() and reply.status == 200

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, [contents[number::CLIENTS] for number in range(CLIENTS)]))
    return contents


def show(name: str, limit: float | None, rates: Iterable[float | None]) -> None:
    cells = (each and figure(each) + (f" ({limit / each:.1f}x)" if limit else "") for each in rates)
    row(name, limit and figure(limit), *cells)


def small(_data: Path, work: Path) -> None:
    models = [blemish.load(run, bit_depth=16) for run in runs(work)]
    jpegs = files(work, SMALL, ".jpg")
    row("Images a second", "Decoding alone", *(f"`{task}`" for task in TASKS))
    print("|---|" + "---:|" * (1 + len(TASKS)))
    for model in models:  # long enough to compile the network for batches
        list(model.predict_many(jpegs * 8))
    limits = {}
    for name, suffix in FORMATS.items():
        sources = files(work, SMALL, suffix)
        limits[name] = images_a_second(decoded, sources)
        show(
            f"Python, 128 px {name}",
            limits[name],
            [images_a_second(partial(predicted, model), sources) for model in models],
        )
    show("Python, 128 px arrays", None, [images_a_second(partial(predicted, model), parts(SMALL)) for model in models])
    alone = images_a_second(partial(map, read_image), jpegs)
    show("Python, one JPEG at a time", alone, [images_a_second(partial(map, model.predict), jpegs) for model in models])
    flood, contents = fill(work / "width-flood", jpegs, FLOOD), [path.read_bytes() for path in jpegs]
    seconds = [measure(*BLEMISH, "predict", run, flood).seconds for run in runs(work)]
    show(f"Command, {FLOOD:,} JPEGs", limits["JPEG"], [FLOOD / each for each in seconds])
    seconds = [min(measure(*BLEMISH, "predict", run, jpegs[0]).seconds for _ in range(2)) for run in runs(work)]
    row("Command, one JPEG", None, *(f"{each:.2f} s" for each in seconds))
    served = []
    for run in runs(work):
        with server(run, work / "width-log") as (port, _):
            served.append([images_a_second(partial(posted, port, batch), contents) for batch in (BATCH, 1)])
    batches, singles = zip(*served, strict=True)
    show("HTTP, one JPEG in each request", limits["JPEG"], singles)
    show(f"HTTP, {BATCH} in each", limits["JPEG"], batches)


def large(_data: Path, work: Path) -> None:
    models = [blemish.load(run, bit_depth=16, tile=0) for run in runs(work)]
    for model in models:
        list(model.predict_many(parts(SMALL)))
    for name, suffix in (*FORMATS.items(), ("arrays", None)):
        sources = files(work, LARGE, suffix) if suffix else parts(LARGE)
        rates = [images_a_second(partial(predicted, model), sources) for model in models]
        show(f"Python, 20 MP {name}, shrunk whole", images_a_second(decoded, sources), rates)
    jpegs, models = files(work, LARGE, ".jpg"), [model.changed(tile=SMALL[0]) for model in models]
    rates = [images_a_second(partial(predicted, model), jpegs) for model in models]
    show("Python, 20 MP JPEG, in 1,944 tiles", images_a_second(partial(decoded, size=None), jpegs), rates)


def folders(_data: Path, work: Path) -> None:
    folder = made(work / f"width-{FOLDER}", lambda folder: write_class_folders(folder, FOLDER // 5, SMALL, 2))
    limit = images_a_second(decoded, sorted(folder.rglob("*.jpg")))
    for command, *arguments in (("audit", folder), ("evaluate", runs(work)[0], folder)):
        seconds = measure(*BLEMISH, command, *arguments).seconds
        show(f"`{command}`, {FOLDER:,} JPEGs", limit, [FOLDER / seconds, None, None, None])


if __name__ == "__main__":
    run_parts(__doc__, small, large, folders, headings=False)
