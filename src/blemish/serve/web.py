"""What `serve` and `label` share: a guarded application with the page's files, its socket, and a folder's lock."""

import socket
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from pathlib import Path

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, HTTPException
from fastapi.responses import FileResponse
from fastapi.telemetry import TelemetryConfig

from blemish.core.errors import BlemishError
from blemish.core.threads import opencv_on_one_thread
from blemish.serve.auth import AuthMiddleware
from blemish.serve.parameters import refuse_unknown_parameters

_PAGE = Path(__file__).with_name("page")
# Named here, since Windows' registry can give scripts a type that browsers refuse.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
# FastAPI would otherwise send traces wherever the environment says.
_NO_TELEMETRY: TelemetryConfig = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}


def web_app(
    home: str,
    routers: Iterable[APIRouter],
    resources: ExitStack,
    upload_mb: float,
    token: str | None = None,
    on_error: Callable[[int], object] = lambda _status: None,
) -> FastAPI:
    """Return an application that has these routes, and the page's file `home` at `/`.

    It closes `resources` when it shuts down. The other arguments are those of `AuthMiddleware`.
    """

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        with opencv_on_one_thread(), resources:
            yield

    # The interactive documentation pages would load their scripts from the internet.
    app = FastAPI(
        title="Blemish", version="1", lifespan=lifespan, docs_url=None, redoc_url=None, telemetry=_NO_TELEMETRY
    )
    for router in routers:
        app.include_router(router, dependencies=[Depends(refuse_unknown_parameters)])
    app.add_middleware(AuthMiddleware, token, round(upload_mb * 2**20), on_error)
    files = {path.relative_to(_PAGE).as_posix(): path for path in _PAGE.rglob("*") if path.suffix in _MEDIA_TYPES}

    @app.get("/page/{name:path}", include_in_schema=False)
    def page_file(name: str) -> FileResponse:
        if name not in files:
            raise HTTPException(404)
        return FileResponse(
            files[name], media_type=_MEDIA_TYPES[files[name].suffix], headers={"Cache-Control": "no-cache"}
        )

    @app.get("/", include_in_schema=False)
    def page() -> FileResponse:
        return page_file(home)

    return app


@contextmanager
def listening(host: str, port: int) -> Iterator[tuple[socket.socket, str]]:
    """Yield a listening socket and its URL. Port 0 takes any free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise BlemishError(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port.") from error
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serve an application until it is interrupted."""
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, proxy_headers=False, server_header=False, ws="none"
    )
    uvicorn.Server(config).run([listener])


@contextmanager
def exclusive_lock(path: Path, refusal: str) -> Iterator[None]:
    """Hold a lock file, or raise `BlemishError` with `refusal` if another program holds it.

    SQLite's file lock works on every system, and is released if the process dies.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path, timeout=0, check_same_thread=False)) as lock:
        try:
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            raise BlemishError(refusal) from error
        yield
