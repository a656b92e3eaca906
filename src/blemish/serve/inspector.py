"""An inspection station: judges an image, keeps it, logs the verdict and passes it on."""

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
    def __init__(self, model: Model, log: Log, picture_limit: int, webhook: Webhook | None = None) -> None:
        self.model, self.log, self.webhook = model, log, webhook
        self.pictures = PictureStore(log, picture_limit)
        self.errors: dict[str, str] = {}
        """By their source, for as long as they last."""
        self.monitors: list[Callable[[], Iterable[str]]] = []
        """Further sources of warnings."""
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
            ("pictures_evicted", "Passed or confirmed pictures that made room", lambda: self.pictures.evicted),
            ("pictures_not_kept", "Pictures that found no room", lambda: self.pictures.refused),
            (
                "verdicts_undelivered",
                "Verdicts that missed the notified address",
                lambda: webhook.undelivered if webhook else 0,
            ),
        ):
            self.add_gauge(name, meaning, read)

    def add_gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"blemish_{name}", meaning, registry=self.registry).set_function(read)

    def inspect(self, content: bytes, name: str | None) -> tuple[Result, bytes]:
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
        """Logs a verdict and, unless it is `late`, sends it on. Returns the reply as JSON, once it is on disk.

        `arrived` is when the image came, by `time.monotonic`; by default, now.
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
        """Describes each background job that is not running."""
        return [fault for worker in self.workers if (fault := worker.fault)]

    def warnings(self) -> Iterator[str]:
        """Everything that needs a person, the faults first."""
        yield from self.faults()
        for monitor in self.monitors:
            yield from monitor()
        yield from list(self.errors.values())
        if self.pictures.is_full:
            yield "New pictures are not kept: the disk limit is taken by ones that need review or were corrected."
        if self.webhook and self.webhook.is_failing:
            yield f"Verdicts are not reaching the notified address; {self.webhook.undelivered} were not delivered."
