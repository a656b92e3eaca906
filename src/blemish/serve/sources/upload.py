"""Read the files that a client uploads over HTTP."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect

from blemish.serve.parameters import check_names

MAX_BATCH = 256

_UPLOAD_SECONDS = 60
_MAX_NAME_LENGTH = 1000


async def read_upload(request: Request, name: str | None) -> tuple[bytes, str | None]:
    """Return the uploaded file's bytes, and the name to log it under: `name`, or else the file's own.

    The image is the multipart field `file`, or the whole body. Raises `HTTPException` with status 400 for a form with
    other fields, and 408 for an upload that does not finish.
    """
    async with _in_time():
        content, file_name = await _read_file(request)
    return content, (name or file_name or "")[:_MAX_NAME_LENGTH] or None


async def read_batch(request: Request) -> list[tuple[bytes, str | None]]:
    """Return the bytes and the name of each file in the repeated multipart field `file`."""
    async with _in_time(), request.form(max_files=MAX_BATCH, max_fields=20) as form:
        check_names("form field", list(form), ["file"])
        files = [file for file in form.getlist("file") if isinstance(file, UploadFile)]
        if not files or len(files) < len(form.multi_items()):
            raise HTTPException(400, "Send each image as a file in a multipart field `file`.")
        return [(await file.read(), (file.filename or "")[:_MAX_NAME_LENGTH] or None) for file in files]


@asynccontextmanager
async def _in_time() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            yield
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, "The upload did not finish.") from error


async def _read_file(request: Request) -> tuple[bytes, str | None]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        return await request.body(), None
    async with request.form(max_files=20, max_fields=20) as form:
        check_names("form field", [name for name, _ in form.multi_items()], ["file"])
        if not isinstance(file := form.get("file"), UploadFile):
            raise HTTPException(400, "Send the image as a file in the multipart field `file`.")
        return await file.read(), file.filename
