"""Read an image that a client uploads over HTTP."""

import asyncio

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect

from blemish.serve.parameters import check_names

_UPLOAD_SECONDS = 60
_MAX_NAME_LENGTH = 1000


async def read_upload(request: Request, name: str | None) -> tuple[bytes, str | None]:
    """Return the uploaded file's bytes, and the name to log it under: `name`, or else the file's own.

    The image is the multipart field `file`, or the whole body. Raises `HTTPException` with status 400 for a form with
    other fields, and 408 for an upload that does not finish.
    """
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            content, file_name = await _read_file(request)
    except (TimeoutError, ClientDisconnect) as error:
        raise HTTPException(408, "The upload did not finish.") from error
    return content, (name or file_name or "")[:_MAX_NAME_LENGTH] or None


async def _read_file(request: Request) -> tuple[bytes, str | None]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        return await request.body(), None
    async with request.form(max_files=20, max_fields=20) as form:
        check_names("form field", [name for name, _ in form.multi_items()], ["file"])
        if not isinstance(file := form.get("file"), UploadFile):
            raise HTTPException(400, "Send the image as a file in the multipart field `file`.")
        return await file.read(), file.filename
