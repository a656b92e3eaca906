"""Decide which scanned frames count as surveyed, and record why the others do not."""

import math
from functools import cache
from pathlib import Path

import numpy as np

from blemish.core.arrays import Flags, Floats, Window
from blemish.road.frame import Frame
from blemish.road.lane import Lane, lane_share_in
from blemish.road.perspective import in_perspective
from blemish.road.positions import Positions
from blemish.road.repeats import DuplicateFinder
from blemish.road.scanning import read_frames

MAJORITY = 0.5

_CREEP = 0.03
"""The share of its length by which a frame can move and still be the same picture."""
_BUFFERED_FRAMES = 32
_REMEMBERED, _REMEMBERED_VIEWS = 1024, 2
"""A bird's-eye view has so little detail that, among many, one would match by chance."""


class ScreenedFrames:
    """What is known of a survey's frames, apart from their boxes, which stay on disk.

    Arrays have one row for each frame. `sizes`, `shifts` and `places` are (frames, 2), and `skipped` maps a frame's
    number to the reason why it is not surveyed.
    """

    def __init__(
        self, path: Path, count: int, lane: Lane | None, region: Window | None, accept_unfamiliar: bool, is_view: bool
    ) -> None:
        """Read and screen the `count` frames in `path`.

        `region` is the model's region of interest, if any. `is_view` says that the rows are of bird's-eye views.
        """
        self.path = path
        self.names: list[str] = []
        self.sizes, self.shifts, self.places = np.full((3, count, 2), math.nan)
        self.seen_shares = np.ones(count)
        """The share of the lane that the model could judge."""
        self.originals = np.arange(count)
        """The number of the frame that first showed the same picture."""
        self.skipped: dict[int, str] = {}
        self.notes: list[str] = []
        self.unreadable = 0
        self.in_perspective = False
        """Whether the footage shows the road in perspective, so that no scale fits it."""
        self._checksums = np.zeros(count, np.int64)
        self._lane, self._accept = lane, accept_unfamiliar
        self._region_share = cache(lambda size: lane_share_in([region], size, lane) if region else 1.0)
        self._partly_seen: list[int] = []
        self._blank = self._ood_frames = self._tiled = 0
        convergences, recent = (
            np.full((count, 3), math.nan),
            DuplicateFinder(_REMEMBERED_VIEWS if is_view else _REMEMBERED),
        )
        for number, frame in enumerate(read_frames(path)):
            self._add(number, frame)
            if frame.texture_hash and frame.convergence and not frame.blank:
                self.originals[number] = recent.original_of(number, frame.texture_hash)
                convergences[number] = frame.convergence
        unknown = np.isnan(self.sizes[:, 0])
        self.sizes[unknown] = 1 if unknown.all() else np.median(self.sizes[~unknown], 0)
        self._skip_ood_footage()
        if not is_view:
            self._skip_perspective(convergences)
        self._note_counts()

    @property
    def repeats(self) -> Flags:
        """(frames,): whether each frame repeats an earlier picture."""
        return np.asarray(self.originals != np.arange(len(self.names)))

    def _add(self, number: int, frame: Frame) -> None:
        self.names.append(frame.name)
        self.shifts[number], self.places[number] = frame.shift or math.nan, frame.place or math.nan
        self.sizes[number] = math.nan if frame.error else frame.size
        self._checksums[number] = frame.checksum or 0
        self._tiled += bool(frame.tiles)
        if frame.error:
            self.unreadable += 1
            self.skipped[number] = frame.error
        elif frame.blank:
            self._blank += 1
            self.skipped[number] = "it is black or white all over"
        elif not (inspected := self._region_share(frame.size)):
            self.skipped[number] = "the model's region lies outside the lane"
        else:
            unseen = lane_share_in(frame.unseen, frame.size, self._lane) if frame.objection else 0.0
            is_ood = unseen > MAJORITY * inspected
            self._ood_frames += is_ood
            self.seen_shares[number] = inspected if self._accept else inspected - unseen
            if frame.objection and unseen and not self._accept:
                if is_ood:
                    self.skipped[number] = frame.objection
                else:
                    self._partly_seen.append(number)

    def _skip(self, frames: Flags, reason: str) -> None:
        for number in np.flatnonzero(frames).tolist():
            self.skipped.setdefault(number, reason)

    def _skip_ood_footage(self) -> None:
        """Skip every frame if most are out of distribution, that is, unlike the training images."""
        shown = len(self.names) - self.unreadable - self._blank
        if self._ood_frames > MAJORITY * shown and not self._accept:
            self._skip(np.ones(len(self.names), bool), "the footage is unfamiliar")
            self.notes.append(
                f"This footage is unlike the model's training images in {self._ood_frames} of {shown} frames, so it "
                "is not graded. Another surface, light or scale does that, and so can a forward-facing camera without "
                "the right --ground. Fine-tune the model on frames like these, or check its boxes with `blemish "
                "predict --draw` and pass --accept-unfamiliar."
            )
        elif self._ood_frames:
            fate = "are graded all the same, as asked" if self._accept else "count as not surveyed"
            self.notes.append(f"{self._ood_frames} frames are unlike the model's training images, and {fate}.")

    def _skip_perspective(self, convergences: Floats) -> None:
        """Skip the frames that look along the road, by their (frames, 3) convergences, unless most of them do."""
        judged = ~np.isnan(convergences[:, 0]) & ~self.repeats
        slanted = np.zeros(len(self.names), bool)
        slanted[judged] = in_perspective(convergences[judged], np.abs(self.shifts / self.sizes).max(1)[judged])
        if not (slanted := slanted[self.originals]).any():
            return
        found = f"{slanted.sum()} of {len(slanted)} frames show the road in perspective, like a forward-facing camera's"
        self.in_perspective = slanted.mean() > MAJORITY
        if self._accept:
            self.notes.append(
                f"{found}. One scale fits only one row of such a frame, so any lengths, areas and index are distorted."
            )
        elif self.in_perspective:
            self.notes.append(f"{found}. No single --mm-per-pixel fits them.")
        else:
            self._skip(slanted, "the camera looks along the road, not down on it")
            self.notes.append(f"{found}, and are not surveyed. Survey them on their own, with --ground.")

    def _note_counts(self) -> None:
        partly = sum(number not in self.skipped for number in self._partly_seen)
        counts = (
            (partly, "show areas of lane that the model cannot judge. Those areas count as not surveyed"),
            (self._blank, "are black or white all over, and count as not surveyed"),
            (self.unreadable, "could not be read, and count as not surveyed"),
            (self._tiled, "were cut into overlapping tiles"),
        )
        self.notes += [f"{count} frames {text}." for count, text in counts if count]

    def resolve_repeats(self, positions: Positions, metres_per_pixel: float | None) -> Floats:
        """Skip each repeated picture, unless `positions` show that the vehicle waited.

        Return the (frames,) chainage, with a waiting vehicle's frames all in one place, so that they add no road.
        """
        chainage, first = positions.chainage, self.originals
        creep = _CREEP * self.sizes.max(1) * (metres_per_pixel or 0)
        in_place = np.abs(chainage - chainage[first]) < np.maximum(creep, positions.uncertainty)
        if positions.fixes is not None:
            in_place |= (positions.fixes == positions.fixes[first]).all(1)
        if positions.from_exif:  # a copy of a file has the old position too
            in_place &= self._checksums != self._checksums[first]
        waiting, frozen = self.repeats & in_place, self.repeats & ~in_place
        self.shifts[self.repeats & (np.isnan(self.shifts[:, 0]) | ~np.isnan(chainage))] = 0
        for number in np.flatnonzero(frozen).tolist():
            self.skipped.setdefault(number, f"it shows the same picture as frame {self.names[first[number]]}")
        if self._was_never_live(self.repeats if positions.from_exif else frozen):
            self._skip(np.ones(len(first), bool), "the camera was frozen throughout")
            self.notes.append(
                f"The camera was frozen: {self.repeats.sum()} of {len(first)} frames repeat an earlier picture, so "
                "nothing counts as surveyed. Restart the camera and drive the road again."
            )
        elif frozen.any():
            cause = (
                "Either the camera froze and road is missing, or the vehicle waited; --positions would tell which"
                if np.isnan(chainage).all()
                else "The camera froze, since by the positions the vehicle moved on"
            )
            self.notes.append(f"{frozen.sum()} frames repeat an earlier picture, and count as not surveyed. {cause}.")
        return np.where(waiting, chainage[first], chainage)

    def _was_never_live(self, stale: Flags) -> bool:
        """Return whether the footage only cycles through a few pictures, which may not even be of this road."""
        pictures = np.flatnonzero(~self.repeats)
        repeated = len(np.unique(self.originals[stale]))
        is_few = len(pictures) <= _BUFFERED_FRAMES and pictures[-1] < MAJORITY * len(stale)
        return bool(is_few and repeated >= MAJORITY * len(pictures))
