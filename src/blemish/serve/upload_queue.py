"""Inspect uploads on all cores. Those that wait together are run together, and share one commit."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from blemish.core.threads import usable_cores
from blemish.serve.inspector import Inspector, Row
from blemish.serve.products import Setup

_MAX_RUN = 16


class _Upload(NamedTuple):
    file: tuple[bytes, str | None]
    setup: Setup
    row: Future[Row]


class UploadQueue:
    """A lone upload never waits for company."""

    def __init__(self, inspector: Inspector) -> None:
        self._inspector, self._cores = inspector, usable_cores()
        self._waiting, self._lock = deque[_Upload](), threading.Lock()
        self._pool = ThreadPoolExecutor(self._cores + 1)  # one may be waiting for the disk

    async def inspect(self, files: Sequence[tuple[bytes, str | None]], setup: Setup) -> list[Row]:
        """Return the logged row of each file, which is given as its bytes and its name."""
        uploads = [_Upload(file, setup, Future()) for file in files]
        for upload in uploads:
            upload.row.set_running_or_notify_cancel()  # so that a client which leaves cannot cancel it
        self._waiting.extend(uploads)
        for _ in uploads:
            self._pool.submit(self._inspect_run)
        return await asyncio.gather(*(asyncio.wrap_future(upload.row) for upload in uploads))

    def close(self) -> None:
        self._pool.shutdown()

    def _inspect_run(self) -> None:
        """Inspect one core's share of what waits, if another call has not taken it."""
        run: list[_Upload] = []
        with self._lock:
            for _ in range(min(_MAX_RUN, math.ceil(len(self._waiting) / self._cores))):
                if not run or self._waiting[0].setup == run[0].setup:
                    run.append(self._waiting.popleft())
        try:
            rows = self._inspector.inspect([upload.file for upload in run], run[0].setup) if run else []
        except Exception as error:
            for upload in run:
                upload.row.set_exception(error)
        else:
            for upload, row in zip(run, rows, strict=True):
                upload.row.set_result(row)
