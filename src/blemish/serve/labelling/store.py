"""The data set that `label` writes: a copy of each labelled photo, a LabelMe file beside it, and a journal.

A single ticked flag is the class of a whole image, so one format holds classes, boxes and outlines.
"""

import os
from collections import Counter
from pathlib import Path
from typing import Literal

import msgspec

from blemish.core.arrays import Size
from blemish.core.errors import BlemishError
from blemish.core.files import write_file
from blemish.data.classes import GOOD
from blemish.data.dataset import Dataset, Sample
from blemish.data.formats import labelme
from blemish.serve.names import FileNames
from blemish.serve.reviews import Review, decision_of

STATE_FOLDER = ".labelling"
"""Hidden, so that readers of the data set pass over it."""

State = Literal["good", "defective", "unmarked", "discarded"]
"""`unmarked` is a defective photo with nothing drawn on it, in a set where others have boxes or outlines."""

_UNMARKED_FLAG = "defective"
"""Among boxes, an image without any is read as good unless its flag plainly names a defect. A class's name may not."""


class Record(msgspec.Struct, frozen=True):
    """One decision, and one line of the journal."""

    name: str
    """The photo's path in its folder."""
    digest: str
    size: Size
    review: Review | None
    """None for a discarded photo."""
    revision: int
    copy: str
    """The copy's path under `images`."""


class LabelStore:
    """Reads the decisions so far from the folder `out`, and adds to them. Only one thread may use it at a time."""

    def __init__(self, out: Path) -> None:
        self.out, self._journal = out, out / STATE_FOLDER / "decisions.jsonl"
        self.records: dict[tuple[str, str], Record] = {}
        """The latest decision on each photo, by its name and digest."""
        text = self._journal.read_bytes() if self._journal.exists() else b""
        self._length = text.rfind(b"\n") + 1  # a last line without its end was never confirmed
        try:
            for record in msgspec.json.Decoder(Record).decode_lines(text[: self._length]):
                self.records[record.name, record.digest] = record
        except ValueError as error:
            raise BlemishError(f"{self._journal} is damaged: {error}. Restore it, or choose another --out.") from error
        self._names = FileNames(record.copy for record in self.records.values())
        self.has_shapes = any(map(_has_shapes, self.records.values()))
        self._unfinished = out / STATE_FOLDER / "unfinished"
        """Names the copy whose files are being changed, until the journal has the decision."""
        self._roll_back()

    def state(self, record: Record) -> State:
        """Return what a decision means in the data set as it is now."""
        if record.review is None:
            return "discarded"
        if decision_of(record.review, GOOD) == "pass":
            return "good"
        return "unmarked" if self.has_shapes and not _has_shapes(record) else "defective"

    def classes(self) -> list[str]:
        """Return the classes of defects that have been used, in the order of their first photos."""
        labels = (label for record in self.records.values() if record.review for label in record.review.labels)
        return [label for label in dict.fromkeys(labels) if label != GOOD]

    def shape_counts(self) -> Counter[str]:
        """Count what has been drawn, as `box` and `outline`."""
        reviews = (record.review for record in self.records.values() if record.review)
        return Counter("outline" if drawn.outline else "box" for review in reviews for drawn in review.boxes or ())

    def save(self, name: str, digest: str, content: bytes, size: Size, review: Review | None) -> None:
        """Put a decision into the data set and then into the journal. Raises `OSError` if either fails.

        Wherever this is interrupted, no defective photo can be read as good.
        """
        self._roll_back()
        earlier = self.records.get((name, digest))
        copy = earlier.copy if earlier else self._names.take(name, digest[:8])
        record = Record(name, digest, size, review, earlier.revision + 1 if earlier else 1, copy)
        others = [other for other in self.records.values() if other is not earlier]
        has_shapes = any(map(_has_shapes, (record, *others)))
        write_file(self._unfinished, copy)
        if has_shapes and not self.has_shapes:
            self._write_flags(others, True)
        if review is None:
            self._remove(copy)
        else:
            self._write_label(record, has_shapes)  # first, since an image without a label file would count as good
            write_file(self.out / "images" / copy, content)
        if self.has_shapes and not has_shapes:
            self._write_flags(others, False)
        self._append(record)
        self.records[name, digest], self.has_shapes = record, has_shapes
        self._unfinished.unlink()

    def _roll_back(self) -> None:
        """Undo a save that was interrupted, so that the data set says what the journal does."""
        if not self._unfinished.exists():
            return
        copy, records = self._unfinished.read_text("utf-8"), list(self.records.values())
        own = next((record for record in records if record.copy == copy and record.review), None)
        if self.has_shapes:
            self._write_flags(records, True)
        if own:
            self._write_label(own, self.has_shapes)
        else:
            self._remove(copy)
        if not self.has_shapes:
            self._write_flags(records, False)
        self._unfinished.unlink()

    def _remove(self, copy: str) -> None:
        image = self.out / "images" / copy
        image.unlink(missing_ok=True)
        image.with_suffix(".json").unlink(missing_ok=True)

    def _write_flags(self, records: list[Record], has_shapes: bool) -> None:
        """Write the label files of the defective photos that have nothing drawn on them again."""
        for record in records:
            if record.review and record.review.label not in (None, GOOD):
                self._write_label(record, has_shapes)

    def _write_label(self, record: Record, has_shapes: bool) -> None:
        review, path = record.review or Review(), self.out / "images" / record.copy
        shapes = tuple(drawn.shape() for drawn in review.boxes or ())
        sample = Sample(f"images/{record.copy}", path, record.size, record.digest, shapes=shapes)
        ((_, text),) = labelme.write(Dataset(self.out, "detect", "labelme", (), (sample,)))
        flag = _UNMARKED_FLAG if has_shapes and review.label != GOOD else review.label
        document = msgspec.json.decode(text) | {"flags": {} if shapes else {flag: True}}
        write_file(path.with_suffix(".json"), msgspec.json.format(msgspec.json.encode(document)))

    def _append(self, record: Record) -> None:
        line = msgspec.json.encode(record) + b"\n"
        with self._journal.open("ab") as journal:
            journal.truncate(self._length)  # half a line may be left from a crash or a full disk
            journal.write(line)
            journal.flush()
            os.fsync(journal.fileno())
        self._length += len(line)


def _has_shapes(record: Record) -> bool:
    return bool(record.review and record.review.boxes)
