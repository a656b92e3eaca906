"""The HTTP API that machines use: predict, health and metrics."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import msgspec
from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect

from blemish.core.results import Result
from blemish.serve.station import Station

_UPLOAD_SECONDS = 60
_LONGEST_NAME = 1000
_BINARY = {"type": "string", "format": "binary"}


def json_response(value: object, status: int = 200) -> Response:
    return Response(value if isinstance(value, bytes) else msgspec.json.encode(value), status, None, "application/json")


def with_result_schema(describe: Callable[[], dict[str, Any]]) -> Callable[[], dict[str, Any]]:
    schemas = msgspec.json.schema_components([Result], ref_template="#/components/schemas/{name}")[1]

    def described() -> dict[str, Any]:
        document = describe()
        document.setdefault("components", {}).setdefault("schemas", {}).update(schemas)
        return document

    return described


def machine_routes(station: Station, workers: Executor, queue_limit: int) -> APIRouter:
    router, waiting = APIRouter(), 0
    Gauge("blemish_queue", "Requests in hand", registry=station.registry).set_function(lambda: waiting)
    row = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Result"}}}}
    form = {"type": "object", "required": ["file"], "properties": {"file": _BINARY}}

    @router.post(
        "/predict",
        openapi_extra={
            "requestBody": {"content": {"multipart/form-data": {"schema": form}, "image/*": {"schema": _BINARY}}}
        },
        responses={
            200: {"description": "The verdict, with its `id`, `time`, `model` and `part_verdict` in the log", **row},
            413: {"description": "Larger than the upload limit"},
            422: {"description": "Not a readable image; `error` says why", **row},
            503: {"description": "The queue is full, or the log cannot be written"},
        },
    )
    async def predict(request: Request) -> Response:
        """Judge one image: the multipart field `file`, or the whole body with an optional `?name=`."""
        nonlocal waiting
        if waiting >= queue_limit:
            raise HTTPException(503, "The queue is full. Try again.", {"Retry-After": "1"})
        waiting += 1
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                content, name = await _upload(request)
            result, reply = await asyncio.get_running_loop().run_in_executor(workers, station.inspect, content, name)
        except (TimeoutError, ClientDisconnect) as error:
            raise HTTPException(408, "The upload did not finish.") from error
        except sqlite3.Error as error:
            raise HTTPException(503, f"The inspection log cannot be written: {error}.") from error
        finally:
            waiting -= 1
        return json_response(reply, 422 if result.error else 200)

    @router.get("/health")
    async def health() -> Response:
        """`status` is `ok`, or `degraded` with `warnings`."""
        warnings, model = list(station.warnings()), station.model
        return json_response(
            {
                "status": "degraded" if warnings else "ok",
                "warnings": warnings,
                "model": model.name,
                "checksum": model.checksum,
                "task": model.card.task,
                "classes": model.card.classes,
                "queue": waiting,
            }
        )

    @router.get("/metrics")
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(station.registry), media_type=CONTENT_TYPE_LATEST)

    return router


async def _upload(request: Request) -> tuple[bytes, str | None]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        return await request.body(), request.query_params.get("name", "")[:_LONGEST_NAME] or None
    async with request.form(max_files=1, max_fields=20) as form:
        if not isinstance(file := form.get("file"), UploadFile):
            raise HTTPException(400, "Send the image as a file in the multipart field `file`.")
        return await file.read(), (file.filename or "")[:_LONGEST_NAME] or None
