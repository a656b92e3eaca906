"""The data set and its samples, for every task."""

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
from numpy.typing import ArrayLike

from blemish.core.arrays import Floats, Size, Window
from blemish.core.boxes import Boxes
from blemish.core.image_files import read_bytes
from blemish.core.results import TaskName

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

LEARNS_FROM_BOXES = {"classify": False, "detect": True, "anomaly": False, "segment": True}
"""For each task, whether its labels are shapes around the defects: boxes, perhaps with outlines."""

FEW_EXAMPLES = 10
"""With fewer images or boxes than this, a class is learned poorly and its figures mean little."""

BROKEN_LABEL, UNUSED_LABEL, UNCLEAR_FOLDERS = "broken-label", "unused-label", "unclear-folders"
UNREADABLE_IMAGE = "unreadable-image"
REFUSED = (BROKEN_LABEL, UNCLEAR_FOLDERS, UNUSED_LABEL)
"""The kinds of problem that stop a data set from being trained on, scored or converted."""
LEFT_OUT = (UNREADABLE_IMAGE, "unlabelled", "label-disagrees", "several-pages")
"""The kinds of problem that keep an image out of the set."""

_CLASSES_NAMED = 8


class Shape(NamedTuple):
    """A labelled box or outline. A `difficult` one is trained on, and counts in every metric but Pascal VOC's."""

    label: str
    x0: float
    y0: float
    x1: float
    y1: float
    difficult: bool = False
    outline: bytes = b""
    """The points of `polygon` as float32, which keeps a shape small and hashable. Empty for a plain box."""

    @property
    def corners(self) -> tuple[float, float, float, float]:
        return self.x0, self.y0, self.x1, self.y1

    @property
    def polygon(self) -> Floats:
        """The outline's points, (N, 2), or the four corners of a plain box."""
        if self.outline:
            return np.frombuffer(self.outline, np.float32).reshape(-1, 2).astype(float)
        return np.array(((self.x0, self.y0), (self.x1, self.y0), (self.x1, self.y1), (self.x0, self.y1)), float)

    def with_outline(self, points: ArrayLike) -> "Shape":
        """Return the shape with the same box, and a polygon of these (x, y) points."""
        return self._replace(outline=np.asarray(points, np.float32).tobytes())


class Problem(msgspec.Struct, frozen=True):
    """Something that is wrong or doubtful in a data set. `str(problem)` gives it as one line."""

    kind: str
    """A short, fixed name for this kind of problem, such as `unreadable-image`, `broken-label` or `leak`."""
    file: str
    """The file's path, relative to the data set. It is empty if the problem concerns the whole set."""
    message: str
    """What is wrong."""
    remedy: str
    """What to do about it."""

    def __str__(self) -> str:
        return f"{self.file}{': ' if self.file else ''}{self.message}. {self.remedy}"


@dataclass(frozen=True, slots=True)
class Sample:
    """One image of a data set, with its class or its boxes."""

    name: str
    """The path relative to the data set, with forward slashes."""
    path: Path
    size: Size
    digest: str
    """A hash of the file's content, which identifies it under any name."""
    label: str | None = None
    """The class of the whole image, or None in a data set of boxes."""
    shapes: tuple[Shape, ...] = ()
    """The labelled boxes, in pixels of the upright image."""
    split: Split | None = None
    group: str = ""
    """Images that are not independent of each other share a group."""
    has_dropped_shapes: bool = False
    """Whether boxes of a class that was left out were removed. The image is then not good, even with no `shapes`."""
    render: Callable[[], bytes] | None = None
    """A function that returns the encoded image, for a sample that has no file of its own."""
    window: Window | None = None
    """The region that the network sees, if not the whole image. `size` and `shapes` then refer to this region."""
    masks: tuple[Path, ...] = ()
    """The mask files that mark its defects, each of which covers the whole image."""
    source_label: str | None = field(default=None, compare=False)
    """The image's class in the data, if `label` has been renamed."""

    @property
    def labels(self) -> list[str]:
        """The image's class as a list of one, or else the class of each box."""
        return [self.label] if self.label is not None else [shape.label for shape in self.shapes]

    def relabelled(self, label: str | None) -> "Sample":
        """Return the sample under another class, remembering the data's own."""
        return self if label == self.label else replace(self, label=label, source_label=self.source_label or self.label)

    def with_class_only(self, name: str) -> "Sample":
        """Return the sample with the shapes of one class."""
        return replace(self, shapes=tuple(shape for shape in self.shapes if shape.label == name))

    def content(self) -> bytes:
        """Return the bytes of the encoded image."""
        return self.render() if self.render else image_content(self.path)

    def boxes(self, classes: Sequence[str]) -> Boxes:
        """Return the shapes as arrays, with their classes as indices into `classes`."""
        corners = np.array([shape.corners for shape in self.shapes], np.float64).reshape(-1, 4)
        indices = np.array([classes.index(shape.label) for shape in self.shapes], np.int64)
        return Boxes(corners, indices, np.ones(len(indices)))


