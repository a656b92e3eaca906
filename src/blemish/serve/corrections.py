"""Write what reviewers decided as a data set."""

import io
import os
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from blemish.calibration.selection import name_in_model
from blemish.core.card import Card
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.files import check_outside, is_image_name
from blemish.core.images import read_bytes, read_header, read_image
from blemish.core.logs import get_logger
from blemish.data.classes import named, renamed
from blemish.data.convert import write_dataset
from blemish.data.dataset import Dataset, Sample, content_digest
from blemish.data.groups import grouped
from blemish.data.loading import load_dataset, problem_notes
from blemish.serve.config import DEFAULT_PRODUCT
from blemish.serve.log import LOG_FILE, REVIEWED, Inspection, Log, Review
from blemish.serve.names import FileNames
from blemish.tasks import task_for

logger = get_logger(__name__)


class Export(NamedTuple):
    """The outcome of writing the corrections."""

    dataset: Dataset
    written: list[Inspection]
    left_out: list[str]
    """A line for each review that could not be written, which says why."""


def export_folder(folder: Path, out: Path, data: str | os.PathLike[str] | None, product: str | None = None) -> Dataset:
    """Open the inspection log in `folder` read-only, and write its reviewed pictures as a data set."""
    if not (folder / LOG_FILE).is_file():
        raise BlemishError(f"{folder} holds no {LOG_FILE}. Give the --log folder of `blemish serve`.")
    with closing(Log(folder, read_only=True)) as log:
        return export_corrections(log, out, data, product).dataset


def export_corrections(
    log: Log, out: Path, data: str | os.PathLike[str] | None = None, product: str | None = None
) -> Export:
    """Write every reviewed picture, under its latest review, as a data set. Copy in `data` too, with its splits.

    A data set is for one product: by default, that of the latest review.
    """
    if not (reviewed := log.select(f"{REVIEWED} ORDER BY review_time, id")):
        raise BlemishError("Nothing has been reviewed yet. Review some images on the server's page first.")
    product = product or _product_of(reviewed[-1])
    if not (own := [found for found in reviewed if _product_of(found) == product]):
        others = ", ".join(dict.fromkeys(map(_product_of, reviewed)))
        raise BlemishError(f"Nothing has been reviewed for the product {product}, only for: {others}.")
    card = log.card(own[-1].model)
    written, left_out = _usable(reviewed, log, card, product)
    if not written:
        raise BlemishError(f"No reviewed picture can be exported. {left_out[0]}")
    names, latest = FileNames(), {found.digest: found for found in written}
    samples = {digest: _sample(found, names, log.folder, card.bit_depth) for digest, found in latest.items()}
    earlier: list[Sample] = []
    if data is not None:
        check_outside(out, data)
        for sample in _earlier_set(data, card).samples:
            if sample.digest in samples:
                samples[sample.digest] = _in_place_of(sample, samples[sample.digest], card)
            else:
                earlier.append(sample)
    together = (*earlier, *samples.values())
    classes = tuple(dict.fromkeys((*card.classes, *(label for sample in together for label in sample.labels))))
    dataset = Dataset(log.folder, card.task, "", classes, together)
    has_outlines = any(shape.outline for sample in together for shape in sample.shapes)
    to = "labelme" if has_outlines else "voc" if dataset.has_boxes else "csv"
    return Export(write_dataset(dataset, to, out), written, left_out)


def _product_of(found: Inspection) -> str:
    return found.product or DEFAULT_PRODUCT


def _usable(reviewed: list[Inspection], log: Log, card: Card, product: str) -> tuple[list[Inspection], list[str]]:
    """Return the inspections that can join a data set for this model, and warn of each of the others."""
    tasks = {model: log.card(model).task for model in {found.model for found in reviewed}}
    usable, left_out = [], []
    for found in reviewed:
        cause = _picture_fault(found, log.folder)
        if tasks[found.model] != card.task:
            cause = f"it was reviewed for a model of the task {tasks[found.model]}"
        if _product_of(found) != product:
            cause = f"it shows the product {_product_of(found)}"
        if cause:
            left_out.append(f"Inspection {found.id} ({found.result.image or 'no name'}) is left out: {cause}.")
            logger.warning(left_out[-1])
        else:
            usable.append(found)
    return usable, left_out


def _picture_fault(found: Inspection, folder: Path) -> str | None:
    try:
        is_whole = content_digest(read_bytes(folder / str(found.picture))) == found.digest
    except UnreadableImageError as error:
        return f"its picture cannot be read ({error})"
    return None if is_whole else "its picture is damaged"


def _earlier_set(data: str | os.PathLike[str], card: Card) -> Dataset:
    """Load the data set to merge. Classes take the model's names where it has them, as in the reviews."""
    dataset = grouped(
        load_dataset(data, good=card.good_class if task_for(card).catch_all_class else None, task=card.task),
        (),
        card.group_pattern,
    )
    for line in problem_notes(dataset):
        logger.warning(line)
    return renamed(dataset, {name: name_in_model(name, card) or name for name in dataset.classes})


def _in_place_of(original: Sample, reviewed: Sample, card: Card) -> Sample:
    """Return a reviewed copy in its original's split and group, so that it cannot leak.

    The review overrules only the classes that it could speak of: the model's, and any that the reviewer added.
    """
    judged = (*card.classes, *reviewed.labels)
    others = tuple(shape for shape in original.shapes if named(shape.label, judged) is None)
    return replace(reviewed, shapes=reviewed.shapes + others, split=original.split, group=original.group)


def _sample(found: Inspection, names: FileNames, folder: Path, bit_depth: int | None) -> Sample:
    review, result, path = found.review or Review(), found.result, folder / str(found.picture)
    shapes = tuple(drawn.shape() for drawn in review.boxes or ())
    unnamed, size = f"reviewed-{found.id}", (result.width or 1, result.height or 1)
    own = (result.image or unnamed).replace("\\", "/").rpartition("/")[2]
    name = names.take(own if is_image_name(own) else own + path.suffix, str(found.id))
    render = partial(_reviewed_page, path, result.page, bit_depth)
    return Sample(name, path, size, found.digest, review.label, shapes, group=result.part or unnamed, render=render)


def _reviewed_page(path: Path, page: int, bit_depth: int | None) -> bytes:
    """Return the file as it is or, if it has several pages, the one that the reviewer saw."""
    if read_header(content := read_bytes(path)).pages == 1:
        return content
    out = io.BytesIO()
    Image.fromarray(read_image(content, None, bit_depth, page=page).pixels).save(out, "TIFF", compression="tiff_lzw")
    return out.getvalue()
