"""Read the frames of a video file, for prediction, surveys and the server alike."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np

from blemish.core.arrays import Floats, Ints, Pixels
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.inference.containers import ends_in_zeros, is_broken

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".ts", ".wmv")
"""Other files that FFmpeg reads, such as playlists, can name further files and addresses."""

_MAX_LOST_IN_A_ROW = 300
_MAX_LOST_AT_THE_END = 100_000
"""The most missing frames to believe, since an unfinished header can state any count."""
_ALL = range(2**62)
_SEEK_LEAD = 20
"""OpenCV begins to decode at the last key frame that is about this many frames before the one that is sought."""

Decoding = Iterator[tuple[int, Pixels | UnreadableImageError]]


class _Index(NamedTuple):
    times: Floats
    key_frames: Ints
    can_seek: bool


def is_video(path: str | Path) -> bool:
    """Return whether the path is a file with a video's suffix."""
    return str(path).lower().endswith(VIDEO_SUFFIXES) and Path(path).is_file()


class Video:
    """A video file whose first frame can be read. Frames are numbered from 0.

    Attributes:
        header_count: The number of frames that the header states, which is only an estimate.
        rate: The frames in a second.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as video:
            self.header_count = max(0, round(video.get(cv2.CAP_PROP_FRAME_COUNT)))
            self.rate = float(video.get(cv2.CAP_PROP_FPS))
            if not video.grab():
                raise BlemishError(f"{path} cannot be read as a video. Copy it again, or give its frames as images.")
            self._first_stamp = _seconds(video)

    @contextmanager
    def _opened(self) -> Iterator[cv2.VideoCapture]:
        video = cv2.VideoCapture(str(self.path.resolve()), cv2.CAP_FFMPEG)
        try:
            yield video
        finally:
            video.release()

    @cached_property
    def _index(self) -> _Index:
        """Read each frame's time stamp from the container, which needs no decoding."""
        stamps, keys = list[float](), [0]
        with self._opened() as video:
            video.set(cv2.CAP_PROP_FORMAT, -1)
            while video.grab():
                if video.get(cv2.CAP_PROP_LRF_HAS_KEY_FRAME):
                    keys.append(len(stamps))
                stamps.append(_seconds(video))
        times, period = np.sort(stamps) - min(stamps, default=0), 1 / (self.rate or 25)
        if not (is_stamped := len(times) > 0 and bool((np.diff(times) > 0).all())):
            times = period * np.arange(max(1, len(times)))
        if is_damaged := self._is_cut_short(len(times)):
            lost = max(1, self._stated_count(len(times)) - len(times))
            times = np.append(times, times[-1] + period * np.arange(1, lost + 1))
        return _Index(times, np.array(keys), is_stamped and not is_damaged)

    @property
    def times(self) -> Floats:
        """(frames,): each frame's time in seconds from the first. An edit list may hide a few of them."""
        return self._index.times

    def lead_ins(self, numbers: Ints) -> Ints:
        """Return how many frames must be decoded to reach each of these, after a seek."""
        keys = self._index.key_frames
        return numbers - keys[keys.searchsorted(np.maximum(0, numbers - _SEEK_LEAD), "right") - 1]

    def frames(self, wanted: Container[int] = _ALL, every: int = 1) -> Decoding:
        """Yield the number and RGB pixels of each wanted frame, or an error for a lost one.

        `every` is the step between wanted frames, so that a file which is cut short ends in at least one error.
        """
        return self._decoded(wanted, every, {}, _ALL.stop)

    def frames_at(self, numbers: Sequence[int]) -> Decoding:
        """Yield these frames as `frames` does, seeking past long stretches between them. They must be in order."""
        if not numbers:
            return iter(())
        moves = zip(pairwise((0, *numbers)), self.lead_ins(np.array(numbers)).tolist(), strict=True)
        seekable = len(self.times) if self._index.can_seek else 0
        jumps = {at: to for (at, to), lead_in in moves if at + lead_in + _SEEK_LEAD < to < seekable}
        return self._decoded(set(numbers), 1, jumps, numbers[-1])

    def _decoded(self, wanted: Container[int], every: int, jumps: dict[int, int], last: int) -> Decoding:
        damage = UnreadableImageError("the video is cut short or damaged here")
        number = reached = 0
        with self._opened() as video:
            while number - reached <= _MAX_LOST_IN_A_ROW:
                # A damaged frame and the end of the file fail alike. Only after damage does another frame follow.
                if video.grab():
                    yield from ((lost, damage) for lost in range(reached, number) if lost in wanted)
                    if number in wanted:
                        is_decoded, pixels = video.retrieve()
                        yield number, cast(Pixels, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)) if is_decoded else damage
                    if number >= last:
                        return
                    if number in jumps:
                        number = self._seek(video, number, jumps)
                    reached = number + 1
                number += 1
        if self._is_cut_short(reached):
            end = max(self._stated_count(reached), reached + every)
            yield from ((lost, damage) for lost in range(reached, end) if lost in wanted)

    def _seek(self, video: cv2.VideoCapture, at: int, jumps: dict[int, int]) -> int:
        """Skip from frame `at` to shortly before its target in `jumps`, and return the frame that was grabbed last.

        Seeking is inexact, so the time stamp says where it ended. If that is no use, all `jumps` are given up.
        """
        video.set(cv2.CAP_PROP_POS_MSEC, 1000 * self.times[jumps[at] - 4])
        if video.grab():
            errors = np.abs(self.times[at : jumps[at]] - (_seconds(video) - self._first_stamp))
            if errors.min() < 0.002:
                return at + int(errors.argmin())
        jumps.clear()
        video.open(str(self.path.resolve()), cv2.CAP_FFMPEG)
        for _ in range(at + 1):
            video.grab()
        return at

    def _is_cut_short(self, reached: int) -> bool:
        return is_broken(self.path) or (reached < self.header_count and ends_in_zeros(self.path))

    def _stated_count(self, reached: int) -> int:
        """Return the header's number of frames if that is credible, and at least the number `reached`."""
        return self.header_count if reached < self.header_count < reached + _MAX_LOST_AT_THE_END else reached


def _seconds(video: cv2.VideoCapture) -> float:
    return video.get(cv2.CAP_PROP_POS_MSEC) / 1000
