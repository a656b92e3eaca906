"""Assemble the server's FastAPI application, and run it."""

import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from fastapi import FastAPI
from prometheus_client import Gauge

from blemish.core.errors import BlemishError
from blemish.core.files import check_outside
from blemish.core.logs import get_logger
from blemish.inference.model import Model
from blemish.serve.auth import is_loopback
from blemish.serve.config import LineConfig, line_config, naming_place
from blemish.serve.inspector import Inspector
from blemish.serve.line_routes import line_routes
from blemish.serve.log import Log
from blemish.serve.outputs.registers import Registers
from blemish.serve.outputs.webhook import Webhook
from blemish.serve.pictures import PICTURES_FOLDER
from blemish.serve.products import Products
from blemish.serve.review_routes import review_routes
from blemish.serve.routes import api_routes, log_error_response, with_result_schema
from blemish.serve.settings import Settings
from blemish.serve.sources.camera import Camera
from blemish.serve.sources.drivers import driver_for
from blemish.serve.sources.folder import Watcher
from blemish.serve.stations import Station
from blemish.serve.triggers import Triggers
from blemish.serve.upload_queue import UploadQueue
from blemish.serve.web import exclusive_lock, listening, run, web_app

logger = get_logger(__name__)

_MIN_TOKEN_LENGTH = 8


def make_app(model: Model | None, settings: Settings, announce: Callable[[Model], object] = lambda _: None) -> FastAPI:
    """Open the log, load the models, start the sources and outputs that are set, and return the application.

    All of these are closed when the application shuts down. `model` serves each product that names none. `announce`
    gets the model in force, before any camera reports. Raises `BlemishError` for unsafe or unusable settings.
    """
    _check(settings)
    line = line_config(settings)
    with ExitStack() as opening:
        # Two servers on one log would inspect watched files twice.
        in_use = f"Another server is using {settings.log}. Stop it, or choose another --log."
        opening.enter_context(exclusive_lock(settings.log / "server.lock", in_use))
        log = opening.enter_context(closing(Log(settings.log)))
        inspector = Inspector(Products(model, line, settings, log), log, round(settings.keep_mb * 2**20))
        opening.callback(inspector.pictures.close)
        opening.enter_context(closing(inspector.shadow)).worker.start()
        triggers = _open_cameras(line, settings, inspector)
        _start_outputs(line, settings, inspector, opening)
        uploads = opening.enter_context(closing(UploadQueue(inspector)))
        modbus = None
        if line.modbus is not None:
            from blemish.serve.outputs.modbus import ModbusServer

            modbus = ModbusServer(str(line.modbus), Registers(triggers, inspector.products))
            opening.callback(modbus.close)
        if settings.watch:
            opening.enter_context(closing(Watcher(inspector, settings.watch))).start()
        announce(inspector.products.setup().model)
        if modbus:
            logger.info(modbus.describe())
        for station in triggers.stations:
            opening.enter_context(closing(station)).start()
        if triggers.stations:
            opening.enter_context(closing(triggers)).worker.start()
        resources = opening.pop_all()

    app = web_app(
        "line.html",
        (
            api_routes(inspector, uploads, settings.queue),
            line_routes(inspector, triggers),
            review_routes(inspector, triggers),
        ),
        resources,
        settings.upload_mb,
        settings.token,
        lambda status: inspector.refusals.labels(status).inc(),
    )
    app.state.inspector, app.state.triggers, app.state.modbus = inspector, triggers, modbus
    app.add_exception_handler(sqlite3.Error, log_error_response)
    app.openapi = with_result_schema(app.openapi)  # type: ignore[method-assign]
    return app


def serve(model: Model | None, settings: Settings) -> None:
    """Listen on the host and port in `settings`, and serve until interrupted."""
    _check(settings)
    with listening(settings.host, settings.port) as (listener, url):
        place = f"at {url} and logging to {settings.log}"
        run(make_app(model, settings, lambda serving: logger.info(f"Serving {serving.name} {place}")), listener)


def _open_cameras(line: LineConfig, settings: Settings, inspector: Inspector) -> Triggers:
    """Make a station for each camera, and join them to the server's health and metrics. Nothing is started yet."""
    path, timeout, stations = None if settings.camera else settings.config, line.timeout_ms / 1000, []
    frames = Gauge("blemish_frames", "A camera's frames", ["camera", "count"], registry=inspector.registry)
    for name, config in line.cameras.items():
        with naming_place(path, f"cameras.{name}"):
            camera = Camera(name, driver_for(config, path.parent if path else Path()), config.must_move)
            if camera.delay >= timeout:
                raise BlemishError("The camera's delay leaves no time for a verdict. Raise timeout_ms in line.toml.")
        stations.append(station := Station(camera, inspector, bool(line.triggered), timeout))
        inspector.monitors.append(station.warnings)
        for owner, count in ((camera, "received"), (station, "logged"), (station, "skipped")):
            frames.labels(name, count).set_function(partial(getattr, owner, count))
    triggers = Triggers(stations, inspector, timeout)
    inspector.alarms.append(triggers.faults)
    return triggers


def _start_outputs(line: LineConfig, settings: Settings, inspector: Inspector, opening: ExitStack) -> None:
    if settings.notify:
        inspector.outputs.append(webhook := opening.enter_context(closing(Webhook(settings.notify))))
        inspector.workers.append(webhook.worker)
    if line.mqtt:
        from blemish.serve.outputs.mqtt import Mqtt

        inspector.outputs.append(mqtt := opening.enter_context(closing(Mqtt(line.mqtt, inspector.health))))
        inspector.workers.append(mqtt.worker)
        mqtt.worker.start()


def _check(settings: Settings) -> None:
    """Raise `BlemishError` for a missing or weak token, or a folder that cannot be watched."""
    if settings.token is None and not is_loopback(settings.host):
        raise BlemishError(
            f"Other machines can reach {settings.host}, so it needs a token. Set BLEMISH_TOKEN, or pass --token."
        )
    if (token := settings.token) is not None and not (
        len(token) >= _MIN_TOKEN_LENGTH and token.isascii() and token.isprintable()
    ):
        raise BlemishError(f"The token must have {_MIN_TOKEN_LENGTH} or more ASCII characters. Choose another.")
    if settings.watch is not None:
        if not settings.watch.is_dir():
            raise BlemishError(f"{settings.watch} is not a folder. Give the folder that the camera writes to.")
        check_outside(settings.log / PICTURES_FOLDER, settings.watch, "the watched folder")
