"""The HTTP API that runs the line: triggers, changeovers, and changes of model."""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from blemish.core.errors import BlemishError
from blemish.serve.inspector import Inspector
from blemish.serve.routes import FILE_BODY, json_response, setup_for
from blemish.serve.slots import Loaded, Models
from blemish.serve.sources.upload import read_upload
from blemish.serve.triggers import Triggers

_Change = Callable[[Models], Models]


def line_state(inspector: Inspector, triggers: Triggers) -> dict[str, Any]:
    """Return the products, the models of the one in force, the cameras' counts, the shadow's counts and the drift."""
    products = inspector.products
    return {
        "product": products.current.name,
        "products": {name: product.number for name, product in products.all.items()},
        "models": [
            {"camera": camera} | {role: own and _described(own) for role, own in slot.models._asdict().items()}
            for camera, slot in products.current.slots.items()
        ],
        "cameras": [
            {
                "name": station.camera.name,
                "fault": station.camera.fault,
                "received": station.camera.received,
                "logged": station.logged,
                "skipped": station.skipped,
            }
            for station in triggers.stations
        ],
        "shadow": {name: inspector.shadow.counts[name] for name in ("same", "changed", "skipped")},
        "drift": inspector.drift.trends(),
    }


def _described(loaded: Loaded) -> dict[str, Any]:
    return {"name": loaded.model.name, "checksum": loaded.model.checksum, "classes": loaded.model.card.classes}


@contextmanager
def _refusing(status: int) -> Iterator[None]:
    try:
        yield
    except BlemishError as error:
        raise HTTPException(status, str(error)) from error
    except OSError as error:
        raise HTTPException(503, f"Nothing was changed, as it could not be saved: {error.strerror}.") from error


def _swapped(models: Models, new: Loaded | None, new_classes: bool) -> Models:
    """Return the models with `new` serving. A PLC acts on class numbers, so those change only when that is meant."""
    if new is None:
        raise BlemishError("There is no such model to change to.")
    old = models.serving.model.card.classes
    if new.model.card.classes[: len(old)] != old and not new_classes:
        raise BlemishError(
            f"{new.model.name} has the classes {', '.join(new.model.card.classes)}, and not {', '.join(old)}. If it is "
            "the right model for this product, add new_classes=true."
        )
    if new.model.checksum == models.serving.model.checksum:  # a repeated request must not lose the way back
        return models
    is_shadow = models.shadow and models.shadow.model.checksum == new.model.checksum
    return Models(new, models.serving, None if is_shadow else models.shadow)


def line_routes(inspector: Inspector, triggers: Triggers) -> APIRouter:
    """Return the router. A model arrives as its bytes, so no request can make the server open a path."""
    router, products = APIRouter(), inspector.products

    @router.get("/line")
    def line() -> Response:
        """Return the products, the models in force, each camera's counts, the shadow's counts and the drift."""
        return json_response(line_state(inspector, triggers))

    def change(action: str, product: str | None, camera: str | None, how: _Change) -> Response:
        with _refusing(409):
            products.change_models(action, products.named(product), camera, how)
        inspector.shadow.counts.clear()
        return line()

    async def uploaded(
        request: Request, name: str | None, product: str | None, camera: str | None
    ) -> tuple[Loaded, str]:
        with _refusing(409):
            slot = products.slot(chosen := products.named(product), camera)
        content, name = await read_upload(request, name)
        stem = re.sub(r"[^\w -]", "_", (name or "").removesuffix(".onnx"))[:64]
        with _refusing(422):
            path = Path(f"{stem if stem not in ('', 'model') else 'uploaded'}.onnx")
            return await run_in_threadpool(slot.load, content, path), chosen.name

    @router.post("/trigger", responses={503: {"description": "No verdict could be given. The part did not pass."}})
    async def trigger(number: Annotated[int, Query(ge=0, lt=2**63)] = 0, product: str | None = None) -> Response:
        """Inspect a frame that each camera takes from now on. The answer is the worst row, with all under `shots`."""
        if not triggers.stations:
            raise HTTPException(409, "The server has no camera. Start it with --camera, or use /predict.")
        setup_for(inspector, product, None)
        try:
            answer = await asyncio.wait_for(asyncio.wrap_future(triggers.fire(number)), triggers.timeout + 1)
        except (BlemishError, TimeoutError) as error:
            raise HTTPException(503, str(error) or "The verdict was not ready in time.") from error
        return json_response(answer.row)

    @router.put("/product")
    def change_over(name: str) -> Response:
        """Put the product of this name in force."""
        with _refusing(409):
            products.change_over(name)
        return line()

    @router.put("/model", openapi_extra=FILE_BODY)
    async def swap(
        request: Request,
        name: str | None = None,
        product: str | None = None,
        camera: str | None = None,
        new_classes: bool = False,
    ) -> Response:
        """Serve the `.onnx` file that is sent. The old model goes on until the new one has run once."""
        new, product = await uploaded(request, name, product, camera)
        return await run_in_threadpool(change, "swap", product, camera, lambda own: _swapped(own, new, new_classes))

    @router.post("/model/rollback")
    def roll_back(product: str | None = None, camera: str | None = None) -> Response:
        """Serve the model from before the last swap. A second request is refused, and does not swap again."""
        return change("rollback", product, camera, lambda m: _swapped(m, m.previous, True)._replace(previous=None))

    @router.put("/shadow", openapi_extra=FILE_BODY)
    async def set_shadow(
        request: Request, name: str | None = None, product: str | None = None, camera: str | None = None
    ) -> Response:
        """Run the `.onnx` file that is sent on the same images, for the log alone."""
        new, product = await uploaded(request, name, product, camera)
        return await run_in_threadpool(change, "shadow started", product, camera, lambda own: own._replace(shadow=new))

    @router.delete("/shadow")
    def stop_shadow(product: str | None = None, camera: str | None = None) -> Response:
        """Stop running the shadow."""
        return change("shadow stopped", product, camera, lambda own: own._replace(shadow=None))

    @router.post("/shadow/promote")
    def promote(product: str | None = None, camera: str | None = None, new_classes: bool = False) -> Response:
        """Serve the shadow."""
        return change("promotion", product, camera, lambda own: _swapped(own, own.shadow, new_classes))

    @router.delete("/baseline")
    def reset_baseline() -> Response:
        """Accept the images as they are now: the next ones become the baseline for drift."""
        inspector.drift.reset()
        return line()

    return router
