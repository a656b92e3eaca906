"""Open each kind of camera as a stream of frames, each with the time at which it was taken."""

import time
from collections.abc import Callable, Generator, Iterator
from functools import partial
from importlib import import_module
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple, cast
from urllib.parse import urlsplit

import cv2

from blemish.core.arrays import Pixels
from blemish.core.errors import BlemishError
from blemish.inference.video import VIDEO_SUFFIXES, Video, is_video
from blemish.serve.config import CameraConfig

Frames = Generator[tuple[Pixels | None, float], None, None]
"""RGB pixels, or None for a damaged frame, and the frame's time by `time.monotonic`, before the camera's delay."""

_RTSP_DELAY_MS, _DEVICE_DELAY_MS = 300, 50
_RTSP_OPTIONS = {
    "rtsp_transport": "tcp",  # a lost UDP packet would smear the picture
    "allowed_media_types": "video",
    "max_delay": "0",
    "analyzeduration": "200000",
    "fpsprobesize": "0",
}
_RTSP_TIMEOUTS = (5.0, 1.5)  # to open, and to read
_CLOCK_DRIFT = 2e-4
"""How much slower than this machine's a camera's clock may run."""
_LEAST_WAIT = 0.003
"""A read that returns sooner than this found its frame in a buffer."""


class Driver(NamedTuple):
    """How to read one camera."""

    connect: Callable[[], Frames]
    delay: float
    """The most seconds by which a frame is older than its time says."""
    is_live: bool = True
    is_compressed: bool = False


def driver_for(config: CameraConfig, folder: Path) -> Driver:
    """Choose the driver by the camera's source, or raise `BlemishError`. Files are found relative to `folder`."""
    source = str(config.source)
    producer, _, serial = source.partition("#")

    def delay(default: float) -> float:
        return (default if config.delay_ms is None else config.delay_ms) / 1000

    if source.isdecimal() or source.startswith(("/dev/video", "/dev/v4l/")):
        if unknown := [name for name in config.features if not hasattr(cv2, f"CAP_PROP_{name.upper()}")]:
            raise BlemishError(f"A USB camera has no feature `{unknown[0]}`. Use OpenCV's names, such as frame_width.")
        settings = {getattr(cv2, f"CAP_PROP_{name.upper()}"): value for name, value in config.features.items()}
        device = int(source) if source.isdecimal() else source
        return Driver(lambda: _dated(_usb(device, settings)), delay(_DEVICE_DELAY_MS))
    if producer.lower().endswith(".cti"):
        from blemish.serve.sources.genicam import GenICam

        camera = GenICam(folder / producer, serial or None, config.features)
        return Driver(lambda: _dated(camera.frames()), delay(_DEVICE_DELAY_MS))
    if config.features:
        raise BlemishError("Only USB and GenICam cameras take `features`.")
    if source.lower().startswith(("rtsp://", "rtsps://")):
        import_module("av")  # so that a missing extra is named at the start
        return Driver(partial(_rtsp, source), delay(_RTSP_DELAY_MS), is_compressed=True)
    if is_video(folder / source):
        return Driver(partial(_played, Video(folder / source), config.loop), delay(0), is_live=False)
    shown = f"{urlsplit(source).scheme}://..." if "://" in source else source  # an address may hold a password
    raise BlemishError(
        f"{shown} is not a camera. Give a USB camera's number, an rtsp:// address, a GenTL producer's .cti file, or a "
        f"video file that exists: {' '.join(VIDEO_SUFFIXES)}."
    )


def _played(video: Video, loop: bool) -> Frames:
    """Yield each frame of a file when it is due."""
    due = time.monotonic()
    for _, pixels in chain.from_iterable(video.frames() for _ in (repeat(None) if loop else [None])):
        time.sleep(max(0.0, due - time.monotonic()))
        yield None if isinstance(pixels, Exception) else pixels, due
        due += 1 / video.rate


def _rtsp(url: str) -> Frames:
    """Date each frame by the stream's own clock, so that one which waited in a buffer is known to be old."""
    import av

    try:
        with av.open(url, options=_RTSP_OPTIONS, timeout=_RTSP_TIMEOUTS) as container:
            stream = container.streams.video[0]
            stream.thread_type = "SLICE"  # frame threads would each hold a frame back
            # The two clocks differ by what the quickest frame so far shows.
            offset, before = float("inf"), time.monotonic()
            for frame in container.decode(stream):
                now = time.monotonic()
                if frame.time is None:
                    continue
                offset, before = min(offset + _CLOCK_DRIFT * (now - before), now - frame.time), now
                yield None if frame.is_corrupt else cast(Pixels, frame.to_ndarray(format="rgb24")), frame.time + offset
    except av.FFmpegError as error:
        cause = "it does not answer" if isinstance(error, av.ExitError) else error.strerror
        raise BlemishError(str(cause)) from None  # FFmpeg's own message holds the address, with its password


def _usb(device: int | str, settings: dict[int, bool | int | float | str]) -> Iterator[tuple[Pixels | None, float]]:
    """Yield each frame with the seconds for which it was awaited."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)  # it would warn at every try
    capture = cv2.VideoCapture(device)
    try:
        if not capture.isOpened():
            raise BlemishError("it is not plugged in, or is in use")
        for key, value in settings.items():
            if not capture.set(key, cv2.VideoWriter.fourcc(*value) if isinstance(value, str) else value):
                raise BlemishError(f"it refuses the feature value {value}")
        while True:
            asked = time.monotonic()
            if not capture.grab():
                return
            waited = time.monotonic() - asked
            is_decoded, pixels = capture.retrieve()
            yield cast(Pixels, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)) if is_decoded else None, waited
    finally:
        capture.release()


def _dated(awaited: Iterator[tuple[Pixels | None, float]]) -> Frames:
    """Date the frames of a device whose clock is unknown, from the seconds for which each was awaited.

    A frame that had to be waited for was not in a buffer when the wait began. Any other is no newer than the last.
    """
    taken = time.monotonic()
    for pixels, waited in awaited:
        if waited >= _LEAST_WAIT:
            taken = time.monotonic() - waited
        yield pixels, taken
