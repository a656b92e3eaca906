"""Running an ONNX graph on the CPU with OpenVINO."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any, Protocol

import numpy as np

from blemish.core.arrays import Floats, Pixels
from blemish.core.threads import usable_cores
from blemish.inference.model_file import OUTSIDE_WEIGHTS

# OpenVINO's bindings let go of the interpreter lock while they fill a static table on first use. A second thread that
# arrives then waits for the table while holding that lock, and both hang. So first runs take turns.
_first_use = threading.Lock()
_KEPT_MEMORY = 24 * 2**20

BATCH = 8
"""At 128 pixels, batches of this size save a seventh of the network's time. Larger images gain little."""
_MOST_PIXELS_IN_BATCHES = 192 * 192
_BATCHES_AFTER = 500
"""How many images each core runs singly first. Compiling for batches would cost a shorter job more than it saved."""


class NotAModelError(Exception):
    """The bytes are not an ONNX model that can safely be loaded."""


class Engine(Protocol):
    """Anything that runs a network on one image."""

    def run(self, pixels: Pixels, one_core: bool = False) -> list[Floats]:
        """Return the network's outputs, without their batch axis, for one (height, width, 3) image."""


class _Request:
    """A compiled network with its input and output buffers."""

    def __init__(self, compiled: Any) -> None:
        self._request = compiled.create_infer_request()
        self._input = self._request.get_input_tensor().data
        self._outputs = [tensor.data for tensor in self._request.output_tensors]

    def run(self, images: Sequence[Pixels]) -> list[list[Floats]]:
        """Return the outputs for each of as many images as the network was compiled for."""
        for place, pixels in enumerate(images):
            self._input[place] = pixels
        self._request.infer(share_outputs=True)
        outputs = [output.copy() for output in self._outputs]
        return [[output[place, ...] for output in outputs] for place in range(len(images))]


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    requests: dict[int, _Request] = field(default_factory=dict)
    """By the number of images that each takes."""


class OpenVinoEngine:
    """An ONNX model that OpenVINO runs on the CPU. Threads may share one."""

    def __init__(self, content: bytes) -> None:
        import openvino  # here, so that a machine that only trains can do without it

        if OUTSIDE_WEIGHTS in content:  # OpenVINO would read whichever file is named there
            raise NotAModelError
        self._core = openvino.Core()
        try:
            self._graph = self._core.read_model(content)
        except RuntimeError as error:
            raise NotAModelError from error
        self._per_core, self._all_cores = [_Slot() for _ in range(usable_cores())], [_Slot()]
        self._local, self._turns = threading.local(), count()
        self._images_run, self._trying_batches = 0, threading.Lock()
        self._batches_work: bool | None = None
        # Once glibc has freed a block this large, it keeps freed images for the next, in place of faulting them in.
        bytes(_KEPT_MEMORY)

    def metadata(self, key: str) -> str | None:
        """Return an entry of the model's metadata: None if it is missing, and "" if it is not text."""
        place = ["framework", key]
        try:
            return str(self._graph.get_rt_info(place).astype(str)) if self._graph.has_rt_info(place) else None
        except UnicodeDecodeError:  # damaged: the caller's parser says so
            return ""

    def run(self, pixels: Pixels, one_core: bool = False) -> list[Floats]:
        """Return the outputs for one (height, width, 3) image, without their batch axis.

        All cores on one image give the soonest answer; one core each on several images gives the most answers.
        """
        return self._run([pixels], one_core)[0]

    def run_each(self, images: Sequence[Pixels], one_core: bool) -> list[list[Floats]]:
        """Return exactly what `run` would for each image. In a long job, small images are run in batches."""
        self._images_run += len(images)
        is_long = one_core and len(images) >= BATCH and self._images_run > _BATCHES_AFTER * len(self._per_core)
        batched = len(images) - len(images) % BATCH if is_long and self._can_batch() else 0
        runs = [images[start : start + BATCH] for start in range(0, batched, BATCH)]
        runs += ([pixels] for pixels in images[batched:])
        return [outputs for run in runs for outputs in self._run(run, one_core)]

    def _can_batch(self) -> bool:
        with self._trying_batches:
            if self._batches_work is None:
                self._batches_work = self._try_batches()
            return self._batches_work

    def _try_batches(self) -> bool:
        """Say whether batches pay, and give to the last bit what single images do, with this graph on this CPU."""
        _, height, width, _ = self._graph.input().shape
        if height * width > _MOST_PIXELS_IN_BATCHES:
            return False
        noise = np.random.default_rng(0).integers(0, 32, (height, width, 3), np.uint8)
        images = [noise * (number + 1) for number in range(BATCH)]
        try:
            together = self._run(images, True)
        except (RuntimeError, IndexError):  # the graph is written for one image in a way that cannot be undone
            return False
        alone = (self.run(pixels, True) for pixels in images)
        return all(map(np.array_equal, chain(*together), chain(*alone)))

    def _run(self, images: Sequence[Pixels], one_core: bool) -> list[list[Floats]]:
        slots = self._per_core if one_core else self._all_cores
        # A thread keeps to one copy, whose weights are then in its core's cache, unless that one is busy.
        own = getattr(self._local, "slot", None)
        if own is None:
            own = self._local.slot = next(self._turns)
        slot = slots[own % len(slots)]
        if slot.lock.locked():
            slot = next((other for other in slots if not other.lock.locked()), slot)
        with slot.lock:
            if request := slot.requests.get(len(images)):
                return request.run(images)
            with _first_use:
                request = slot.requests[len(images)] = _Request(self._compile(one_core, len(images)))
                return request.run(images)

    def _compile(self, one_core: bool, batch: int) -> Any:
        """Compile the graph. Each core gets its own copy, since streams of one copy would hand work between threads."""
        settings = {
            # Left alone, OpenVINO computes in bfloat16 where it can, which shifts boxes by whole pixels.
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_CPU_PINNING": False,
            **({"NUM_STREAMS": 1, "INFERENCE_NUM_THREADS": 1} if one_core else {"PERFORMANCE_HINT": "LATENCY"}),
        }
        return self._core.compile_model(self._graph if batch == 1 else _for_batch(self._graph, batch), "CPU", settings)


def run_each(engine: Engine, images: Sequence[Pixels], one_core: bool) -> list[list[Floats]]:
    """Return the network's outputs for each image, in the quickest way that the engine has."""
    if isinstance(engine, OpenVinoEngine):
        return engine.run_each(images, one_core)
    return [engine.run(pixels, one_core) for pixels in images]


def _for_batch(graph: Any, batch: int) -> Any:
    """Return a copy of a graph for one image that takes `batch` images."""
    from openvino import opset13

    graph = graph.clone()
    for node in graph.get_ops():
        if node.get_type_name() == "Reshape" and list(node.get_input_shape(0))[:1] == list(node.shape)[:1] == [1]:
            shape = [0, *list(node.shape)[1:]]  # 0 keeps the length of that axis
            node.output(0).replace(opset13.reshape(node.input_value(0), shape, special_zero=True).output(0))
    graph.reshape([batch, *list(graph.input().shape)[1:]])
    return graph
