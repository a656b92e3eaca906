"""The one data set type, for classification and detection alike."""

import base64
import hashlib
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from blemish.core.arrays import Size, Window
from blemish.core.boxes import Boxes
from blemish.core.images import read_bytes
from blemish.core.results import TaskName
from blemish.data.documents import read_json

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

FEW_EXAMPLES = 10
"""With fewer images or boxes than this, a class is learned poorly and its figures mean little."""

BROKEN_LABEL, UNUSED_LABEL, UNCLEAR_FOLDERS = "broken-label", "unused-label", "unclear-folders"
UNREADABLE_IMAGE = "unreadable-image"
REFUSED = (BROKEN_LABEL, UNCLEAR_FOLDERS, UNUSED_LABEL)
"""The kinds of problem with which a set is not trained on, scored or converted."""
LEFT_OUT = (UNREADABLE_IMAGE, "unlabelled", "label-disagrees", "several-pages")
"""The kinds of problem that keep an image out of the set."""

_CLASSES_NAMED = 8


class Shape(NamedTuple):
    """A labelled box. A `difficult` one is learned, and counts in every figure but the VOC ones."""

    label: str
    x0: float
    y0: float
    x1: float
    y1: float
    difficult: bool = False

    @property
    def corners(self) -> tuple[float, float, float, float]:
        return self.x0, self.y0, self.x1, self.y1


class Problem(msgspec.Struct, frozen=True):
    kind: str
    file: str
    """Relative to the data set; empty where the problem is the whole set's."""
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.file}{': ' if self.file else ''}{self.message}. {self.remedy}"


@dataclass(frozen=True, slots=True)
class Sample:
    name: str
    """The path relative to the data set, with forward slashes."""
    path: Path
    size: Size
    digest: str
    """Identifies the file's content under any name."""
    label: str | None = None
    shapes: tuple[Shape, ...] = ()
    """In pixels of the upright image."""
    split: Split | None = None
    group: str = ""
    """Images that are not independent of each other share a group."""
    has_dropped_shapes: bool = False
    """It shows a defect of a class that was left out, so it is no good part even if `shapes` is empty."""
    render: Callable[[], bytes] | None = None
    """Makes the content of an image that has no file of its own."""
    window: Window | None = None
    """The part of the image that the network sees, if not all. `size` and `shapes` are then the window's."""

    @property
    def labels(self) -> list[str]:
        return [self.label] if self.label is not None else [shape.label for shape in self.shapes]

    def content(self) -> bytes:
        return self.render() if self.render else image_content(self.path)

    def boxes(self, classes: Sequence[str]) -> Boxes:
        corners = np.array([shape.corners for shape in self.shapes], np.float64).reshape(-1, 4)
        indices = np.array([classes.index(shape.label) for shape in self.shapes], np.int64)
        return Boxes(corners, indices, np.ones(len(indices)))


@dataclass(frozen=True)
class Dataset:
    root: Path
    task: TaskName
    format: str
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    bit_depth: int | None = None
    """Bits used by its 16-bit images, if it has any."""
    problems: tuple[Problem, ...] = field(default=())
    masks: int = 0
    """How many of the folder's files are masks."""
    ignored: tuple[str, ...] = ()
    """The files that are neither images nor labels, such as a README, and label files that `format` overruled."""

    @property
    def has_boxes(self) -> bool:
        """Whether the labels are boxes around defects, and not one class for each image."""
        return self.task == "detect"

    def summary(self) -> str:
        """Says in one line what was understood of the folder."""
        images = _counted(len(self.samples), "image")
        source = {"folders": "in class folders", "masks": ""}.get(self.format, f"labelled in {self.format}")
        masks = f"with {_counted(self.masks, 'mask')}" if self.masks else ""
        names = ", ".join(self.classes[:_CLASSES_NAMED]) + ", ..." * (len(self.classes) > _CLASSES_NAMED)
        labels = _counted(len(self.classes), "class", "classes") + f" ({names})" * bool(names)
        if self.has_boxes:
            good = sum(not sample.shapes and not sample.has_dropped_shapes for sample in self.samples)
            labels = f"boxes of {labels}, {_counted(good, 'good image')}"
        sizes = Counter(sample.split for sample in self.samples)
        splits = ", ".join(f"{split} {sizes[split]:,}" for split in SPLITS if sizes[split])
        left_out = len({problem.file for problem in self.problems if problem.kind in LEFT_OUT})
        unused = len({problem.file for problem in self.problems if problem.kind in (BROKEN_LABEL, UNUSED_LABEL)})
        clauses = (
            f"{' '.join(filter(None, (images, source, masks)))}: {labels}",
            splits or "no splits",
            left_out and f"{_counted(left_out, 'image')} left out",
            unused and f"{_counted(unused, 'label file')} not understood",
            self.ignored and f"{_counted(len(self.ignored), 'other file')} ignored",
        )
        return " ".join("; ".join(str(clause) for clause in clauses if clause).split())

    def with_samples(self, samples: Iterable[Sample], problems: Iterable[Problem] = ()) -> "Dataset":
        return replace(self, samples=tuple(samples), problems=(*self.problems, *problems))

    def subset(self, split: Split) -> "Dataset":
        return self.with_samples(sample for sample in self.samples if sample.split == split)

    def counts(self) -> dict[str, int]:
        """Images or boxes by class."""
        counted = Counter(label for sample in self.samples for label in sample.labels)
        return {name: counted[name] for name in self.classes}


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


class _Embedded(msgspec.Struct, rename="camel"):
    image_data: str


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def image_content(path: Path) -> bytes:
    """An image file's bytes, or those of the image inside a LabelMe file."""
    if path.suffix.lower() == ".json":
        return base64.b64decode(read_json(path, _Embedded).image_data)
    return read_bytes(path)


def class_key(name: str) -> str:
    """Equal for spellings of one class, such as `Crack` and `crack `."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
