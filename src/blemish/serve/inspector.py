"""The step that every source shares: inspect an image, store it, log the verdict and send it on."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from blemish.core.arrays import Pixels
from blemish.core.files import spelled
from blemish.core.results import VERDICTS, Result, worst
from blemish.data.dataset import content_digest
from blemish.serve.drift import Drift
from blemish.serve.log import Entry, Log, WatchedFile
from blemish.serve.pictures import PictureStore
from blemish.serve.products import Products, Setup
from blemish.serve.shadow import ShadowRunner
from blemish.serve.workers import Worker

Row = dict[str, Any]
"""A result's fields, with those that the log adds."""

_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)


class Output(Protocol):
    """A place that verdicts are sent to."""

    undelivered: int

    def send(self, row: Row, arrived: float) -> None:
        """Queue a verdict without waiting. `arrived` is when its image came, by `time.monotonic`."""

    def warnings(self) -> list[str]:
        """Return a message while verdicts do not get there."""


@dataclass
class Shot:
    """An image that has been inspected, and is about to be logged."""

    setup: Setup
    result: Result
    content: bytes
    """The file to keep."""
    pixels: Pixels | None = None
    """What the model saw, if that was not the file."""
    watched: WatchedFile | None = None
    late: bool = False

    def hold(self, reason: str) -> None:
        """Turn a pass into a review."""
        if self.result.verdict == "pass":
            self.result = msgspec.structs.replace(self.result, verdict="review", reason=reason)


