"""The images to compare two models on, from a data set or an inspection log, and what is known to be true of them."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from blemish.calibration.parts import under_rules
from blemish.calibration.selection import name_in_model
from blemish.core.card import Card
from blemish.core.errors import BlemishError
from blemish.core.results import Result
from blemish.data.classes import sounds_good
from blemish.data.dataset import LEARNS_FROM_BOXES, UNREADABLE_IMAGE, Dataset, Sample
from blemish.data.loading import load_dataset, scan_dataset
from blemish.inference.model import Model
from blemish.serve.log import LOG_FILE, Inspection, Log
from blemish.tasks import task_for

_ANY_CLASSES = "anomaly"
"""The task that reads labels of any kind as one class for each image."""
_NO_LABEL = "(no label)"
_SHOWS_A_PART = "decision IS NOT 'discarded'"
_LATEST_REVIEW_LAST = "ORDER BY review IS NOT NULL, review_time, id"
_COPY_ATTEMPTS = 5
_JOURNAL_HEADER_BYTES = 32


@dataclass(frozen=True)
class Source:
    """Images with unique names."""

    dataset: Dataset
    unlabelled: frozenset[str] = frozenset()
    """The names of the images that nobody has judged."""
    inspections: dict[str, Inspection] = field(default_factory=dict)
    """For a log, each image's row."""
    parts: Sequence[Sequence[str]] = ()
    """The names in each set of images that the log records as one part."""
    notes: Sequence[str] = ()
    logged: dict[str, tuple[Result, Result]] = field(default_factory=dict)
    """Each image's old and new result, if one model was the other's shadow."""
    without_picture: Sequence[Sample] = ()
    """The further images in `logged`, whose pictures are gone. Each has its group already."""


def read_source(data: Path, old: Model, new: Model, format: str | None) -> Source:
    """Read a log's folder or file, or else a data set. A folder of images without labels will do too."""
    cards, bit_depth = [new.card, old.card], new.bit_depth or old.bit_depth
    folder = data.parent if data.name == LOG_FILE else data
    if (folder / LOG_FILE).is_file():
        return _from_log(folder, old.checksum, new.checksum, bit_depth)
    with_outlines_first = sorted(cards, key=lambda card: not task_for(card).has_mask)
    for task in dict.fromkeys(card.task for card in with_outlines_first if LEARNS_FROM_BOXES[card.task]):
        with suppress(BlemishError):  # labels without boxes still say which parts are defective
            return Source(load_dataset(data, bit_depth, format=format, task=task))
    try:
        return Source(load_dataset(data, bit_depth, format=format, task=_ANY_CLASSES))
    except BlemishError:
        bare = scan_dataset(data, bit_depth, _NO_LABEL, format, _ANY_CLASSES)
        if bare.classes != (_NO_LABEL,) or any(p.kind != UNREADABLE_IMAGE for p in bare.problems):
            raise
    samples = tuple(replace(sample, label=None) for sample in bare.samples)
    return Source(replace(bare, classes=(), samples=samples), frozenset(sample.name for sample in samples))


def is_defective(sample: Sample, cards: Sequence[Card]) -> bool:
    """Return whether an image shows a defect. Both models get one truth: a defect counts if it does for either.

    A class that only one model knows means what that model says. One that neither knows is a defect, unless its name
    says otherwise.
    """

    def is_harmless(label: str) -> bool:
        views = [own == card.good_class for card in cards if (own := name_in_model(label, card))]
        return all(views) if views else sounds_good(label)

    def counts_under(card: Card) -> bool:
        shapes = (s._replace(label=name_in_model(s.label, card) or s.label) for s in defects)
        return task_for(card).is_defective(under_rules(card, replace(sample, shapes=tuple(shapes))))

    if sample.label is not None:
        return not is_harmless(sample.label)
    defects = [shape for shape in sample.shapes if not is_harmless(shape.label)]
    return bool(defects) and any(map(counts_under, cards))


