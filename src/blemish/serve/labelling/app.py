"""The HTTP API behind the labelling page, and its application."""

from contextlib import ExitStack
from pathlib import Path

from fastapi import APIRouter, FastAPI, HTTPException, Response

from blemish.core.errors import BlemishError
from blemish.core.files import check_outside, spelled
from blemish.core.logs import get_logger
from blemish.data.classes import GOOD
from blemish.inference.model import Model
from blemish.serve.editor_api import Limit, Longest, ReviewBody, Revision, jpeg_response, refusing_reviews, shown_pixels
from blemish.serve.labelling.photos import Album, Photo, Queue, find_photos
from blemish.serve.labelling.store import STATE_FOLDER, LabelStore
from blemish.serve.reviews import Review, decision_of
from blemish.serve.routes import json_response
from blemish.serve.settings import Settings
from blemish.serve.web import exclusive_lock, listening, run, web_app

logger = get_logger(__name__)


def make_app(folder: Path, out: Path, model: Model | None = None, bit_depth: int | None = None) -> FastAPI:
    """Return the application that labels the photos in `folder` into the data set `out`, which it locks."""
    photos = find_photos(folder)
    check_outside(out, folder, "the folder of photos")
    if folder.resolve().is_relative_to(out.resolve()):
        raise BlemishError(f"{folder} is inside {out}. Choose a separate folder for --out.")
    if out.exists() and not (out / STATE_FOLDER).is_dir() and (out.is_file() or any(out.iterdir())):
        raise BlemishError(f"{out} is not empty, and `blemish label` did not write it. Choose a new folder for --out.")
    with ExitStack() as opening:
        in_use = f"Another `blemish label` is writing {out}. Use its page, or stop it."
        opening.enter_context(exclusive_lock(out / STATE_FOLDER / "lock", in_use))
        album = Album(photos, LabelStore(out), model, bit_depth)
        return web_app("label.html", [_routes(album, folder)], opening.pop_all(), Settings.upload_mb)


def label(folder: Path, out: Path, model: Model | None, port: int, bit_depth: int | None = None) -> None:
    """Show the labelling page to this machine alone, until interrupted."""
    with listening(Settings.host, port) as (listener, url):
        app = make_app(folder, out, model, bit_depth)
        logger.info(f"Label the photos at {url} and stop with Ctrl-C. Each decision is saved in {out} at once.")
        run(app, listener)


def _routes(album: Album, folder: Path) -> APIRouter:
    router, out = APIRouter(), album.store.out

    def photo_with(key: str) -> Photo:
        if key not in album.places:
            raise HTTPException(404, "The folder has no such photo.")
        return album.photos[album.places[key]]

    def decide(key: str, review: Review | None, revision: int | None) -> Response:
        try:
            with refusing_reviews():
                saved = album.decide(photo_with(key), review, revision)
        except OSError as error:
            remedy = "Check that its disk has free space, and try again."
            raise HTTPException(503, f"The data set cannot be written: {error.strerror}. {remedy}") from error
        return json_response({"decision": decision_of(saved, GOOD), "review": saved})

    @router.get("/summary")
    def summary() -> Response:
        """Return the folders, the length of each queue, and how much has been drawn."""
        names = {"photos": folder.resolve().name, "out": out, "folder": out.resolve()}
        return json_response({key: spelled(str(name)) for key, name in names.items()} | album.summary())

    @router.get("/photos")
    def photos(queue: Queue | None = None, after: str | None = None, limit: Limit = 40) -> Response:
        """List the photos, or those of one queue, in order. `after` is the id of the photo to go on from."""
        listed = album.listed(queue, album.places[photo_with(after).id] + 1 if after else 0, limit)
        return json_response([{"id": photo.id, "name": photo.name, "state": album.state(photo)} for photo in listed])

    @router.get("/photos/{key}")
    def one(key: str) -> Response:
        """Return a photo's size, the model's proposal and any decision."""
        return json_response(album.opened(photo_with(key)))

    @router.get("/photos/{key}/editor")
    def editor(key: str) -> Response:
        """Return the classes and drawing tools."""
        photo_with(key)
        return json_response(album.editor())

    @router.get("/photos/{key}/picture")
    def picture(key: str, longest: Longest = 2048) -> Response:
        """Return a photo as an upright JPEG, with no side above `longest` pixels."""
        return jpeg_response(shown_pixels(Path(photo_with(key).path), longest, album.bit_depth))

    @router.put("/photos/{key}/review")
    def review(key: str, given: ReviewBody, revision: Revision = None) -> Response:
        """Save a photo's `label`, or all its `boxes`."""
        return decide(key, given, revision)

    @router.put("/photos/{key}/discard")
    def discard(key: str, revision: Revision = None) -> Response:
        """Leave a photo out of the data set."""
        return decide(key, None, revision)

    return router
