"""How far through its epochs or its minutes a run is."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol


class Budget(Protocol):
    """A limit on how long training lasts."""

    def done(self, step: int, seconds_per_image: float) -> float:
        """Return the share that is spent, from 0 to 1 or more. `seconds_per_image` is the training pace so far."""
        ...


@dataclass
class Steps:
    """A budget of a fixed number of steps."""

    total: int

    def done(self, step: int, seconds_per_image: float) -> float:
        return step / self.total


@dataclass
class Deadline:
    """A time budget that leaves room for the work after training, which `reserve` estimates from the training pace."""

    end: float
    """When all the work must be done, on the monotonic clock."""
    reserve: Callable[[float], float]
    already_done: float = 0.0
    _start: float | None = field(default=None, init=False)

    def done(self, step: int, seconds_per_image: float) -> float:
        now = time.monotonic()
        if self._start is None:
            self._start = now
            return self.already_done
        span = self.end - self._start
        # A budget too short for the work after training still trains for a third of it, and runs over.
        available = max(span - self.reserve(seconds_per_image), span / 3, 1.0)
        return self.already_done + (1 - self.already_done) * (now - self._start) / available
