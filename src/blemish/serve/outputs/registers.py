"""What the PLC's registers mean, apart from the protocol that carries them."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress

from blemish.core.errors import BlemishError
from blemish.core.results import VERDICTS
from blemish.serve.products import Products
from blemish.serve.triggers import Answer, Triggers

HOLDING_COUNT, INPUT_COUNT = 2, 7

_NO_RESULT = (0, 0, 0, 0)
_PASS, _REVIEW = 1, 2
_RISK_SCALE = 10_000
_BEATS_PER_SECOND = 10


class Registers:
    """Holding 0 is the trigger and holding 1 the product that the PLC asks for.

    The inputs are the heartbeat, ready, the result (trigger number, verdict, class and risk) and the product in force.
    They are worked out when they are read, so no thread that has died can leave them looking healthy.
    """

    def __init__(self, triggers: Triggers, products: Products) -> None:
        self._triggers, self._products, self._lock = triggers, products, threading.RLock()
        self._trigger = self._heartbeat = 0
        self._result, self._result_product = _NO_RESULT, products.current
        self._pending: dict[int, tuple[Future[Answer], float]] = {}
        """The answer to come and its deadline, by trigger number."""

    def write(self, holding: Sequence[int]) -> None:
        """Act on the holding registers after a write. A PLC may write the same values in every cycle."""
        trigger, product = holding
        with suppress(BlemishError, OSError):  # if the product did not change, that is now a fault
            self._products.demand(product)
        with self._lock:
            is_new, self._trigger = trigger not in (0, self._trigger), trigger
            if is_new:
                self._result, self._result_product = _NO_RESULT, self._products.current
                answer = self._triggers.fire(trigger)
                self._pending[trigger] = answer, time.monotonic() + self._triggers.timeout
                answer.add_done_callback(lambda _: self._settle(trigger, answer))

    def read(self) -> list[int]:
        """Return the input registers."""
        with self._lock:
            for number, (answer, _) in list(self._pending.items()):
                self._settle(number, answer)
            is_healthy, product = not self._triggers.faults(), self._products.current
            if is_healthy:
                self._heartbeat = int(time.monotonic() * _BEATS_PER_SECOND) % 2**15
            if self._result[1] == _PASS and not (is_healthy and product is self._result_product):
                self._result = _NO_RESULT
            return [self._heartbeat, is_healthy and not self._pending, *self._result, product.number]

    def _settle(self, number: int, answer: Future[Answer]) -> None:
        """Publish a trigger's result, once: its answer, or a review if that has failed or is overdue."""
        with self._lock:
            awaited, deadline = self._pending.get(number, (None, 0.0))
            is_overdue = time.monotonic() > deadline
            if awaited is not answer or not (answer.done() or is_overdue):
                return
            del self._pending[number]
            self._result = (number, _REVIEW, 0, _RISK_SCALE)
            if not is_overdue and answer.exception() is None:
                row, class_number = answer.result()
                risk = round(_RISK_SCALE * (1 if row["risk"] is None else row["risk"]))
                self._result = (number, VERDICTS.index(row["verdict"]) + 1, class_number, risk)
