"""The photos to label: their order, a model's proposals, and the decisions on them."""

import os
import threading
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

import msgspec

from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.files import is_image_name, spelled, walk
from blemish.core.images import read_bytes, read_header, read_image
from blemish.core.logs import progress
from blemish.core.results import Result
from blemish.data.classes import DEFECT, GOOD, sounds_good
from blemish.data.dataset import content_digest
from blemish.inference.model import Model
from blemish.serve.labelling.store import LabelStore, Record, State
from blemish.serve.reviews import (
    TOOLS,
    Decision,
    EditorSettings,
    Review,
    StaleReviewError,
    checked_review,
    decision_of,
    editor_settings,
)

Queue = Literal["unlabelled", State]


@dataclass
class Photo:
    """One file in the folder."""

    id: str
    """A hash of its name, so that a page that outlives a restart still means the same photo."""
    name: str
    path: str
    digest: str | None = None
    """A hash of its content, once that has been read."""


class Opened(msgspec.Struct, kw_only=True):
    """A photo as the editor needs it."""

    id: str
    name: str
    state: Queue = "unlabelled"
    digest: str | None = None
    width: int = 0
    height: int = 0
    error: str | None = None
    """Why it cannot be labelled."""
    result: Result | None = None
    """The model's proposal."""
    review: Review | None = None
    decision: Decision | None = None
    revision: int = 0


def find_photos(folder: Path) -> list[Photo]:
    """Return the photos under a folder, in the order of their names."""
    if not folder.is_dir():
        raise BlemishError(f"{folder} is not a folder. Give the folder that holds the photos.")
    paths = {Path(path).relative_to(folder).as_posix(): path for path in walk(str(folder)) if is_image_name(path)}
    if not paths:
        raise BlemishError(f"No images were found in {folder}. Give a folder of JPEG, PNG, BMP, TIFF or WebP files.")
    return [Photo(content_digest(os.fsencode(name)), spelled(name), path) for name, path in paths.items()]


def most_useful_first(photos: list[Photo], model: Model) -> list[Photo]:
    """Order photos by what their labels can teach the model: doubts, then failures, then passes, then junk.

    Doubts and passes begin with the highest risk, and failures with the lowest.
    """
    ranks = {}
    with progress("Looking at the photos") as advance:
        for photo, result in zip(photos, model.predict_many([photo.path for photo in photos]), strict=True):
            risk = result.risk or 0.0
            rank = {"review": (0, -risk), "fail": (1, risk), "pass": (2, -risk)}[result.verdict]
            ranks[photo.id] = (3, 0.0) if result.error else rank
            advance(len(ranks) / len(photos), "")
    return sorted(photos, key=lambda photo: ranks[photo.id])


class Album:
    """The photos in the order in which they are shown, with their decisions. It is safe to share between threads."""

    def __init__(self, photos: list[Photo], store: LabelStore, model: Model | None, bit_depth: int | None) -> None:
        self.store, self.model, self.bit_depth = store, model, model.bit_depth if model else bit_depth
        self._lock = threading.RLock()
        decided = {name for name, _ in store.records}
        for photo in photos:
            if photo.name in decided:  # another photo may have taken the name
                with suppress(UnreadableImageError):
                    self.content(photo)
        if model is not None:
            waiting = [photo for photo in photos if not self._record(photo)]
            photos = [*filter(self._record, photos), *most_useful_first(waiting, model)]
        self.photos = photos
        self.places = {photo.id: place for place, photo in enumerate(photos)}

    def content(self, photo: Photo) -> bytes:
        """Read a photo's file. Refuse one that has changed, since its label would be for another picture."""
        digest = content_digest(content := read_bytes(photo.path))
        if photo.digest not in (None, digest):
            raise UnreadableImageError("the file has changed since it was first read; start `blemish label` again")
        photo.digest = digest
        return content

    def state(self, photo: Photo) -> Queue:
        """Return the queue that a photo is in."""
        return self.store.state(record) if (record := self._record(photo)) else "unlabelled"

    def listed(self, queue: Queue | None, start: int, limit: int) -> list[Photo]:
        """Return up to `limit` photos of a queue, or of all queues, from the place `start` on."""
        return list(islice((photo for photo in self.photos[start:] if queue in (None, self.state(photo))), limit))

    def summary(self) -> dict[str, object]:
        """Return the length of each queue, and how many boxes and outlines the data set has."""
        with self._lock:
            return {"counts": Counter(map(self.state, self.photos)), "shapes": self.store.shape_counts()}

    def editor(self) -> EditorSettings:
        """Return the editor's settings. The classes are the model's and those that have been used."""
        own = editor_settings(self.model.card) if self.model else EditorSettings((), GOOD, (), False)
        with self._lock:
            classes = dict.fromkeys((*(name for name in own.classes if not sounds_good(name)), *self.store.classes()))
        tools = tuple(dict.fromkeys((*own.tools, *TOOLS)))  # the model's own comes first, and is picked at the start
        return EditorSettings(tuple(classes) or (DEFECT,), GOOD, tools, own.proposes)

    def opened(self, photo: Photo) -> Opened:
        """Read a photo, and return it with the model's proposal and any decision."""
        opened = Opened(id=photo.id, name=photo.name)
        try:
            content = self.content(photo)
            opened.width, opened.height = self._size(content)
            opened.result = self.model.inspect(content, photo.name) if self.model else None
        except UnreadableImageError as error:
            opened.error = str(error)
        opened.digest, opened.state = photo.digest, self.state(photo)
        if record := self._record(photo):
            opened.review, opened.revision = record.review, record.revision
            opened.decision = decision_of(record.review, GOOD)
        return opened

    def decide(self, photo: Photo, review: Review | None, revision: int | None) -> Review | None:
        """Save a photo's label, or with None discard it. Return it as it was saved, or raise `BlemishError`."""
        content, size = b"", (0, 0)
        if review is None:
            with suppress(UnreadableImageError):
                self.content(photo)
        else:
            size = self._size(content := self.content(photo))
            review = checked_review(review, size, self.editor())
            if review.label is None:
                review = Review(boxes=review.boxes) if review.boxes else Review(GOOD)
        with self._lock:
            record = self._record(photo)
            if revision not in (None, record.revision if record else 0):
                raise StaleReviewError
            self.store.save(photo.name, photo.digest or "", content, size, review)
        return review

    def _record(self, photo: Photo) -> Record | None:
        return self.store.records.get((photo.name, photo.digest or ""))

    def _size(self, content: bytes) -> tuple[int, int]:
        """Return the size of a photo that decodes whole and that `train` would read."""
        if (pages := read_header(content).pages) > 1:
            raise UnreadableImageError(f"it has {pages} pages; save each as an image of its own")
        return read_image(content, (16, 16), self.bit_depth).size
