"""The HTTP API behind the operator's page: the history, the review queue and the corrections."""

import shutil
import tempfile
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, HTTPException, Query, Response
from fastapi import Path as InPath
from fastapi.responses import FileResponse

from blemish.core.drawing import with_heat_of
from blemish.core.errors import BlemishError
from blemish.core.files import spelled, write_file
from blemish.core.results import Verdict
from blemish.serve.corrections import export_corrections
from blemish.serve.editor_api import Limit, Longest, ReviewBody, Revision, jpeg_response, refusing_reviews, shown_pixels
from blemish.serve.history import Outcome, Search, search
from blemish.serve.inspector import Inspector
from blemish.serve.line_routes import line_state
from blemish.serve.log import REVIEWED, WAITING, Inspection
from blemish.serve.reviews import checked_review, corrects, editor_settings
from blemish.serve.routes import json_response
from blemish.serve.triggers import Triggers

_Id = Annotated[int, InPath(ge=1, lt=2**63)]
_Place = Annotated[int, Query(ge=0, lt=2**63)]


def review_routes(inspector: Inspector, triggers: Triggers) -> APIRouter:
    """Return the router for the endpoints that the operator's page uses."""
    router, log = APIRouter(), inspector.log

    def inspection(number: int) -> Inspection:
        if not (found := log.select("id = ?", number)):
            raise HTTPException(404, "The log has no such inspection.")
        return found[0]

    def with_picture(number: int) -> Inspection:
        if (found := inspection(number)).picture is None:
            raise HTTPException(410, f"Its picture is not there: {found.picture_state}.")
        return found

    @router.get("/summary")
    def summary() -> Response:
        """Return the model, today's counts, the review queue's length, the warnings, and what `/line` does."""
        pictures, model = inspector.pictures, inspector.products.setup().model
        return json_response(
            {
                "model": {
                    "name": model.name,
                    "task": model.card.task,
                    "classes": model.card.classes,
                    "good": model.card.good_class,
                },
                "folder": spelled(str(log.folder.resolve())),
                "today": log.today(),
                "waiting": log.count(f"{WAITING} AND verdict = 'review'"),
                "reviewed": log.count(REVIEWED),
                "pictures": {
                    "bytes": pictures.used,
                    "limit": pictures.limit,
                    "evicted": pictures.evicted,
                    "not_kept": pictures.refused,
                },
                "healthy": not inspector.faults() and "log" not in inspector.errors,
                "warnings": list(dict.fromkeys(inspector.warnings())),
                "line": line_state(inspector, triggers),
            }
        )

    @router.get("/inspections")
    def inspections(
        limit: Limit = 40,
        before: _Place = 2**63 - 1,
        late: bool = True,
        name: str | None = None,
        outcome: Outcome | None = None,
        label: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Response:
        """List inspections, the newest first. `late=false` leaves out backlog files and late verdicts.

        `name` is text in the name of the image or part, `outcome` a person's decision or else the verdict, and
        `label` a class.
        """
        wanted = Search(before=before, late=late, name=name, outcome=outcome, label=label, since=since, until=until)
        return json_response(search(log.folder, wanted, limit))

    @router.get("/queue")
    def queue(verdict: Verdict = "review", after: _Place = 0, limit: Limit = 40) -> Response:
        """List the inspections with this verdict that nobody has decided, the oldest first."""
        return json_response(
            log.select(f"{WAITING} AND verdict = ? AND id > ? ORDER BY id LIMIT ?", verdict, after, limit)
        )

    @router.get("/inspections/{number}")
    def one(number: _Id) -> Response:
        """Return one inspection."""
        return json_response(inspection(number))

    @router.get("/inspections/{number}/editor")
    def editor(number: _Id) -> Response:
        """Return the classes and drawing tools for a review. They are those of the model that inspected the image."""
        return json_response(editor_settings(log.card(inspection(number).model)))

    @router.get("/inspections/{number}/picture")
    def picture(number: _Id, longest: Longest = 2048, heat: bool = False) -> Response:
        """Return an inspection's picture as an upright JPEG, with no side above `longest` pixels.

        With `heat`, the heat map is laid over it, if the model makes one and is the one that inspected it.
        """
        found = with_picture(number)
        path, model = log.folder / str(found.picture), inspector.products.setup(found.camera).model
        pixels = shown_pixels(path, longest, model.bit_depth, found.result.page)
        if heat and model.task.has_heat_map and found.model == model.checksum:
            pixels = with_heat_of(pixels, model.inspect(path, None))  # the log holds no maps
        return jpeg_response(pixels)

    @router.put("/inspections/{number}/review")
    def review(number: _Id, given: ReviewBody, revision: Revision = None) -> Response:
        """Save a review: `{"label": ...}` for a classifier, or `{"boxes": [{"label": ..., "box": [...]}]}`.

        A box may have an `outline`, a list of `[x, y]`. `"acceptable": true` passes the part in spite of its boxes.
        """
        found = with_picture(number)
        size = (found.result.width or 0, found.result.height or 0)
        with refusing_reviews():
            checked = checked_review(given, size, editor_settings(log.card(found.model)))
            log.save_review(number, checked, corrects(checked, found.result), revision)
        return json_response(inspection(number))

    @router.put("/inspections/{number}/discard")
    def discard(number: _Id, revision: Revision = None) -> Response:
        """Take an image that shows no part out of the queue, the yield and the corrections. A review undoes this."""
        with refusing_reviews():
            log.save_review(inspection(number).id, None, False, revision)
        return json_response(inspection(number))

    @router.get("/corrections.zip")
    def corrections(afterwards: BackgroundTasks) -> FileResponse:
        """Download the reviewed pictures of the product in force, as a data set for `blemish train`.

        The header `Left-Out` counts those that could not be exported, and a README in the archive names them.
        """
        work = Path(tempfile.mkdtemp())
        tidy = partial(shutil.rmtree, work, ignore_errors=True)  # a virus scanner may hold a file
        try:
            export = export_corrections(log, work / "corrections", product=inspector.products.current.name)
            if export.left_out:
                write_file(work / "corrections" / "README.txt", "\n".join(export.left_out))
            archive = shutil.make_archive(str(work / "corrections"), "zip", work, "corrections")
        except (BlemishError, OSError) as error:
            tidy()
            raise HTTPException(409, str(error)) from error
        afterwards.add_task(tidy)
        afterwards.add_task(log.mark_exported, export.written)
        return FileResponse(archive, filename="corrections.zip", headers={"Left-Out": str(len(export.left_out))})

    return router
