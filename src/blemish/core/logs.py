"""Logging and progress. The library only logs; the command decides what a terminal shows."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

_SECONDS_BETWEEN_LOG_LINES = 15.0

Advance = Callable[[float, str], None]
"""Takes the fraction of the work that is done, and a short status."""
ProgressDisplay = Callable[[str], AbstractContextManager[Advance]]
"""Takes a title, and shows progress under it for as long as the context lasts."""


def printable(text: str) -> str:
    """Spell out control characters, so that a file or class name cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def get_logger(name: str) -> logging.Logger:
    """Return the logger of that name, with control characters spelled out in all that it logs."""
    logger = logging.getLogger(name)
    logger.addFilter(_spell_out)
    return logger


def _spell_out(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


@contextmanager
def _logged_progress(title: str) -> Iterator[Advance]:
    started = last_line = time.monotonic()
    done_at_start: float | None = None

    def advance(done: float, status: str) -> None:
        nonlocal last_line, done_at_start
        now = time.monotonic()
        if done_at_start is None:
            done_at_start = done
        if now - last_line >= _SECONDS_BETWEEN_LOG_LINES and done > done_at_start:
            last_line = now
            left = round((now - started) * max(0.0, 1 - done) / (done - done_at_start))
            get_logger(__name__).info(f"{title} {min(done, 1):4.0%}  {left // 60}:{left % 60:02} left  {status}")

    yield advance


_displays: list[ProgressDisplay] = [_logged_progress]


def show_progress_with(display: ProgressDisplay) -> None:
    """Use this display for all later progress, in place of occasional lines in the log."""
    _displays[0] = display


def progress(title: str) -> AbstractContextManager[Advance]:
    """Report the progress of slow work. The context gives a function to call as the work advances."""
    return _displays[0](title)
