"""Read a camera without pause, give out only frames that are new, and reconnect when it fails."""

import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from blemish.core.arrays import Pixels
from blemish.core.errors import BlemishError
from blemish.core.logs import get_logger
from blemish.serve.config import DEFAULT_CAMERA
from blemish.serve.sources.drivers import Driver, Frames
from blemish.serve.sources.liveness import Freshness, Motion
from blemish.serve.workers import Worker

logger = get_logger(__name__)

STALL_SECONDS = 1.5
"""A camera whose newest usable frame is older than this has failed."""
FROZEN_SECONDS = 0.5
"""A camera that repeats itself for this long is frozen. A new frame makes up for only two repeats."""

_SETTLING_SECONDS = 0.6
"""How long a new connection must give fresh frames before they are used. The first may come from a buffer."""
_THAWING_SECONDS = 1.5
"""The same after a freeze, since an encoder makes a frozen picture look fresh at each key frame."""
_RECONNECT_SECONDS = 4.0
"""A connection that gives no usable frame within `_PROMPT_SECONDS` for this long is made again."""
_PROMPT_SECONDS = 0.5
_RETRY_SECONDS = 0.5
_MAX_AWAITED = 64


class Frame(NamedTuple):
    """One picture from a camera."""

    pixels: Pixels
    taken: float
    """The earliest time at which it can have been taken, by `time.monotonic`."""
    number: int
    """Its place among all that the camera has sent since the server started, from 0."""


class Camera:
    """One camera, read on a thread of its own from `worker.start` until `close`."""

    def __init__(self, name: str, driver: Driver, must_move: bool = False) -> None:
        self._motion = Motion() if must_move else None
        self.name, self.delay, self._driver = name, driver.delay, driver
        self.title = "The camera" if name == DEFAULT_CAMERA else f"The camera {name}"
        self.on_frame: Callable[[Frame], None] = lambda _frame: None
        self.received = 0
        self.unusable = 0
        """Frames that were damaged, repeated or old, or came before the camera could be trusted."""
        self._frames: Frames | None = None
        self._awaited: deque[tuple[float, Future[Frame]]] = deque(maxlen=_MAX_AWAITED)
        self._freshness = Freshness(driver.is_compressed)
        self._problem: str | None = "is not connected yet"
        self._prompt = self._usable = self._previous = -math.inf
        self._probation, self._repeating, self._has_ended = 0.0, 0.0, False
        self.worker = Worker(f"Reading the camera {name}", self._read, longest=math.inf)

    @property
    def fault(self) -> str | None:
        """Why the camera cannot be relied on now, or None if it can."""
        is_stalled = time.monotonic() - self._usable > STALL_SECONDS
        problem = self._problem or ("has stalled: no new frame arrives" if is_stalled else None)
        return problem and f"{self.title} {problem}."

    def frame_after(self, moment: float) -> Future[Frame]:
        """Return a future for the first frame that is taken after `moment`. If none comes, it is never done."""
        future: Future[Frame] = Future()
        self._awaited.append((moment, future))
        return future

    def close(self) -> None:
        if self.worker.close(patience=2 * STALL_SECONDS) and self._frames:  # a driver may hang for ever
            self._frames.close()

    def _read(self) -> None:
        if self._has_ended:
            time.sleep(0.1)
            return
        try:
            if self._frames is None:
                self._frames, self._prompt = self._driver.connect(), math.inf
                self._probation = max(self._probation, _SETTLING_SECONDS * self._driver.is_live)
            pixels, stamp = next(self._frames)
            self._prompt = min(self._prompt, time.monotonic())
            self._take(pixels, stamp)
            if self._driver.is_live and time.monotonic() - self._prompt > _RECONNECT_SECONDS:
                raise BlemishError("its frames are frozen, damaged or old")
        except Exception as error:  # each driver's library has errors of its own
            self._has_ended = not self._driver.is_live
            cause = "it stopped sending" if isinstance(error, StopIteration) else str(error) or type(error).__name__
            self._report("is at the end of its video" if self._has_ended else f"is lost, and is tried again: {cause}")
            frames, self._frames = self._frames, None
            if frames:
                frames.close()
            time.sleep(_RETRY_SECONDS * self._driver.is_live)

    def _take(self, pixels: Pixels | None, stamp: float) -> None:
        number, self.received = self.received, self.received + 1
        if pixels is None or not self._is_trusted(pixels, stamp):
            self.unusable += 1
            return
        self._usable = stamp
        if time.monotonic() - stamp < _PROMPT_SECONDS:
            self._prompt = stamp
        self._report(None)
        frame = Frame(pixels, stamp - self.delay, number)
        if self._motion:
            self._motion.see(pixels)
        for _ in range(len(self._awaited)):
            moment, future = self._awaited.popleft()
            if frame.taken < moment:
                self._awaited.append((moment, future))
            elif self._motion and not self._motion.claim():
                future.set_exception(BlemishError(f"{self.title} has seen nothing move since the last trigger."))
            else:
                future.set_result(frame)
        self.on_frame(frame)

    def _is_trusted(self, pixels: Pixels, stamp: float) -> bool:
        """Return whether a frame shows what is there now."""
        step, self._previous = min(max(stamp - self._previous, 0), FROZEN_SECONDS / 2), stamp
        if not self._freshness.is_new(pixels):
            self._repeating = min(self._repeating + step, FROZEN_SECONDS)
            if self._repeating == FROZEN_SECONDS:
                self._probation = _THAWING_SECONDS
                hint = ", or a still scene has too low a bit rate" * self._driver.is_compressed
                self._report(f"is frozen: it repeats the same picture{hint}")
            return False
        self._repeating, self._probation = max(0.0, self._repeating - 2 * step), max(0.0, self._probation - step)
        return not self._probation and time.monotonic() - stamp <= STALL_SECONDS

    def _report(self, problem: str | None) -> None:
        if problem != self._problem:
            self._problem = problem
            logger.warning(f"{self.title} {problem or 'is ready'}.")