def _from_log(folder: Path, old: str, new: str, bit_depth: int | None) -> Source:
    """Return each image once, under its latest review.

    If one of the model files with these checksums was the other's shadow, the images are those that both judged.
    Otherwise they are the pictures that the log has kept.
    """
    with tempfile.TemporaryDirectory() as temporary, closing(_copy_of_log(folder, Path(temporary))) as log:
        forward, backward = log.shadow_results(old, new), log.shadow_results(new, old)
        if forward or backward:
            shadowed = log.select(f"id IN (SELECT inspection FROM shadows) AND {_SHOWS_A_PART} {_LATEST_REVIEW_LAST}")
            rows = [row for row in shadowed if row.id in forward or row.id in backward]
        else:
            rows = log.select(f"picture_state = 'kept' AND {_SHOWS_A_PART} {_LATEST_REVIEW_LAST}")
        lost = 0 if forward or backward else log.count("picture_state != 'kept'")
    if not rows:
        raise BlemishError(f"The log in {folder} holds no pictures. Serve some parts first, or give a data set.")
    inspections: dict[str, Inspection] = {}
    parts: dict[str | None, list[str]] = defaultdict(list)
    for row in sorted({row.digest: row for row in rows}.values(), key=lambda row: row.id):
        name = row.result.image or f"inspection {row.id}"
        name = f"{name} (inspection {row.id})" if name in inspections else name
        inspections[name] = row
        parts[row.result.part].append(name)
    samples = tuple(_sample(name, row, folder) for name, row in inspections.items())
    classes = tuple(dict.fromkeys(label for sample in samples for label in sample.labels))
    unreviewed = frozenset(
        name
        for name, row in inspections.items()
        if row.review is None or (row.review.label is None and row.review.boxes is None)
    )
    notes = [
        f"Reviewers judged {len(samples) - len(unreviewed)} of the log's {len(samples)} pictures, and only those can "
        "show escapes or overkill. People mostly review what the served model held back, so these are not the line's "
        "rates, and its own escapes are mostly missing.",
        *[f"{lost} inspections are left out, because the log holds no picture of them."] * bool(lost),
    ]
    logged = {
        name: (row.result, forward[row.id]) if row.id in forward else (backward[row.id], row.result)
        for name, row in inspections.items()
        if forward or backward
    }
    if logged:
        notes.append(f"The verdicts are those in the log, for the {len(logged)} images that a shadow judged too.")
    kept = tuple(sample for sample in samples if inspections[sample.name].picture)
    gone = [replace(s, group=row.result.part or s.name) for s in samples if not (row := inspections[s.name]).picture]
    pictured = [[name for name in names if inspections[name].picture] for part, names in parts.items() if part]
    dataset = Dataset(folder, "classify", "log", classes, kept, bit_depth)
    return Source(dataset, unreviewed, inspections, list(filter(None, pictured)), notes, logged, gone)


def _sample(name: str, row: Inspection, folder: Path) -> Sample:
    label, boxes = (row.review.label, row.review.boxes) if row.review else (None, None)
    shapes = () if row.review and row.review.acceptable else tuple(drawn.shape() for drawn in boxes or ())
    size = row.result.width or 1, row.result.height or 1
    return Sample(name, folder / str(row.picture), size, row.digest, label, shapes)


def _copy_of_log(folder: Path, temporary: Path) -> Log:
    """Open a copy of the log. SQLite writes to a database whose server was killed, even when it is only read."""
    database, journal = folder / LOG_FILE, folder / f"{LOG_FILE}-wal"

    def state() -> tuple[int, bytes]:
        """Return what changes when a running server moves its journal into the database, or starts it again."""
        with suppress(FileNotFoundError), journal.open("rb") as file:
            return database.stat().st_mtime_ns, file.read(_JOURNAL_HEADER_BYTES)
        return database.stat().st_mtime_ns, b""

    for attempt in range(_COPY_ATTEMPTS):
        before, copy = state(), temporary / str(attempt)
        copy.mkdir()
        for path in (database, journal, folder / f"{LOG_FILE}-journal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(path, copy / path.name)
        if state() == before:
            try:
                return Log(copy, read_only=True)
            except BlemishError as error:
                raise BlemishError(str(error).replace(str(copy), str(folder))) from error
    raise BlemishError(f"The log in {folder} kept changing while it was read. Try again while the line is quiet.")
