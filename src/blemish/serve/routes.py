"""The HTTP API that machines use: predict, health and metrics."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest

from blemish.core.results import Result
from blemish.serve.inspector import Inspector
from blemish.serve.sources.upload import read_upload

_BINARY = {"type": "string", "format": "binary"}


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


def api_routes(inspector: Inspector, workers: Executor, queue_limit: int) -> APIRouter:
    """Return the router for `/predict`, `/health` and `/metrics`.

    Uploads are inspected on `workers`. While `queue_limit` of them are in progress, further ones get 503.
    """
    router, waiting = APIRouter(), 0
    Gauge("blemish_queue", "Uploads in progress", registry=inspector.registry).set_function(lambda: waiting)
    row = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Result"}}}}
    form = {"type": "object", "required": ["file"], "properties": {"file": _BINARY}}

    @router.post(
        "/predict",
        openapi_extra={
            "requestBody": {"content": {"multipart/form-data": {"schema": form}, "image/*": {"schema": _BINARY}}}
        },
        responses={
            200: {"description": "The verdict, with its `id`, `time`, `model` and `part_verdict` in the log", **row},
            400: {"description": "No file, several files, or an unknown query parameter or form field"},
            413: {"description": "Larger than the upload limit"},
            422: {"description": "Not a readable image; `error` says why", **row},
            503: {"description": "The queue is full, or the log cannot be written"},
        },
    )
    async def predict(request: Request, name: str | None = None) -> Response:
        """Inspect one image, sent as the multipart field `file` or as the whole body, and log it as `name`."""
        nonlocal waiting
        if waiting >= queue_limit:
            raise HTTPException(503, "The queue is full. Try again.", {"Retry-After": "1"})
        waiting += 1
        try:
            content, name = await read_upload(request, name)
            result, reply = await asyncio.get_running_loop().run_in_executor(workers, inspector.inspect, content, name)
        finally:
            waiting -= 1
        return json_response(reply, 422 if result.error else 200)

    @router.get("/health", responses={503: {"description": "A background job, such as the watcher, has stopped"}})
    async def health() -> Response:
        """Report the `status`, which is `ok`, `degraded` or `unhealthy`, with `warnings` that say why."""
        faults, model = inspector.faults(), inspector.model
        warnings = list(dict.fromkeys((*faults, *inspector.warnings())))
        return json_response(
            {
                "status": "unhealthy" if faults else "degraded" if warnings else "ok",
                "warnings": warnings,
                "model": model.name,
                "checksum": model.checksum,
                "task": model.card.task,
                "classes": model.card.classes,
                "queue": waiting,
            },
            503 if faults else 200,
        )

    @router.get("/metrics")
    async def metrics() -> Response:
        """Return the server's metrics in Prometheus's text format."""
        return Response(generate_latest(inspector.registry), media_type=CONTENT_TYPE_LATEST)

    return router
