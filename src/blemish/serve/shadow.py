"""Run a candidate model on the images that were judged, for the log alone."""

import queue
import time
from collections import Counter
from contextlib import suppress

from blemish.core.images import ImageSource
from blemish.inference.model import Model
from blemish.serve.log import Log, ShadowRow
from blemish.serve.workers import Worker

_MAX_WAITING = 64
_MAX_WAITING_BYTES = 2**27
_SECONDS_BETWEEN_COMMITS = 1.0  # each commit holds up the verdicts that count


class ShadowRunner:
    """Inspects images on a thread of its own. Those that it has no time for are skipped, and counted."""

    def __init__(self, log: Log) -> None:
        self._log, self._committed = log, time.monotonic()
        self._waiting: queue.Queue[tuple[int, str, Model, ImageSource, str | None]] = queue.Queue(_MAX_WAITING)
        self._rows: list[ShadowRow] = []
        self.counts = Counter[str]()
        """How many images since the start got the `same` verdict, a `changed` one, or were `skipped`."""
        self.worker = Worker("The shadow model", self._inspect_next)

    def submit(self, inspection: int, verdict: str, model: Model, image: ImageSource, name: str | None) -> None:
        """Queue the image of a logged inspection. This never waits."""
        size = len(image) if isinstance(image, bytes) else getattr(image, "nbytes", 0)
        with suppress(queue.Full):
            if size * self._waiting.qsize() <= _MAX_WAITING_BYTES:
                return self._waiting.put_nowait((inspection, verdict, model, image, name))
        self.counts["skipped"] += 1
        return None

    def close(self) -> None:
        self.worker.close()
        self._commit()

    def _inspect_next(self) -> None:
        with suppress(queue.Empty):
            inspection, verdict, model, image, name = self._waiting.get(timeout=0.1)
            result = model.inspect(image, name)
            self._rows.append(ShadowRow(inspection, model.checksum, result))
            self.counts["same" if result.verdict == verdict else "changed"] += 1
        if time.monotonic() - self._committed >= _SECONDS_BETWEEN_COMMITS:
            self._commit()

    def _commit(self) -> None:
        rows, self._rows, self._committed = self._rows, [], time.monotonic()
        if rows:
            self._log.record_shadows(rows)
