"""The HTTP API that machines use: predict, health and metrics."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest

from blemish.core.results import Result
from blemish.serve.inspector import Inspector
from blemish.serve.products import Setup
from blemish.serve.sources.upload import read_batch, read_upload
from blemish.serve.upload_queue import UploadQueue

_BINARY = {"type": "string", "format": "binary"}


def _body(file: dict[str, Any], **other_types: dict[str, Any]) -> dict[str, Any]:
    form = {"type": "object", "required": ["file"], "properties": {"file": file}}
    return {"requestBody": {"content": {"multipart/form-data": {"schema": form}, **other_types}}}


FILE_BODY = _body(_BINARY, **{"application/octet-stream": {"schema": _BINARY}, "image/*": {"schema": _BINARY}})
"""For OpenAPI: a file, as a form's field or as the whole body."""


def json_response(value: object, status: int = 200) -> Response:
    """Return a value as a JSON response. Bytes are taken to be JSON already."""
    return Response(value if isinstance(value, bytes) else msgspec.json.encode(value), status, None, "application/json")


async def log_error_response(_request: Request, error: Exception) -> Response:
    """Answer 503 to a request that failed on an error of the log's database."""
    remedy = "Check that its disk has free space, and try again."
    return json_response({"detail": f"The inspection log cannot be used: {error}. {remedy}"}, 503)


def with_result_schema(describe: Callable[[], dict[str, Any]]) -> Callable[[], dict[str, Any]]:
    """Wrap FastAPI's OpenAPI generator so that it includes the schema of `Result`, which is no Pydantic type."""
    schemas = msgspec.json.schema_components([Result], ref_template="#/components/schemas/{name}")[1]

    def described() -> dict[str, Any]:
        document = describe()
        document.setdefault("components", {}).setdefault("schemas", {}).update(schemas)
        return document

    return described


def setup_for(inspector: Inspector, product: str | None, camera: str | None) -> Setup:
    """Return what judges a camera's images. Answer 409 if the client expects another product, or no such camera."""
    setup = inspector.products.setup(camera)
    if product not in (None, setup.product):
        raise HTTPException(409, f"The product in force is {setup.product}. Change over first.")
    if camera not in (None, *inspector.products.cameras):
        raise HTTPException(409, f"The line has no camera `{camera}`.")
    return setup


def api_routes(inspector: Inspector, uploads: UploadQueue, queue_limit: int) -> APIRouter:
    """Return the router for `/predict`, `/health` and `/metrics`.

    While `queue_limit` uploads are in progress, further ones get 503.
    """
    router, waiting = APIRouter(), 0
    Gauge("blemish_queue", "Uploads in progress", registry=inspector.registry).set_function(lambda: waiting)
    row = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Result"}}}}

    @contextmanager
    def place_in_queue() -> Iterator[None]:
        nonlocal waiting
        if waiting >= queue_limit:
            raise HTTPException(503, "The queue is full. Try again.", {"Retry-After": "1"})
        waiting += 1
        try:
            yield
        finally:
            waiting -= 1

    @router.post(
        "/predict",
        openapi_extra=FILE_BODY,
        responses={
            200: {"description": "The verdict, with its `id`, `time`, `model` and `part_verdict` in the log", **row},
            400: {"description": "No file, several files, or an unknown query parameter or form field"},
            409: {"description": "`product` is not the one in force, or there is no such `camera`"},
            413: {"description": "Larger than the upload limit"},
            422: {"description": "Not a readable image; `error` says why", **row},
            503: {"description": "The queue is full, or the log cannot be written"},
        },
    )
    async def predict(
        request: Request, name: str | None = None, product: str | None = None, camera: str | None = None
    ) -> Response:
        """Inspect one image, sent as the multipart field `file` or as the whole body, and log it as `name`."""
        with place_in_queue():
            setup, file = setup_for(inspector, product, camera), await read_upload(request, name)
            (logged,) = await uploads.inspect([file], setup)
        return json_response(logged, 422 if logged["error"] else 200)

    @router.post("/predict/batch", openapi_extra=_body({"type": "array", "items": _BINARY}))
    async def predict_batch(request: Request, product: str | None = None, camera: str | None = None) -> Response:
        """Inspect the images in the repeated multipart field `file`, and return a list of their rows, in order."""
        with place_in_queue():
            setup, files = setup_for(inspector, product, camera), await read_batch(request)
            return json_response(await uploads.inspect(files, setup))

    @router.get("/health", responses={503: {"description": "A camera or a background job has stopped"}})
    async def health() -> Response:
        """Report the `status`, which is `ok`, `degraded` or `unhealthy`, with `warnings` that say why."""
        report = inspector.health() | {"queue": waiting}
        return json_response(report, 503 if report["status"] == "unhealthy" else 200)

    @router.get("/metrics")
    async def metrics() -> Response:
        """Return the server's metrics in Prometheus's text format."""
        return Response(generate_latest(inspector.registry), media_type=CONTENT_TYPE_LATEST)

    return router