class Inspector:
    """Inspects images with the product's model, records the verdicts, and keeps the server's health and metrics.

    `picture_limit` is the disk space for stored pictures, in bytes.
    """

    def __init__(self, products: Products, log: Log, picture_limit: int) -> None:
        self.products, self.log = products, log
        self.pictures, self.drift, self.shadow = (
            PictureStore(log, picture_limit),
            Drift(log, products),
            ShadowRunner(log),
        )
        self.outputs: list[Output] = []
        self.errors: dict[str, str] = {}
        """A message for each component that is failing now, by the component's name."""
        self.monitors: list[Callable[[], Iterable[str]]] = [self.drift.warnings]
        """Functions that return further warnings for `warnings` to include."""
        self.alarms: list[Callable[[], Iterable[str]]] = []
        """Functions that return further faults for `faults` to include."""
        self.workers: list[Worker] = []
        self.registry = registry = CollectorRegistry()
        registry.register(self.drift)
        verdicts = Counter("blemish_inspections", "Images judged", ["verdict"], registry=registry)
        self._verdicts = {verdict: verdicts.labels(verdict) for verdict in VERDICTS}
        self.seconds = Histogram(
            "blemish_inspection_seconds", "To a logged verdict", buckets=_BUCKETS, registry=registry
        )
        self.refusals = Counter("blemish_refusals", "Requests refused", ["status"], registry=registry)
        for name, meaning, read in (
            ("picture_bytes", "Disk taken by pictures", lambda: self.pictures.used),
            ("pictures_evicted", "Pictures that made room", lambda: self.pictures.evicted),
            ("pictures_not_kept", "Pictures that found no room", lambda: self.pictures.refused),
            (
                "verdicts_undelivered",
                "Verdicts that missed an output",
                lambda: sum(o.undelivered for o in self.outputs),
            ),
            ("shadow_same", "Images that the shadow judged alike", lambda: self.shadow.counts["same"]),
            ("shadow_changed", "Images that the shadow judged otherwise", lambda: self.shadow.counts["changed"]),
            ("shadow_skipped", "Images that the shadow had no time for", lambda: self.shadow.counts["skipped"]),
        ):
            self.add_gauge(name, meaning, read)

    def add_gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """Publish the value that `read` returns as the Prometheus gauge `blemish_<name>`."""
        Gauge(f"blemish_{name}", meaning, registry=self.registry).set_function(read)

    def inspect(self, files: Sequence[tuple[bytes, str | None]], setup: Setup | None = None) -> list[Row]:
        """Inspect, log and send on image files, each given as its bytes and its name. They share one commit."""
        started, setup = time.monotonic(), setup or self.products.setup()
        results = setup.model.inspect_run([(name and spelled(name), content) for content, name in files], None)
        rows = self.record([Shot(setup, result, file[0]) for result, file in zip(results, files, strict=True)])
        for row in rows:
            self.send(row, time.monotonic())
            self.seconds.observe(time.monotonic() - started)
        return rows

    def record(self, shots: Sequence[Shot], trigger: int | None = None) -> list[Row]:
        """Store the pictures and log the verdicts, in one commit. The shots of a `trigger` show one part.

        The verdicts are on disk when this returns. Raises `sqlite3.Error` if the log cannot be written.
        """
        for shot in shots:
            if self.products.fault or shot.setup.product != self.products.current.name:
                shot.hold("wrong product: the line has changed over, or the PLC asks for another")
        entries = [self._entry(shot, trigger) for shot in shots]
        try:
            self.log.record(entries)
        except sqlite3.Error as error:
            self.errors["log"] = f"The inspection log cannot be written ({error}), so no verdict is given."
            for entry in entries:
                if entry.picture:
                    self.pictures.discard(entry.picture, entry.picture_bytes)
            raise
        self.errors.pop("log", None)
        for shot, entry in zip(shots, entries, strict=True):
            result = shot.result
            self._verdicts[result.verdict].inc()
            self.drift.add(shot.setup, result)
            if shot.setup.shadow and entry.id and not result.error:
                image = shot.content if shot.pixels is None else shot.pixels
                self.shadow.submit(entry.id, result.verdict, shot.setup.shadow, image, result.image)
            if trigger is not None:
                entry.part_verdict = worst(*(own.result.verdict for own in shots))
        logged = ("id", "time", "model", "part_verdict", "product", "camera", "trigger")
        return [msgspec.structs.asdict(e.result) | {name: getattr(e, name) for name in logged} for e in entries]

    def _entry(self, shot: Shot, trigger: int | None) -> Entry:
        result, content, setup = shot.result, shot.content, shot.setup
        place = None if result.error else self.pictures.keep(content, result.image)
        return Entry(
            *(result, setup.model.checksum, content_digest(content), place, len(content) if place else 0),
            "kept" if place else "unreadable" if result.error else "no room",
            *(shot.watched, shot.late, setup.product, setup.camera, trigger),
        )

    def send(self, row: Row, arrived: float) -> None:
        """Queue a verdict for each output. `arrived` is when its image came, by `time.monotonic`."""
        for output in self.outputs:
            output.send(row, arrived)

    def faults(self) -> list[str]:
        """Return a message for each camera or background worker that has failed or is stuck."""
        stopped = [fault for worker in self.workers if (fault := worker.fault)]
        return stopped + [fault for alarm in self.alarms for fault in alarm()]

    def warnings(self) -> Iterator[str]:
        """Yield a message for each problem that needs a person, starting with the `faults`."""
        yield from self.faults()
        for monitor in self.monitors:
            yield from monitor()
        yield from list(self.errors.values())
        if self.pictures.is_full:
            yield "New pictures are not kept: the disk limit is reached. Review and export the others, or raise it."
        for output in self.outputs:
            yield from output.warnings()
        if fault := self.shadow.worker.fault:
            yield fault

    def health(self) -> dict[str, Any]:
        """Return the `status`, which is `ok`, `degraded` or `unhealthy`, the `warnings`, and what is in force."""
        faults, setup = self.faults(), self.products.setup()
        warnings = list(dict.fromkeys((*faults, *self.warnings())))
        return {
            "status": "unhealthy" if faults else "degraded" if warnings else "ok",
            "warnings": warnings,
            "product": setup.product,
            "model": setup.model.name,
            "checksum": setup.model.checksum,
            "task": setup.model.card.task,
            "classes": setup.model.card.classes,
        }
