"""The step that every source shares: inspect an image, store it, log the verdict and send it on."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from blemish.core.files import spelled
from blemish.core.results import VERDICTS, Result
from blemish.data.dataset import content_digest
from blemish.inference.model import Model
from blemish.serve.log import Entry, Log, WatchedFile
from blemish.serve.outputs.webhook import Webhook
from blemish.serve.pictures import PictureStore
from blemish.serve.workers import Worker

_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)


class Inspector:
    """Inspects images with one model, records the verdicts, and keeps the server's health and metrics.

    `picture_limit` is the disk space for stored pictures, in bytes.
    """

    def __init__(self, model: Model, log: Log, picture_limit: int, webhook: Webhook | None = None) -> None:
        self.model, self.log, self.webhook = model, log, webhook
        self.pictures = PictureStore(log, picture_limit)
        self.errors: dict[str, str] = {}
        """A message for each component that is failing now, by the component's name."""
        self.monitors: list[Callable[[], Iterable[str]]] = []
        """Functions that return further warnings for `warnings` to include."""
        self.workers: list[Worker] = [webhook.worker] if webhook else []
        log.register(model)
        self.registry = registry = CollectorRegistry()
        verdicts = Counter("blemish_inspections", "Images judged", ["verdict"], registry=registry)
        self._verdicts = {verdict: verdicts.labels(verdict) for verdict in VERDICTS}
        self._seconds = Histogram(
            "blemish_inspection_seconds", "To a logged verdict", buckets=_BUCKETS, registry=registry
        )
        self.refusals = Counter("blemish_refusals", "Requests refused", ["status"], registry=registry)
        for name, meaning, read in (
            ("picture_bytes", "Disk taken by pictures", lambda: self.pictures.used),
            ("pictures_evicted", "Pictures that made room", lambda: self.pictures.evicted),
            ("pictures_not_kept", "Pictures that found no room", lambda: self.pictures.refused),
            (
                "verdicts_undelivered",
                "Verdicts that missed the notified address",
                lambda: webhook.undelivered if webhook else 0,
            ),
        ):
            self.add_gauge(name, meaning, read)

    def add_gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """Publish the value that `read` returns as the Prometheus gauge `blemish_<name>`."""
        Gauge(f"blemish_{name}", meaning, registry=self.registry).set_function(read)

    def inspect(self, content: bytes, name: str | None) -> tuple[Result, bytes]:
        """Inspect and record an image file's bytes, and return the result and the JSON reply for it."""
        started = time.perf_counter()
        result = self.model.inspect(content, name and spelled(name))
        reply = self.record(result, content)
        self._seconds.observe(time.perf_counter() - started)
        return result, reply

    def record(
        self,
        result: Result,
        content: bytes,
        watched: WatchedFile | None = None,
        arrived: float | None = None,
        late: bool = False,
    ) -> bytes:
        """Store the picture, log the verdict and, unless it is `late`, send it on. Return the JSON reply.

        `arrived` is when the image came, by `time.monotonic`; by default, now. The verdict is on disk when this
        returns. Raises `sqlite3.Error` if the log cannot be written.
        """
        place = None if result.error else self.pictures.keep(content, result.image)
        entry = Entry(
            result,
            content_digest(content),
            place,
            len(content) if place else 0,
            "kept" if place else "unreadable" if result.error else "no room",
            watched,
            late,
        )
        try:
            self.log.record(entry, self.model.checksum)
        except sqlite3.Error as error:
            self.errors["log"] = f"The inspection log cannot be written ({error}), so no verdict is given."
            if place:
                self.pictures.discard(place, len(content))
            raise
        self.errors.pop("log", None)
        self._verdicts[result.verdict].inc()
        logged = {"id": entry.id, "time": entry.time, "model": self.model.checksum, "part_verdict": entry.part_verdict}
        reply = msgspec.json.encode(msgspec.structs.asdict(result) | logged)
        if self.webhook and not late:
            self.webhook.send(reply, time.monotonic() if arrived is None else arrived)
        return reply

    def faults(self) -> list[str]:
        """Return a message for each background worker that has failed or is stuck."""
        return [fault for worker in self.workers if (fault := worker.fault)]

    def warnings(self) -> Iterator[str]:
        """Yield a message for each problem that needs a person, starting with the `faults`."""
        yield from self.faults()
        for monitor in self.monitors:
            yield from monitor()
        yield from list(self.errors.values())
        if self.pictures.is_full:
            yield "New pictures are not kept: the disk limit is reached. Review and export the others, or raise it."
        if self.webhook and self.webhook.is_failing:
            yield f"Verdicts are not reaching the notified address; {self.webhook.undelivered} were not delivered."
