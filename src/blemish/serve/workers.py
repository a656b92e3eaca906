"""Background threads that survive their errors and report them."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from blemish.core.logs import get_logger

logger = get_logger(__name__)

_PAUSE_AFTER_ERROR = 0.5


class Worker:
    """A thread that calls `step` in a loop. `step` does its own waiting, but must return every so often."""

    def __init__(self, job: str, step: Callable[[], object], longest: float = 60) -> None:
        """Prepare the thread. A step that takes more than `longest` seconds counts as stuck.

        `job` names the work in messages, as the subject of "... has stopped".
        """
        self._job, self._step, self._stopping = job, step, threading.Event()
        self._thread = threading.Thread(target=self._run, name=job, daemon=True)
        self._longest = longest
        self._began: float | None = None
        self._fault: str | None = None

    @property
    def fault(self) -> str | None:
        """A message about a stuck step or the last step's exception, or None while all is well."""
        if self._began is not None and time.monotonic() - self._began > self._longest:
            return f"{self._job} has been stuck for more than {self._longest:g} seconds."
        return self._fault

    def start(self) -> None:
        self._thread.start()

    def close(self, patience: float | None = None) -> bool:
        """Stop the loop, wait for the current step to end, for `patience` seconds at most, and say whether it did."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(patience)
        return not self._thread.is_alive()

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._began = time.monotonic()
            try:
                self._step()
                self._fault = None
            except BaseException as error:  # also SystemExit, which would end a thread without a word
                fault = f"{self._job} has stopped, and is being tried again: {type(error).__name__}: {error}"
                is_new, self._fault = fault != self._fault, fault
                if is_new:
                    with suppress(OSError):  # the console may be a file on the disk that is full
                        logger.warning(fault)
                self._stopping.wait(_PAUSE_AFTER_ERROR)
