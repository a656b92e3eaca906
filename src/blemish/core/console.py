"""Notes and progress bars. Both go to standard error, which leaves standard output to results."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_SECONDS_BETWEEN_LOG_LINES = 15.0

Advance = Callable[[float, str], None]
"""Takes the fraction done and a short status."""


def note(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Spell out control characters, so that a file or class name cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


@contextmanager
def progress(title: str) -> Iterator[Advance]:
    """A bar with the time left on a terminal; an occasional plain line in a log."""
    if not sys.stderr.isatty():
        yield _log_lines(title)
        return
    with ExitStack() as stack:
        bar: Advance | None = None

        def advance(done: float, status: str) -> None:
            nonlocal bar
            bar = bar or stack.enter_context(_bar(title))  # only now, so that a job with no progress shows no bar
            bar(done, status)

        yield advance


@contextmanager
def _bar(title: str) -> Iterator[Advance]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=16),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left  {task.fields[status]}", markup=False),
    )
    with bars.Progress(*columns, console=Console(stderr=True), refresh_per_second=2, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=1.0, status="")
        yield lambda done, status: bar.update(task, completed=done, status=status)


def _log_lines(title: str) -> Advance:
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
            note(f"{title} {min(done, 1):4.0%}  {left // 60}:{left % 60:02} left  {status}")

    return advance
