"""Predicting on many files: rows to a file or a stream, and pictures to a folder."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from blemish.core.errors import BlemishError
from blemish.core.files import find_images
from blemish.core.images import read_image
from blemish.core.results import Result
from blemish.core.threads import map_ahead
from blemish.runtime.model import Model
from blemish.runtime.rows import RowFile


@dataclass
class Tally:
    verdicts: Counter[str] = field(default_factory=Counter)
    errors: int = 0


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
    min_score: float | None = None,
    resume: bool = False,
) -> Tally:
    """The tally includes the rows that a resumed file already had."""
    if resume and out is None:
        raise BlemishError("--resume goes on with a file of rows. Name it with --out.")
    images, rows = require_images(paths), RowFile(out, resume) if out else None
    tally = Tally(rows.verdicts, rows.errors) if rows else Tally()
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

    results = model.predict_many(remaining(), min_score=min_score)
    if draw is not None:
        results = map_ahead(
            lambda pair: _draw(*pair, model.bit_depth), ((r, places.popleft()) for r in results), ahead=2
        )
    with ExitStack() as stack:
        file = stack.enter_context(rows.open()) if rows else None
        for result in results:
            if rows and file:
                file.write(rows.line(result))
                file.flush()
            tally.verdicts[result.verdict] += 1
            tally.errors += result.error is not None
            on_result(result)
    return tally


def _draw(result: Result, place: Path, bit_depth: int | None) -> Result:
    from blemish.report.drawing import draw_result, save_picture

    if result.error is None:
        save_picture(draw_result(read_image(str(result.image), None, bit_depth).pixels, result), place)
    return result
