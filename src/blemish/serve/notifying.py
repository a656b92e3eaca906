"""Sending each verdict to an address that the user chose, in order, without holding up inspection."""

import http.client
import queue
import threading
import time
from urllib.parse import urlsplit, urlunsplit

from blemish.core.console import note
from blemish.core.errors import BlemishError

_MOST_WAITING = 1000
_STALE_SECONDS = 5.0
"""Later than this, a verdict could swing the gate on another part."""
_TIMEOUT, _PAUSE = 2.0, 0.2


class Notifier:
    """No proxy is used and no redirect is followed: a verdict goes to the given address or nowhere."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            kinds = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
            if parts.scheme not in kinds or not parts.hostname or parts.username:
                raise ValueError("it must begin with http:// or https://, and hold no password")
            self._connection = kinds[parts.scheme](parts.hostname, parts.port, timeout=_TIMEOUT)
        except (ValueError, http.client.InvalidURL) as error:
            raise BlemishError(f"The --notify address cannot be used: {error}.") from error
        self._target = urlunsplit(("", "", parts.path or "/", parts.query, ""))
        self._waiting: queue.Queue[tuple[float, bytes] | None] = queue.Queue(_MOST_WAITING)
        self.undelivered, self.is_failing = 0, False
        self._thread = threading.Thread(target=self._deliver_all, daemon=True)
        self._thread.start()

    def send(self, body: bytes) -> None:
        try:
            self._waiting.put_nowait((time.monotonic() + _STALE_SECONDS, body))
        except queue.Full:
            self._give_up("it cannot keep up")

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join()
        self._connection.close()

    def _deliver_all(self) -> None:
        for deadline, body in iter(self._waiting.get, None):
            trouble: str | None = "it cannot keep up"
            while time.monotonic() < deadline and (trouble := self._post(body)):
                time.sleep(_PAUSE)
            if trouble:
                self._give_up(trouble)
            else:
                self.is_failing = False

    def _post(self, body: bytes) -> str | None:
        # A connection that was kept open may have been closed by the other side, which costs no pause.
        for _ in range(2 if self._connection.sock else 1):
            try:
                self._connection.request("POST", self._target, body, {"Content-Type": "application/json"})
                reply = self._connection.getresponse()
                reply.read(2**16)
                return None if reply.status < 300 else f"it answers {reply.status}"
            except (OSError, ValueError, http.client.HTTPException) as error:
                self._connection.close()
                trouble = str(error) or type(error).__name__
        return trouble

    def _give_up(self, cause: str) -> None:
        if not self.is_failing:
            note(f"Verdicts are not reaching the --notify address: {cause}.")
        self.undelivered, self.is_failing = self.undelivered + 1, True
