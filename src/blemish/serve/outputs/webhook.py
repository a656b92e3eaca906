"""Send each verdict to the `--notify` address, in order, without holding up inspection."""

import http.client
import queue
import time
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import msgspec
import tenacity

from blemish.core.errors import BlemishError
from blemish.core.logs import get_logger
from blemish.serve.workers import Worker

logger = get_logger(__name__)

STALE_SECONDS = 5.0
"""How long after its image arrived a verdict may be sent. A later one could make the gate act on another part."""

_MAX_WAITING = 1000
_TIMEOUT = 2.0
_FAILURES = (OSError, ValueError, http.client.HTTPException)
# The other side may have closed a connection that was kept open, so the first retry comes at once.
_PAUSES = tenacity.wait_chain(tenacity.wait_none(), tenacity.wait_fixed(0.2))


class Webhook:
    """POSTs verdicts to a URL from a background thread, retrying each until it is stale.

    It uses no proxy and follows no redirect, so a verdict goes to the given address or nowhere.
    """

    def __init__(self, url: str) -> None:
        try:
            address = urlsplit(url)
            kinds = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
            if address.scheme not in kinds or not address.hostname or address.username:
                raise ValueError("it must begin with http:// or https://, and hold no password")
            self._connection = kinds[address.scheme](address.hostname, address.port, timeout=_TIMEOUT)
        except (ValueError, http.client.InvalidURL) as error:
            raise BlemishError(f"The --notify address cannot be used: {error}.") from error
        self._target = urlunsplit(("", "", address.path or "/", address.query, ""))
        self._waiting: queue.Queue[tuple[float, bytes]] = queue.Queue(_MAX_WAITING)
        self._current: tuple[float, bytes] | None = None
        self.undelivered, self.is_failing = 0, False
        self.worker = Worker("Sending verdicts to the --notify address", self._deliver_next)
        self.worker.start()

    def send(self, row: dict[str, Any], arrived: float) -> None:
        try:
            self._waiting.put_nowait((arrived + STALE_SECONDS, msgspec.json.encode(row)))
        except queue.Full:
            self._give_up("it cannot keep up")

    def warnings(self) -> list[str]:
        message = f"Verdicts are not reaching the notified address; {self.undelivered} were not delivered."
        return [message] * self.is_failing

    def close(self) -> None:
        """Wait until each queued verdict is delivered or stale, then stop the thread."""
        self._waiting.join()
        self.worker.close()
        self._connection.close()

    def _deliver_next(self) -> None:
        try:
            # An unexpected exception leaves the verdict in `_current`, for the worker's next try.
            deadline, body = self._current = self._current or self._waiting.get(timeout=0.1)
        except queue.Empty:
            return
        retrying = tenacity.Retrying(
            stop=tenacity.stop_before_delay(deadline - time.monotonic()),
            wait=_PAUSES,
            retry=tenacity.retry_if_exception_type(_FAILURES),
            reraise=True,
        )
        try:
            if time.monotonic() >= deadline:
                raise TimeoutError("it cannot keep up")
            retrying(self._post, body)
            self.is_failing = False
        except _FAILURES as error:
            self._give_up(str(error) or type(error).__name__)
        self._current = None
        self._waiting.task_done()

    def _post(self, body: bytes) -> None:
        try:
            self._connection.request("POST", self._target, body, {"Content-Type": "application/json"})
            reply = self._connection.getresponse()
            reply.read(2**16)
        except BaseException:
            self._connection.close()
            raise
        if not reply.isclosed():  # the rest of a long answer would spoil the next request
            self._connection.close()
        if reply.status >= 300:
            raise http.client.HTTPException(f"it answers {reply.status}")

    def _give_up(self, cause: str) -> None:
        was_failing, self.is_failing = self.is_failing, True
        self.undelivered += 1
        if not was_failing:
            logger.warning(f"Verdicts are not reaching the --notify address: {cause}.")
