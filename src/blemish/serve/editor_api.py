"""The parts of the editor's HTTP API that `serve` and `label` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import msgspec
from fastapi import Depends, HTTPException, Query, Request, Response

from blemish.core.arrays import Pixels
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.images import fit_within, read_image
from blemish.report.pages import jpeg_bytes
from blemish.serve.reviews import Review, StaleReviewError


async def _review_in(request: Request) -> Review:
    try:
        return msgspec.json.decode(await request.body(), type=Review)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HTTPException(422, str(error)) from error


ReviewBody = Annotated[Review, Depends(_review_in)]
Limit = Annotated[int, Query(ge=1, le=200)]
Longest = Annotated[int, Query(ge=16, le=8192)]
Revision = Annotated[int | None, Query(description="The revision that was looked at. 409 if it has changed since.")]


@contextmanager
def refusing_reviews() -> Iterator[None]:
    """Answer 409 to a review that comes after somebody else's, and 422 to any other that is refused."""
    try:
        yield
    except BlemishError as error:
        raise HTTPException(409 if isinstance(error, StaleReviewError) else 422, str(error)) from error


def shown_pixels(image: Path, longest: int, bit_depth: int | None, page: int = 1) -> Pixels:
    """Return an image upright, with no side above `longest` pixels. Answer 410 if it cannot be read."""
    try:
        return read_image(image, lambda size: fit_within(size, longest), bit_depth, page=page).pixels
    except UnreadableImageError as error:
        raise HTTPException(410, f"Its picture cannot be read: {error}.") from error


def jpeg_response(pixels: Pixels) -> Response:
    """Return a picture that the browser may not store, since another log or folder can use the same address."""
    return Response(jpeg_bytes(pixels), media_type="image/jpeg", headers={"Cache-Control": "no-store"})
