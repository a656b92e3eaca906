"""Running a network in PyTorch as the model file would. The CUDA branches are untested."""

from queue import SimpleQueue

import torch
from torch import Tensor

from blemish.core.arrays import Floats, Pixels, Size
from blemish.deploy.wrapper import DeployedNetwork
from blemish.inference.engine import Engine
from blemish.models.base import Network

_IMAGES_AT_ONCE = 4


def torch_engine(network: Network, size: Size, device: torch.device) -> Engine:
    """Return an engine that runs the fused network, in half precision on a GPU. Threads may share it."""
    deployed = DeployedNetwork(network.fused(), size).eval()
    deployed.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if device.type == "cuda" and network.is_static:
        return _RunnerPool([_CudaGraphRunner(deployed, device) for _ in range(_IMAGES_AT_ONCE)])
    return _RunnerPool([_Runner(deployed, device)])


class _Runner:
    def __init__(self, deployed: DeployedNetwork, device: torch.device) -> None:
        self._deployed, self._device = deployed, device

    def _outputs(self, pixels: Tensor) -> list[Tensor]:
        halving = torch.autocast("cuda", torch.half, enabled=self._device.type == "cuda", cache_enabled=False)
        with torch.no_grad(), halving:
            return [output[0] for output in self._deployed(pixels[None].to(self._device, non_blocking=True))]

    def run(self, pixels: Pixels) -> list[Floats]:
        return [output.cpu().numpy() for output in self._outputs(torch.tensor(pixels))]


class _CudaGraphRunner(_Runner):
    """A runner that replays one CUDA graph, since launching the layers one by one takes longer than they run."""

    def __init__(self, deployed: DeployedNetwork, device: torch.device) -> None:
        super().__init__(deployed, device)
        self._stream, self._graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
        pixels = torch.zeros(*deployed.size[::-1], 3, dtype=torch.uint8).pin_memory()
        torch.cuda.synchronize(device)
        with torch.cuda.stream(self._stream):  # also lets cuDNN choose its kernels, which a graph cannot
            results = [output.cpu().pin_memory() for output in self._outputs(pixels)]
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            for result, output in zip(results, self._outputs(pixels), strict=True):
                result.copy_(output, non_blocking=True)
        self._pixels, self._results = pixels.numpy(), [result.numpy() for result in results]

    def run(self, pixels: Pixels) -> list[Floats]:
        self._pixels[:] = pixels
        with torch.cuda.stream(self._stream):
            self._graph.replay()
        self._stream.synchronize()
        return [result.copy() for result in self._results]


class _RunnerPool:
    """An engine that lends each of its runners to one thread at a time."""

    def __init__(self, runners: list[_Runner]) -> None:
        self._free: SimpleQueue[_Runner] = SimpleQueue()
        for runner in runners:
            self._free.put(runner)

    def run(self, pixels: Pixels, one_core: bool = False) -> list[Floats]:
        runner = self._free.get()
        try:
            return runner.run(pixels)
        finally:
            self._free.put(runner)
