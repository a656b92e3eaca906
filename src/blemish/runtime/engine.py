"""Running an ONNX graph on the CPU with OpenVINO."""

import threading
from typing import Any, Protocol

from blemish.core.arrays import Floats, Pixels
from blemish.core.threads import usable_cores

# OpenVINO's bindings let go of the interpreter lock while they fill a static table on first use. A second thread that
# arrives then waits for the table while holding that lock, and both hang. So each thread's first run takes its turn.
_first_use = threading.Lock()


class NotAModelError(Exception):
    pass


class Engine(Protocol):
    def run(self, pixels: Pixels, one_core: bool = False) -> list[Floats]: ...


class _Request:
    """One thread's input and output buffers."""

    def __init__(self, compiled: Any) -> None:
        self._request = compiled.create_infer_request()
        self._input = self._request.get_input_tensor().data[0]
        self._outputs = [tensor.data[0] for tensor in self._request.output_tensors]

    def run(self, pixels: Pixels) -> list[Floats]:
        self._input[:] = pixels
        self._request.infer(share_outputs=True)
        return [output.copy() for output in self._outputs]


class OpenVinoEngine:
    """Safe to call from many threads."""

    def __init__(self, content: bytes) -> None:
        import openvino  # here, so that a machine that only trains can do without it

        self._core = openvino.Core()
        try:
            # From memory, so that a file cannot name other files to be read as its weights.
            self._graph = self._core.read_model(content)
        except RuntimeError as error:
            raise NotAModelError from error
        self._compiled: dict[bool, Any] = {}
        self._local = threading.local()

    def metadata(self, key: str) -> str | None:
        place = ["framework", key]
        try:
            return str(self._graph.get_rt_info(place).astype(str)) if self._graph.has_rt_info(place) else None
        except UnicodeDecodeError:  # damaged: the caller's parser says so
            return ""

    def run(self, pixels: Pixels, one_core: bool = False) -> list[Floats]:
        """The outputs for one image, without their batch axis.

        All cores on one image give the soonest answer; one core each on several images gives the most answers.
        """
        requests: dict[str, _Request] = vars(self._local)
        key = str(one_core)
        if key in requests:
            return requests[key].run(pixels)
        with _first_use:
            requests[key] = request = _Request(self._compile(one_core))
            return request.run(pixels)

    def _compile(self, one_core: bool) -> Any:
        if one_core not in self._compiled:
            settings = {
                # Left alone, OpenVINO computes in bfloat16 where it can, which shifts boxes by whole pixels.
                "INFERENCE_PRECISION_HINT": "f32",
                "ENABLE_CPU_PINNING": False,
                "PERFORMANCE_HINT": "THROUGHPUT" if one_core else "LATENCY",
            }
            if one_core:
                settings |= {"NUM_STREAMS": usable_cores(), "INFERENCE_NUM_THREADS": usable_cores()}
            self._compiled[one_core] = self._core.compile_model(self._graph, "CPU", settings)
        return self._compiled[one_core]
