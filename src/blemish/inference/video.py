"""Read the frames of a video file, for prediction, surveys and the server alike."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import cast

import cv2

from blemish.core.arrays import Pixels
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.inference.containers import ends_in_zeros, is_broken

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".ts", ".wmv")
"""Other files that FFmpeg reads, such as playlists, can name further files and addresses."""

_MAX_LOST_IN_A_ROW = 300
_MAX_LOST_AT_THE_END = 100_000
"""The most missing frames to believe, since an unfinished header can state any count."""
_ALL = range(2**62)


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

    @contextmanager
    def _opened(self) -> Iterator[cv2.VideoCapture]:
        video = cv2.VideoCapture(str(self.path.resolve()), cv2.CAP_FFMPEG)
        try:
            yield video
        finally:
            video.release()

    def frames(
        self, wanted: Container[int] = _ALL, every: int = 1
    ) -> Iterator[tuple[int, Pixels | UnreadableImageError]]:
        """Yield the number and RGB pixels of each wanted frame, or an error for a lost one.

        `every` is the step between wanted frames, so that a file which is cut short ends in at least one error.
        Decoding begins at the start, as seeking is inexact.
        """
        damage = UnreadableImageError("the video is cut short or damaged here")
        reached = 0
        with self._opened() as video:
            for number in count():
                # A damaged frame and the end of the file fail alike. Only after damage does another frame follow.
                if video.grab():
                    yield from ((lost, damage) for lost in range(reached, number) if lost in wanted)
                    reached = number + 1
                    if number in wanted:
                        is_decoded, pixels = video.retrieve()
                        yield number, cast(Pixels, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)) if is_decoded else damage
                elif number - reached >= _MAX_LOST_IN_A_ROW:
                    break
        if is_broken(self.path) or (reached < self.header_count and ends_in_zeros(self.path)):
            is_credible = self.header_count < reached + _MAX_LOST_AT_THE_END
            end = max(self.header_count if is_credible else 0, reached + every)
            yield from ((lost, damage) for lost in range(reached, end) if lost in wanted)
