"""Predicting on many files: rows to a file or a stream, and pictures to a folder."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path

from blemish.core.errors import BlemishError
from blemish.core.files import check_replaceable, find_images, write_file
from blemish.core.images import read_image
from blemish.core.results import Result
from blemish.core.tables import csv_text
from blemish.core.threads import map_ahead
from blemish.runtime.model import Model, checked_score
from blemish.runtime.rows import RowFile, Tally, appending
from blemish.runtime.spreading import spread

_PART_COLUMNS = ("part", "verdict", "shots")


def require_images(paths: Sequence[str]) -> Iterator[str]:
    """Refuses at once if there is nothing to read. Among other inputs, a missing file only gets an error row."""
    if not any(Path(path).exists() for path in paths):
        raise BlemishError(f"{paths[0]} does not exist. Give image files or folders of them.")
    images = find_images(paths)
    if (first := next(images, None)) is None:
        raise BlemishError(f"No images were found in {', '.join(paths)}. Give JPEG, PNG, BMP, TIFF or WebP files.")
    return chain([first], images)


def predict_files(
    model: Model,
    paths: Sequence[str],
    on_result: Callable[[Result], None],
    *,
    out: Path | None = None,
    draw: Path | None = None,
    parts: Path | None = None,
    min_score: float | None = None,
    resume: bool = False,
    scheduler: str | None = None,
) -> Tally:
    """The tally includes the rows that a resumed file already had."""
    if resume and out is None:
        raise BlemishError("--resume goes on with a file of rows. Name it with --out.")
    if parts is not None:
        _check_parts(model, parts, out, resume)
    images, rows = require_images(paths), RowFile(out, resume) if out else None
    tally = rows.tally if rows else Tally()
    places: deque[Path] = deque()
    if draw is not None:
        from blemish.report.drawing import PictureFolder

        folder = PictureFolder(draw, paths)

    def remaining() -> Iterator[str]:
        for image in images:
            place = folder.place(image) if draw else None
            if rows is None or not rows.is_done(image):
                places.extend([place] if place else [])
                yield image

    job = partial(Model.inspect_run, min_score=checked_score(min_score))
    results = spread(model, job, ((image, image) for image in remaining()), scheduler)
    if draw is not None:
        results = map_ahead(
            lambda pair: _draw(*pair, model.bit_depth), ((r, places.popleft()) for r in results), ahead=2
        )
    with ExitStack() as stack:
        append = appending(stack.enter_context(rows.open())) if rows else None
        for result in results:
            if rows and append:
                append(rows.line(result))
            tally.add(result.verdict, result.error, result.part, result.tiles)
            on_result(result)
    if parts is not None:
        write_file(parts, csv_text([_PART_COLUMNS, *((name, *row) for name, row in tally.parts.items())]))
    return tally


def _check_parts(model: Model, parts: Path, out: Path | None, resume: bool) -> None:
    if model.card.rules.part_pattern is None:
        raise BlemishError("The model has no pattern for parts. Give it one with `blemish calibrate --part-pattern`.")
    if (out is not None and parts.resolve() == out.resolve()) or (parts.exists() and not resume):
        raise BlemishError(f"{parts} is taken. Choose another name for --parts.")
    check_replaceable(parts, "an earlier file of parts", csv_text([_PART_COLUMNS]).encode())


def _draw(result: Result, place: Path, bit_depth: int | None) -> Result:
    from blemish.report.drawing import draw_result, save_picture

    if result.error is None:
        save_picture(draw_result(read_image(str(result.image), None, bit_depth).pixels, result), place)
    return result
