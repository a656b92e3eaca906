"""Assemble the server's FastAPI application, and run it."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
from fastapi import FastAPI

from blemish.core.errors import BlemishError
from blemish.core.files import check_outside
from blemish.core.logs import get_logger
from blemish.core.threads import map_ahead, usable_cores
from blemish.inference.model import Model
from blemish.serve.auth import is_loopback
from blemish.serve.inspector import Inspector
from blemish.serve.log import Log
from blemish.serve.outputs.webhook import Webhook
from blemish.serve.pictures import PICTURES_FOLDER
from blemish.serve.review_routes import review_routes
from blemish.serve.routes import api_routes, log_error_response, with_result_schema
from blemish.serve.settings import Settings
from blemish.serve.sources.folder import Watcher
from blemish.serve.web import exclusive_lock, listening, run, web_app

logger = get_logger(__name__)

_MIN_TOKEN_LENGTH = 8


def make_app(model: Model, settings: Settings) -> FastAPI:
    """Open the log, start the watcher and the webhook if they are set, and return the application.

    All of these are closed when the application shuts down. Raises `BlemishError` for unsafe or unusable settings.
    """
    _check(settings)
    with ExitStack() as opening:
        webhook = opening.enter_context(closing(Webhook(settings.notify))) if settings.notify else None
        # Two servers on one log would inspect watched files twice.
        in_use = f"Another server is using {settings.log}. Stop it, or choose another --log."
        opening.enter_context(exclusive_lock(settings.log / "server.lock", in_use))
        log = opening.enter_context(closing(Log(settings.log)))
        inspector = Inspector(model, log, round(settings.keep_mb * 2**20), webhook)
        # More workers than cores, since some are waiting for the disk.
        workers = opening.enter_context(ThreadPoolExecutor(2 * usable_cores() + 2))
        _warm_up(model)
        if settings.watch:
            opening.enter_context(closing(Watcher(inspector, settings.watch))).start()
        resources = opening.pop_all()

    app = web_app(
        "line.html",
        (api_routes(inspector, workers, settings.queue), review_routes(inspector)),
        resources,
        settings.upload_mb,
        settings.token,
        lambda status: inspector.refusals.labels(status).inc(),
    )
    app.state.inspector = inspector
    app.add_exception_handler(sqlite3.Error, log_error_response)
    app.openapi = with_result_schema(app.openapi)  # type: ignore[method-assign]
    return app


def serve(model: Model, settings: Settings) -> None:
    """Listen on the host and port in `settings`, and serve until interrupted."""
    _check(settings)
    with listening(settings.host, settings.port) as (listener, url):
        app = make_app(model, settings)
        logger.info(f"Serving {model.name} at {url} and logging to {settings.log}")
        run(app, listener)


def _warm_up(model: Model) -> None:
    """Inspect a blank image on each core, so that no real part waits for the network to compile."""
    blank = np.zeros(model.card.input_size[::-1], np.uint8)
    list(map_ahead(lambda _: model.inspect(blank, None), range(usable_cores())))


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
