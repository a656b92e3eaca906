"""Executors: applying one function to many images, in order, on this machine's cores or on a Dask cluster."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from blemish.core.arrays import Pixels
from blemish.core.errors import BlemishError, UnreadableImageError
from blemish.core.images import read_bytes
from blemish.core.threads import map_in_runs
from blemish.inference.model import Model

Outcome = TypeVar("Outcome")
Source = str | bytes | Pixels | UnreadableImageError
BatchFunction = Callable[[Model, list[tuple[str, Source]]], list[Outcome]]
"""Takes a model and a list of (name, image) pairs, and returns an outcome for each. Dask must be able to import it."""

_CHUNK_IMAGES, _CHUNK_BYTES = 32, 2 * 2**20
_CHUNKS_PER_THREAD = 3
_PATIENCE_SECONDS, _POLL_SECONDS = 60, 0.005
_REMEDY = "Check that its workers run this version of Blemish, then pass --resume."


def spread(
    model: Model,
    function: BatchFunction[Outcome],
    images: Iterable[tuple[str, Source]],
    scheduler: str | None,
    are_files: bool = True,
) -> Iterator[Outcome]:
    """Apply a function to batches of (name, image) pairs, and yield one outcome for each image, in order.

    `scheduler` is a Dask scheduler's address, or None for this machine's cores. With `are_files`, local images are
    batched; without it, each is handled as soon as it arrives.
    """
    if scheduler is None:
        return map_in_runs(lambda run: function(model, run), images, are_files)
    if not model.content:
        raise BlemishError("A cluster runs the model file on its CPUs. Leave out --device or --scheduler.")
    from distributed import Client

    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BlemishError(f"No Dask scheduler answers at {scheduler}. Start one, or correct the address.") from error
    return _on_cluster(client, model, function, images)


def _on_cluster(
    client: Any, model: Model, function: BatchFunction[Outcome], images: Iterable[tuple[str, Source]]
) -> Iterator[Outcome]:
    """Run the function on a Dask cluster. Files travel as bytes, so workers need no shared disk."""
    with client:
        with _reporting_cluster_errors():
            content = client.submit(bytes, model.content, key=f"blemish-model-{model.checksum}")
        pending: deque[Any] = deque()
        most = 0
        for chunk in _chunks(images):
            with _reporting_cluster_errors():
                arguments = (content, (model.bit_depth, model.tile, model.mm_per_pixel), function, _OpaqueChunk(chunk))
                pending.append(client.submit(_run_chunk, *arguments, pure=False))
                if len(pending) >= most and not pending[0].done():  # before each wait, since workers come and go
                    most = _CHUNKS_PER_THREAD * max(2, sum(client.nthreads().values()))
            while pending and (len(pending) >= most or pending[0].done()):
                yield from _wait_for(client, pending.popleft())
        while pending:
            yield from _wait_for(client, pending.popleft())


@contextmanager
def _reporting_cluster_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever a worker raised, or the loss of the scheduler
        raise BlemishError(f"The cluster failed: {error!r}. {_REMEDY}") from error


class _OpaqueChunk:
    """A wrapper that keeps Dask from searching a chunk's names and tuples for task keys."""

    def __init__(self, images: list[tuple[str, Source]]) -> None:
        self.images = images


def fetched(source: Source) -> Source:
    """Replace a path with its file's bytes, or with the error from reading it. Return any other source as it is."""
    try:
        return read_bytes(source) if isinstance(source, str | os.PathLike) else source
    except UnreadableImageError as error:
        return error


def _chunks(images: Iterable[tuple[str, Source]]) -> Iterator[list[tuple[str, Source]]]:
    """Read the files, and group them into chunks that are worth one task each."""
    chunk: list[tuple[str, Source]] = []
    size = 0
    for name, source in images:
        source = fetched(source)
        size += len(source) if isinstance(source, bytes) else getattr(source, "nbytes", 0)
        chunk.append((name, source))
        if len(chunk) >= _CHUNK_IMAGES or size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _wait_for(client: Any, future: Any) -> Any:
    """Return a future's result, waiting for as long as the cluster has workers. Dask repeats a lost worker's tasks."""
    with _reporting_cluster_errors():
        while True:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not future.done() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)  # Dask's own wait is on a lock, which Ctrl-C cannot break on Windows
            try:
                if future.done():
                    return future.result(_PATIENCE_SECONDS)  # its worker may be lost before it is fetched
            except TimeoutError:
                if future.status == "error":  # the function's own, which no waiting mends
                    raise
            if not client.nthreads():
                break
    raise BlemishError(f"The cluster has no workers. {_REMEDY}")


@lru_cache(maxsize=2)
def _model(content: bytes, bit_depth: int | None, tile: int | None, mm_per_pixel: float | None) -> Model:
    return Model.parse(content, Path("model.onnx"), bit_depth, tile).at_scale(mm_per_pixel)


def _run_chunk(
    content: bytes, options: tuple[Any, ...], function: BatchFunction[Outcome], chunk: _OpaqueChunk
) -> list[Outcome]:
    return function(_model(content, *options), chunk.images)
