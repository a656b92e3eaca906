"""Predicting on many files: rows to a file or a stream, and pictures to a folder."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from blemish.core.errors import BlemishError
from blemish.core.files import check_replaceable, common_folder, find_images, spelled, write_file
from blemish.core.images import FORMAT_NAMES
from blemish.core.results import Result
from blemish.core.tables import csv_text
from blemish.core.threads import map_ahead
from blemish.data.dataset import content_digest
from blemish.inference.executors import Source, fetched, spread
from blemish.inference.model import Model, checked_score
from blemish.inference.parts import part_of
from blemish.inference.pictures import PictureFolder, save_mask, save_picture
from blemish.inference.rows import Row, RowFile, Tally, appending
from blemish.inference.sources import each_input, video_digest
from blemish.inference.video import is_video

_PART_COLUMNS = ("part", "verdict", "shots")


class _Pending(NamedTuple):
    """What is kept of an input until its row is ready."""

    video_digest: str | None
    source: Source
    drawing: Path | None
    mask: Path | None


def require_images(paths: Sequence[str]) -> Iterator[str]:
    """Return the images under the paths, or raise a `BlemishError` at once if there are none.

    A missing file among other inputs is passed on, to get an error row.
    """
    if not any(Path(path).exists() for path in paths):
        raise BlemishError(f"{paths[0]} does not exist. Give image files or folders of them.")
    images = find_images(paths)
    if (first := next(images, None)) is None:
        raise BlemishError(f"No images were found in {', '.join(paths)}. Give {FORMAT_NAMES} files.")
    return chain([first], images)


def predict_files(
    model: Model,
    paths: Sequence[str],
    on_result: Callable[[Result], None],
    *,
    out: Path | None = None,
    draw: Path | None = None,
    masks: Path | None = None,
    parts: Path | None = None,
    min_score: float | None = None,
    resume: bool = False,
    scheduler: str | None = None,
) -> Tally:
    """Inspect image files, folders and videos, and call `on_result` with each new result, in order.

    Rows go to the file `out`, pictures to the folder `draw`, masks or heat maps to the folder `masks`, and a verdict
    for each part to the file `parts`. The tally that is returned includes the rows that a resumed file already had.
    """
    if resume and out is None:
        raise BlemishError("--resume goes on with a file of rows. Name it with --out.")
    if masks is not None and not (model.task.has_heat_map or model.task.has_mask):
        raise BlemishError(
            f"A model for {model.task.title} makes no masks or heat maps. Use --draw, or train with --task segment or "
            "--task anomaly."
        )
    if parts is not None:
        _check_parts(model, parts, out, resume)
    tally = Tally()
    require_images(paths)
    videos = list(filter(is_video, paths))
    rows = RowFile(out, resume, _signature(model)) if out else None
    root = ""
    if model.card.rules.part_pattern:
        root = common_folder(chain(paths, (row.image for row in (rows.earlier_rows() if rows else ()))))
    if rows and resume:
        done = filter(rows.has, find_images(paths))
        digests = map_ahead(lambda image: (image, None if image in videos else _digest(fetched(image))), done)
        tally.changed = rows.drop_changed(chain(digests, _frame_digests(rows, videos)))
        for earlier in rows.earlier_rows():
            tally.add(earlier, part_of(model.card, earlier.image, root))
    pending: deque[_Pending] = deque()
    folders = [
        PictureFolder(folder, paths, suffix) if folder else None for folder, suffix in ((draw, ".jpg"), (masks, ".png"))
    ]

    def remaining() -> Iterator[tuple[str, Source]]:
        for item in each_input(paths, tally.skipped):
            drawing, mask = (folder.place(item.picture) if folder else None for folder in folders)
            if rows is None or not rows.is_done(item.name):
                pending.append(_Pending(item.digest, item.source if drawing else item.name, drawing, mask))
                yield item.name, item.source

    inspect = partial(_inspect_files, min_score=checked_score(min_score))
    # Decoded frames are large, so they are not gathered into batches.
    jobs = ((row, pending.popleft()) for row in spread(model, inspect, remaining(), scheduler, are_files=not videos))
    results = map_ahead(_finished, jobs, ahead=2) if any(folders) else map(_finished, jobs)
    with ExitStack() as stack:
        append = appending(stack.enter_context(rows.open())) if rows else None
        for row in results:
            if row.part:  # named here, since a worker on another machine does not know these folders
                row.part = part_of(model.card, row.image, root)
            if rows and append:
                append(rows.line(row))
            tally.add(row, row.part)
            on_result(row)
    if parts is not None:
        write_file(parts, csv_text([_PART_COLUMNS, *((name, *row) for name, row in tally.parts.items())]))
    return tally


def _signature(model: Model) -> str:
    """Name the model file, and any option that changes what the model sees."""
    options: dict[str, float | None] = {
        "tile": model.tile,
        "bit-depth": None if model.bit_depth == model.card.bit_depth else model.bit_depth,
    }
    options["mm-per-pixel"] = model.mm_per_pixel
    # Weights that are not exported yet have no file, but their card holds their own validation risks.
    checksum = model.checksum or content_digest(msgspec.json.encode(model.card))
    return " ".join((checksum, *(f"{name}={value}" for name, value in options.items() if value is not None)))


def _frame_digests(rows: RowFile, videos: Sequence[str]) -> list[tuple[str, str]]:
    """Return the name of each frame of these videos that has a row, with its video's present digest."""
    digests = {Path(spelled(video)): video_digest(video) for video in videos}
    frames = ((row.image, Path(row.image.rpartition("#")[0])) for row in (rows.earlier_rows() if videos else ()))
    return [(name, digests[video]) for name, video in frames if video in digests]


def _digest(source: Source) -> str | None:
    return content_digest(source) if isinstance(source, bytes) else None


def _inspect_files(model: Model, run: list[tuple[str, Source]], min_score: float | None) -> list[Row]:
    """Inspect a batch of files. Each is read once, so its digest is that of the very bytes that were inspected."""
    digests: list[str | None] = []

    def contents() -> Iterator[Source]:
        for _, source in run:
            digests.append(_digest(content := fetched(source)))
            yield content

    decoded, signature = model.predictor.read_in_stages(contents()), _signature(model)
    results = [model.inspect(image, name, min_score) for (name, _), image in zip(run, decoded, strict=True)]
    return [Row.of(result, signature, digest) for result, digest in zip(results, digests, strict=True)]


def _check_parts(model: Model, parts: Path, out: Path | None, resume: bool) -> None:
    if model.card.rules.part_pattern is None:
        raise BlemishError("The model has no pattern for parts. Give it one with `blemish calibrate --part-pattern`.")
    if (out is not None and parts.resolve() == out.resolve()) or (parts.exists() and not resume):
        raise BlemishError(f"{parts} is taken. Choose another name for --parts.")
    check_replaceable(parts, "an earlier file of parts", csv_text([_PART_COLUMNS]).encode())


def _finished(job: tuple[Row, _Pending]) -> Row:
    """Give a frame's row its digest, and save the row's pictures."""
    row, (digest, source, drawing, mask) = job
    row.digest = row.digest or digest
    if drawing and row.error is None:
        save_picture(row.plot(source), drawing)
    if mask and row.extras.heat:
        save_mask((255 * row.extras.heat.render().clip(0, 1)).round().astype(np.uint8), mask)
    elif mask and row.mask is not None:
        save_mask(row.mask, mask)
    return row
