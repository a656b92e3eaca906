"""What surrounds the server on a line: a camera that a test steers, a PLC and an MQTT broker."""

import json
import re
import socket
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager, suppress

import numpy as np
from conftest import wait_for
from dark_spots import plate
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from blemish.serve.log import LOG_FILE

SPOT = (16, 16, 32, 32)
PASS, REVIEW, FAIL = 1, 2, 3


class Belt:
    """A camera's driver. `state` is good, bad, frozen, stalled or unplugged, and frames arrive `lag` frames late."""

    def __init__(self, lag=0):
        self.state, self.lag, self.seed, self.connections = "good", lag, 0, 0

    def frames(self):
        self.connections += 1
        held = []
        while self.state != "unplugged":
            time.sleep(0.02)
            now = time.monotonic()
            self.seed += (state := self.state) != "frozen"
            if state != "stalled":
                held.append((plate(self.seed, spots=[SPOT] * (state == "bad")), now))
                if len(held) > self.lag:
                    yield held.pop(0)


def logged(folder, query):
    with closing(sqlite3.connect(folder / LOG_FILE)) as db:
        return db.execute(query).fetchall()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


@contextmanager
def program(*command, port=None, **settings):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet | settings) as process:
        try:
            wait_for(lambda: port is None or is_listening(port))
            yield process
        finally:
            process.kill()


class Plc:
    """Talks to the server through mbpoll."""

    def __init__(self, port):
        self.port = port

    def _poll(self, *arguments):
        command = ["mbpoll", "-0", "-1", "-o", "10", "-p", self.port, *arguments]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout

    def write(self, address, *values):
        self._poll("-t", 4, "-r", address, "127.0.0.1", *values)

    def inputs(self):
        text = self._poll("-t", 3, "-r", 0, "-c", 7, "127.0.0.1")
        return [int(value) for value in re.findall(r"\[\d\]:\s+(\d+)", text)]

    def inspect(self, number):
        """The verdict, the class and the risk."""
        self.write(0, number)
        return wait_for(lambda: (inputs := self.inputs())[2] == number and inputs[3:6])


def broker(port):
    return program("mosquitto", "-p", port, port=port)


@contextmanager
def subscribed(port):
    """Yields the messages so far, by the last level of their topic."""
    messages, ready = {"status": [], "verdict": []}, []
    client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
    client.on_message = lambda _c, _u, own: messages[own.topic.split("/")[-1]].append(json.loads(own.payload))
    client.on_subscribe = lambda *_: ready.append(True)
    client.connect("127.0.0.1", port)
    client.subscribe("line/#", 1)
    client.loop_start()
    try:
        wait_for(lambda: ready)
        yield messages
    finally:
        client.disconnect()
        client.loop_stop()


def plates(count, bad=()):
    return np.stack([plate(seed, spots=[SPOT] * (seed in bad)) for seed in range(count)])
