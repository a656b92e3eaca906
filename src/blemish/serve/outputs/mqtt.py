"""Publish each verdict, and the server's status, to an MQTT broker without holding up inspection."""

import math
import queue
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from blemish.core.errors import BlemishError
from blemish.serve.outputs import webhook
from blemish.serve.workers import Worker

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_OFFLINE = b'{"status":"offline"}'
_KEEPALIVE_SECONDS = 4
_TIMEOUT = 2.0
_RETRY_SECONDS = 0.5
_STATUS_SECONDS = 0.2
_MAX_WAITING = 1000


class Mqtt:
    """Publishes to `TOPIC/verdict` and, retained, to `TOPIC/status`. The URL is `mqtt://USER:PASSWORD@HOST/TOPIC`.

    Each connection has a new client, and one message at a time is under way. So nothing is sent again later.
    """

    def __init__(self, url: str, status: Callable[[], object]) -> None:
        try:
            self._address = address = urlsplit(url)
            self._topic = unquote(address.path).strip("/") or "blemish"
            if address.scheme not in _PORTS or not address.hostname or address.fragment or {"+", "#"} & {*self._topic}:
                raise ValueError
            self._place = address.hostname, address.port or _PORTS[address.scheme]
        except ValueError:
            raise BlemishError("The MQTT address cannot be used. Write mqtt://HOST:PORT/TOPIC, or mqtts://.") from None
        self._status, self._published, self._status_due = status, b"", 0.0
        self._client: Client | None = None
        self._waiting: queue.Queue[tuple[float, dict[str, Any]]] = queue.Queue(_MAX_WAITING)
        self._failure: str | None = None
        self.undelivered = 0
        self.worker = Worker("Publishing to the MQTT broker", self._step)

    def send(self, row: dict[str, Any], arrived: float) -> None:
        try:
            self._waiting.put_nowait((arrived + webhook.STALE_SECONDS, row))
        except queue.Full:
            self.undelivered += 1

    def warnings(self) -> list[str]:
        return [f"Verdicts are not reaching the MQTT broker: {self._failure}."] if self._failure else []

    def close(self) -> None:
        """Publish what waits, and leave without a goodbye, so that the broker publishes the last will."""
        self.worker.close()
        while self._client and not self._waiting.empty():
            self._step()
        self._hang_up()

    def _step(self) -> None:
        try:
            client = self._client or self._connect()
            self._run(client)
            if time.monotonic() >= self._status_due:
                self._status_due = time.monotonic() + _STATUS_SECONDS
                if (status := msgspec.json.encode(self._status())) != self._published:
                    self._publish(client, "status", status, retain=True)
                    self._published = status
            with suppress(queue.Empty):
                self._publish_verdict(client, *self._waiting.get(timeout=0.1))
        except OSError as error:
            self._hang_up()
            self._failure = error.strerror or str(error)
            time.sleep(_RETRY_SECONDS)
            while not self._waiting.empty():
                self._waiting.get_nowait()
                self.undelivered += 1

    def _publish_verdict(self, client: Client, deadline: float, row: dict[str, Any]) -> None:
        is_delivered = False
        try:
            if (left := deadline - time.monotonic()) > 0:
                expiry = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
                expiry.MessageExpiryInterval = math.ceil(left)
                expires = (datetime.now(UTC) + timedelta(seconds=left)).isoformat(timespec="milliseconds")
                self._publish(client, "verdict", msgspec.json.encode(row | {"expires": expires}), properties=expiry)
                is_delivered = True
        finally:
            self.undelivered += not is_delivered

    def _connect(self) -> Client:
        self._client = client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5, reconnect_on_failure=False)
        client.connect_timeout = _TIMEOUT
        if self._address.username:
            client.username_pw_set(unquote(self._address.username), unquote(self._address.password or ""))
        if self._address.scheme == "mqtts":
            client.tls_set()
        client.will_set(f"{self._topic}/status", _OFFLINE, qos=1, retain=True)
        client.on_socket_open = lambda _c, _u, own: own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[attr-defined]
        client.connect(*self._place, _KEEPALIVE_SECONDS)
        self._run(client, client.is_connected)
        self._failure, self._published = None, b""
        return client

    def _publish(self, client: Client, topic: str, payload: bytes, **options: Any) -> None:
        message = client.publish(f"{self._topic}/{topic}", payload, qos=1, **options)
        if message.rc:
            raise ConnectionError("it closed the connection")
        self._run(client, message.is_published)

    def _run(self, client: Client, until: Callable[[], bool] | None = None) -> None:
        """Let the client read and write, once or until something has happened."""
        deadline = time.monotonic() + _TIMEOUT
        while not client.loop(0.05 if until else 0):
            if until is None or until():
                return
            if time.monotonic() > deadline:
                raise TimeoutError("it does not answer")
        raise ConnectionError("it closed the connection, or refuses the password")

    def _hang_up(self) -> None:
        if self._client and (connection := self._client.socket()):
            connection.close()
        self._client = None