@dataclass(frozen=True)
class Dataset:
    """A folder of labelled images as Blemish understood it. It holds paths and labels, but no pixels."""

    root: Path
    """The folder that the data set was read from."""
    task: TaskName
    """What the labels teach: `classify` for one class for each image, `detect` for boxes, `segment` for outlines."""
    format: str
    """The label format, such as `folders`, `voc` or `coco`. Several are joined with `+`."""
    classes: tuple[str, ...]
    """The names of the classes."""
    samples: tuple[Sample, ...]
    """One entry for each usable image, with its path, size, labels, split and group."""
    bit_depth: int | None = None
    """How many bits the 16-bit images use, or None if there are none and no depth was given."""
    problems: tuple[Problem, ...] = field(default=())
    """The problems that were found while reading it."""
    masks: int = 0
    """How many of the folder's files are masks."""
    ignored: tuple[str, ...] = ()
    """The files that are neither images nor labels, such as a README, and label files that `format` overruled."""

    @property
    def has_boxes(self) -> bool:
        """Whether the labels are boxes around defects, and not one class for each image."""
        return LEARNS_FROM_BOXES[self.task]

    @property
    def has_outlines(self) -> bool:
        """Whether every box has an outline too."""
        return self.task == "segment"

    def summary(self) -> str:
        """Describe what was understood of the folder.

        Returns:
            One line with the number of images, the label format, the classes, the splits and what was left out.
        """
        images = _counted(len(self.samples), "image")
        source = {"folders": "in class folders", "masks": ""}.get(self.format, f"labelled in {self.format}")
        masks = f"with {_counted(self.masks, 'mask')}" if self.masks else ""
        names = ", ".join(self.classes[:_CLASSES_NAMED]) + ", ..." * (len(self.classes) > _CLASSES_NAMED)
        labels = _counted(len(self.classes), "class", "classes") + f" ({names})" * bool(names)
        if self.has_boxes:
            good = sum(not sample.shapes and not sample.has_dropped_shapes for sample in self.samples)
            labels = f"{'outlines' if self.has_outlines else 'boxes'} of {labels}, {_counted(good, 'good image')}"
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
        """Copy the data set with other samples.

        Args:
            samples: The samples that replace the present ones.
            problems: Problems to add to the present ones.

        Returns:
            The copy. Its classes are unchanged.
        """
        return replace(self, samples=tuple(samples), problems=(*self.problems, *problems))

    def subset(self, split: Split) -> "Dataset":
        """Select the samples of one split.

        Args:
            split: `train`, `val` or `test`.

        Returns:
            A copy that holds only those samples. It is empty if the data set has no such split.
        """
        return self.with_samples(sample for sample in self.samples if sample.split == split)

    def counts(self) -> dict[str, int]:
        """Count the examples of each class.

        Returns:
            The number of images, or of boxes in a data set of boxes, by class name.
        """
        counted = Counter(label for sample in self.samples for label in sample.labels)
        return {name: counted[name] for name in self.classes}


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


class _Embedded(msgspec.Struct, rename="camel"):
    image_data: str


def content_digest(content: bytes) -> str:
    """Return a hash of a file's content, as 16 hexadecimal digits."""
    return hashlib.sha256(content).hexdigest()[:16]


def image_content(path: Path) -> bytes:
    """Read the bytes of an image file, or of the image that is embedded in a LabelMe file."""
    if path.suffix.lower() == ".json":
        from blemish.data.documents import read_json  # here, since its parsers would slow every start by a sixth

        return base64.b64decode(read_json(path, _Embedded).image_data)
    return read_bytes(path)


def class_key(name: str) -> str:
    """Return a key that is equal for all spellings of one class, such as `Crack` and `crack `."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
