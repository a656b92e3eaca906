"""Answer a trigger with one verdict, from a frame that each camera takes after it."""

import queue
import sqlite3
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from blemish.core.errors import BlemishError
from blemish.core.results import VERDICTS
from blemish.serve.inspector import Inspector, Row, Shot
from blemish.serve.log import now
from blemish.serve.products import Setup
from blemish.serve.sources.camera import Camera, Frame
from blemish.serve.stations import TOO_LATE, Station, shoot
from blemish.serve.workers import Worker

FRAME_SECONDS = 0.5
"""A frame that is taken longer than this after its trigger may show the next part."""

_MAX_WAITING = 16


class Answer(NamedTuple):
    """The verdict on a part."""

    row: Row
    """The row of the worst shot, with every camera's row under `shots`."""
    class_number: int
    """The place of its label among its model's classes, from 1, or 0 if it has none."""


@dataclass
class _Trigger:
    number: int
    moment: float
    part: str
    views: list[tuple[Camera, Setup, Future[Frame] | str]]
    """Each camera, with what judges it, and its frame or else its fault."""
    answer: Future[Answer] = field(default_factory=Future)


class Triggers:
    """Inspects parts in the order of their triggers. After `timeout` seconds, a part can no longer pass."""

    def __init__(self, stations: Sequence[Station], inspector: Inspector, timeout: float) -> None:
        self.stations, self._inspector, self.timeout = stations, inspector, timeout
        self._waiting: queue.Queue[_Trigger] = queue.Queue(_MAX_WAITING)
        self._pool = ThreadPoolExecutor(max(1, len(stations)))
        self._fired = 0
        self.worker = Worker("Answering triggers", self._answer_next, timeout + 0.5)

    def faults(self) -> list[str]:
        """Return the reasons why a trigger could not end in a pass now."""
        own = [fault for s in self.stations for fault in (s.camera.fault, s.camera.worker.fault, s.worker.fault)]
        return list(filter(None, (*own, self.worker.fault, self._inspector.products.fault, self._log_fault())))

    def fire(self, number: int) -> Future[Answer]:
        """Ask each camera for its next frame, without waiting. A future that fails means that the part did not pass."""
        moment, products, self._fired = time.monotonic(), self._inspector.products, self._fired + 1
        cameras = [station.camera for station in self.stations]
        views = [(c, products.setup(c.name), c.fault or c.frame_after(moment)) for c in cameras]
        trigger = _Trigger(number, moment, f"{now()}/{self._fired}", views)
        trigger.answer.set_running_or_notify_cancel()  # so that a client which leaves cannot cancel it
        try:
            self._waiting.put_nowait(trigger)
        except queue.Full:
            trigger.answer.set_exception(BlemishError("Triggers come faster than they are answered."))
        return trigger.answer

    def close(self) -> None:
        self.worker.close()
        self._pool.shutdown()

    def _log_fault(self) -> str | None:
        return self._inspector.errors.get("log") if self.stations else None

    def _answer_next(self) -> None:
        try:
            trigger = self._waiting.get(timeout=0.1)
        except queue.Empty:
            if self._log_fault():  # a PLC that waits for `ready` would never cause the write that clears this
                with suppress(sqlite3.Error):
                    self._inspector.log.check_writable()
                    self._inspector.errors.pop("log", None)
            return
        try:
            trigger.answer.set_result(self._answer(trigger))
        except BaseException as error:
            trigger.answer.set_exception(error if isinstance(error, Exception) else RuntimeError(error))
            raise

    def _answer(self, trigger: _Trigger) -> Answer:
        inspector, deadline = self._inspector, trigger.moment + self.timeout
        spread = map if len(trigger.views) == 1 else self._pool.map
        shots: list[Shot] = list(spread(lambda v: shoot(v[1], self._frame(v[0], v[2], trigger.moment)), trigger.views))
        # The worst goes last, where the page shows it.
        shots.sort(key=lambda shot: (VERDICTS.index(shot.result.verdict), shot.result.risk or 0))
        is_late = time.monotonic() > deadline
        for shot in shots:
            shot.result.part, shot.late = trigger.part, is_late
            if is_late:
                shot.hold(TOO_LATE)
        rows = inspector.record(shots, trigger.number)
        seen = {shot.setup.camera for shot in shots if shot.content}
        for station in self.stations:
            if station.is_triggered and station.camera.name in seen:
                station.logged += 1
        # Logging holds back a shot of another product, so the last need no longer be the worst.
        worst = max(range(len(shots)), key=lambda place: (VERDICTS.index(rows[place]["verdict"]), place))
        row = rows[worst] | {"shots": rows}
        if not is_late and time.monotonic() > deadline:
            inspector.log.mark_late([own["id"] for own in rows])
            is_late = True
            if row["verdict"] == "pass":
                row |= {"verdict": "review", "part_verdict": "review", "reason": TOO_LATE}
        if not is_late:
            inspector.send(row, trigger.moment)
        inspector.seconds.observe(time.monotonic() - trigger.moment)
        classes = shots[worst].setup.model.card.classes
        return Answer(row, classes.index(row["label"]) + 1 if row["label"] in classes else 0)

    def _frame(self, camera: Camera, coming: Future[Frame] | str, moment: float) -> Frame | Exception:
        """Wait for a camera's frame, or return the reason why there is none."""
        if isinstance(coming, str):
            return BlemishError(coming)
        patience = min(self.timeout, camera.delay + 2 * FRAME_SECONDS)
        with suppress(TimeoutError):
            if error := coming.exception(moment + patience - time.monotonic()):
                return BlemishError(str(error))
            if coming.result().taken - moment <= FRAME_SECONDS:
                return coming.result()
        return BlemishError(camera.fault or f"{camera.title} took no new frame in time.")
