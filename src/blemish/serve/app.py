"""Assemble the server's FastAPI application, and run it."""

import socket
import sqlite3
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from pathlib import Path

import numpy as np
import uvicorn
from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import FileResponse
from fastapi.telemetry import TelemetryConfig

from blemish.core.errors import BlemishError
from blemish.core.files import check_outside
from blemish.core.logs import get_logger
from blemish.core.threads import map_ahead, opencv_on_one_thread, usable_cores
from blemish.inference.model import Model
from blemish.serve.auth import AuthMiddleware, is_loopback
from blemish.serve.inspector import Inspector
from blemish.serve.log import Log
from blemish.serve.outputs.webhook import Webhook
from blemish.serve.parameters import refuse_unknown_parameters
from blemish.serve.pictures import PICTURES_FOLDER
from blemish.serve.review_routes import review_routes
from blemish.serve.routes import api_routes, log_error_response, with_result_schema
from blemish.serve.settings import Settings
from blemish.serve.sources.folder import Watcher

logger = get_logger(__name__)

_PAGE = Path(__file__).with_name("page")
# Named here, since Windows' registry can give scripts a type that browsers refuse.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_MIN_TOKEN_LENGTH = 8
# FastAPI would otherwise send traces wherever the environment says.
_NO_TELEMETRY: TelemetryConfig = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}


def make_app(model: Model, settings: Settings) -> FastAPI:
    """Open the log, start the watcher and the webhook if they are set, and return the application.

    All of these are closed when the application shuts down. Raises `BlemishError` for unsafe or unusable settings.
    """
    _check(settings)
    with ExitStack() as opening:
        webhook = opening.enter_context(closing(Webhook(settings.notify))) if settings.notify else None
        opening.enter_context(_exclusive_lock(settings.log))
        log = opening.enter_context(closing(Log(settings.log)))
        inspector = Inspector(model, log, round(settings.keep_mb * 2**20), webhook)
        # More workers than cores, since some are waiting for the disk.
        workers = opening.enter_context(ThreadPoolExecutor(2 * usable_cores() + 2))
        _warm_up(model)
        if settings.watch:
            opening.enter_context(closing(Watcher(inspector, settings.watch))).start()
        resources = opening.pop_all()

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        with opencv_on_one_thread(), resources:
            yield

    # The interactive documentation pages would load their scripts from the internet.
    app = FastAPI(
        title="Blemish", version="1", lifespan=lifespan, docs_url=None, redoc_url=None, telemetry=_NO_TELEMETRY
    )
    app.state.inspector = inspector
    for router in (api_routes(inspector, workers, settings.queue), review_routes(inspector)):
        app.include_router(router, dependencies=[Depends(refuse_unknown_parameters)])
    app.add_exception_handler(sqlite3.Error, log_error_response)
    app.openapi = with_result_schema(app.openapi)  # type: ignore[method-assign]
    app.add_middleware(AuthMiddleware, inspector, settings.token, round(settings.upload_mb * 2**20))
    files = {path.name: path for path in _PAGE.iterdir()}

    @app.get("/page/{name}", include_in_schema=False)
    def page_file(name: str) -> FileResponse:
        if name not in files:
            raise HTTPException(404)
        return FileResponse(
            files[name], media_type=_MEDIA_TYPES[files[name].suffix], headers={"Cache-Control": "no-cache"}
        )

    @app.get("/", include_in_schema=False)
    def page() -> FileResponse:
        return page_file("index.html")

    return app


def serve(model: Model, settings: Settings) -> None:
    """Listen on the host and port in `settings`, and serve until interrupted."""
    _check(settings)
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise BlemishError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}. Choose another --port."
        ) from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app, host = make_app(model, settings), f"[{settings.host}]" if ":" in settings.host else settings.host
        logger.info(f"Serving {model.name} at http://{host}:{listener.getsockname()[1]}/ and logging to {settings.log}")
        config = uvicorn.Config(
            app, log_level="warning", access_log=False, proxy_headers=False, server_header=False, ws="none"
        )
        uvicorn.Server(config).run([listener])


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


@contextmanager
def _exclusive_lock(folder: Path) -> Iterator[None]:
    """Lock the log's folder, since two servers on one log would inspect watched files twice.

    SQLite's file lock works on every system, and is released if the process dies.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(folder / "server.lock", timeout=0, check_same_thread=False)) as lock:
        try:
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            raise BlemishError(f"Another server is using {folder}. Stop it, or choose another --log.") from error
        yield
