"""Predicting on many files: rows to a file or a stream, and pictures to a folder."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np

from blemish.core.errors import BlemishError
from blemish.core.files import check_replaceable, common_folder, find_images, write_file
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

_PART_COLUMNS = ("part", "verdict", "shots")


def require_images(paths: Sequence[str], skipped: list[str] | None = None) -> Iterator[str]:
    """Return the images under the paths, or raise a `BlemishError` at once if there are none.

    A missing file among other inputs is passed on, to get an error row. Other kinds of file are added to `skipped`.
    """
    if not any(Path(path).exists() for path in paths):
        raise BlemishError(f"{paths[0]} does not exist. Give image files or folders of them.")
    images = find_images(paths, skipped)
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
    """Inspect image files and folders, and call `on_result` with each new result, in order.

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
    images, rows = require_images(paths, tally.skipped), RowFile(out, resume, _signature(model)) if out else None
    root = ""
    if model.card.rules.part_pattern:
        root = common_folder(chain(paths, (row.image for row in (rows.earlier_rows() if rows else ()))))
    if rows and resume:
        done = filter(rows.has, find_images(paths))
        tally.changed = rows.drop_changed(map_ahead(lambda image: (image, _digest(fetched(image))), done))
        for earlier in rows.earlier_rows():
            tally.add(earlier, part_of(model.card, earlier.image, root))
    places: deque[list[Path | None]] = deque()
    folders = [
        PictureFolder(folder, paths, suffix) if folder else None for folder, suffix in ((draw, ".jpg"), (masks, ".png"))
    ]

    def remaining() -> Iterator[str]:
        for image in images:
            own = [folder.place(image) if folder else None for folder in folders]
            if rows is None or not rows.is_done(image):
                places.extend([own] if any(own) else [])
                yield image

    inspect = partial(_inspect_files, min_score=checked_score(min_score))
    results = spread(model, inspect, ((image, image) for image in remaining()), scheduler)
    if any(folders):
        results = map_ahead(
            lambda job: _save_pictures(job[0], *job[1]), ((row, places.popleft()) for row in results), ahead=2
        )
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


def _save_pictures(row: Row, drawing: Path | None, mask: Path | None) -> Row:
    if drawing and row.error is None:
        save_picture(row.plot(str(row.image)), drawing)
    if mask and row.extras.heat:
        save_mask((255 * row.extras.heat.render().clip(0, 1)).round().astype(np.uint8), mask)
    elif mask and row.mask is not None:
        save_mask(row.mask, mask)
    return row
