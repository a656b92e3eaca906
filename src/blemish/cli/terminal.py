"""Messages and progress bars. Both go to standard error, which leaves standard output to results."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from blemish.core.logs import Advance, printable, show_progress_with


def note(message: str) -> None:
    """Print a message to standard error, apart from the results."""
    print(printable(message), file=sys.stderr, flush=True)


class _NoteHandler(logging.Handler):
    """A log handler that looks up standard error for each record, since a progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        note(self.format(record))


def show_library_messages() -> None:
    """Print what the library logs, and on a terminal show its progress as bars."""
    logger = logging.getLogger("blemish")
    logger.handlers, logger.propagate = [_NoteHandler()], False
    logger.setLevel(logging.INFO)
    if sys.stderr.isatty():
        show_progress_with(_bar_on_demand)


@contextmanager
def _bar_on_demand(title: str) -> Iterator[Advance]:
    with ExitStack() as stack:
        bar: Advance | None = None

        def advance(done: float, status: str) -> None:
            nonlocal bar
            bar = bar or stack.enter_context(_bar(title))  # only now, so that work with no progress shows no bar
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
