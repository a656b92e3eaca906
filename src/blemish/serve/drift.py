"""Notice when a camera's images, or the share of them that goes to review, move away from how they began."""

import math
import sqlite3
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from statistics import fmean, median
from typing import NamedTuple

import msgspec
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from blemish.core.results import Result
from blemish.serve.log import Log
from blemish.serve.products import Products, Setup

WINDOW = 200
"""How many images make the baseline, and how many count as recent."""

_NOVELTY_RISE = 0.15
_REVIEW_RISE = 0.05
_STANDARD_ERRORS = 4  # the test is repeated with every image, so the usual 2 would cry wolf

_Key = tuple[str, str, str]
"""The product, the camera or "", and the model's checksum."""


class Level(msgspec.Struct):
    """The median novelty of some images, and the share of them that went to review."""

    novelty: float
    review_rate: float


class Trend(msgspec.Struct):
    """One camera's recent images beside its first ones, for the product and the model in force."""

    camera: str | None
    images: int
    recent: Level
    baseline: Level | None
    drifting: list[str]
    """Which of `novelty` and `review_rate` have risen."""


class _Window(NamedTuple):
    recent: deque[tuple[float, bool]]
    baseline: Level | None


class Drift(Collector):
    """Keeps the recent images' figures. Baselines are kept in the log, so that a restart hides no drift."""

    def __init__(self, log: Log, products: Products) -> None:
        self._log, self._products, self._lock = log, products, threading.Lock()
        with log.transaction() as db:
            rows = db.execute("SELECT product, camera, model, novelty, review_rate FROM baselines").fetchall()
        self._windows: dict[_Key, _Window] = {row[:3]: _Window(deque(maxlen=WINDOW), Level(*row[3:])) for row in rows}

    def add(self, setup: Setup, result: Result) -> None:
        """Count a result. One for an unreadable image says nothing of drift."""
        if result.novelty is None:
            return
        with self._lock:
            key = _key(setup)
            recent, baseline = self._windows.get(key) or self._windows.setdefault(
                key, _Window(deque(maxlen=WINDOW), None)
            )
            recent.append((result.novelty, result.verdict == "review"))
            if baseline is None and len(recent) == WINDOW:
                level = _level(recent)
                self._windows[key] = _Window(recent, level)
                with suppress(sqlite3.Error), self._log.transaction() as db:
                    db.execute("REPLACE INTO baselines VALUES (?, ?, ?, ?, ?)", (*key, *msgspec.structs.astuple(level)))

    def reset(self) -> None:
        """Let the next images be the baseline of the product in force."""
        product = self._products.current.name
        with self._lock, self._log.transaction() as db:
            db.execute("DELETE FROM baselines WHERE product = ?", (product,))
            self._windows = {key: window for key, window in self._windows.items() if key[0] != product}

    def trends(self) -> list[Trend]:
        """Return a trend for each camera that has sent images, and one for uploads and watched files."""
        trends = []
        for camera in (*self._products.cameras, None):
            window = self._windows.get(_key(self._products.setup(camera)))
            if window and (recent := window.recent.copy()):
                level = _level(recent)
                drifting = _risen(window.baseline, level) if window.baseline and len(recent) == WINDOW else []
                trends.append(Trend(camera, len(recent), level, window.baseline, drifting))
        return trends

    def warnings(self) -> Iterator[str]:
        for trend in self.trends():
            if (old := trend.baseline) and trend.drifting:
                yield (
                    f"Images{f' from {trend.camera}' if trend.camera else ''} are drifting: at first, novelty was "
                    f"{old.novelty:.2f} and {old.review_rate:.0%} went to review. Check the light, lens and product."
                )

    def collect(self) -> Iterator[GaugeMetricFamily]:
        trends = self.trends()
        for name, meaning in (("novelty", "The median novelty"), ("review_rate", "The share sent to review")):
            gauge = GaugeMetricFamily(f"blemish_{name}", meaning, labels=["camera", "window"])
            for trend in trends:
                for window, level in (("recent", trend.recent), ("baseline", trend.baseline)):
                    if level:
                        gauge.add_metric([trend.camera or "", window], getattr(level, name))
            yield gauge
        yield GaugeMetricFamily("blemish_drifting", "Cameras that drift", sum(bool(t.drifting) for t in trends))


def _key(setup: Setup) -> _Key:
    return setup.product, setup.camera or "", setup.model.checksum


def _level(images: deque[tuple[float, bool]]) -> Level:
    return Level(median(novelty for novelty, _ in images), fmean(is_review for _, is_review in images))


def _risen(old: Level, new: Level) -> list[str]:
    pooled = (old.review_rate + new.review_rate) / 2
    chance = _STANDARD_ERRORS * math.sqrt(2 * pooled * (1 - pooled) / WINDOW)
    return [
        *["novelty"] * (new.novelty - old.novelty > _NOVELTY_RISE),
        *["review_rate"] * (new.review_rate - old.review_rate > max(_REVIEW_RISE, chance)),
    ]
