"""The processes that `torchrun` starts to train one model together."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar, cast

from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from blemish.training.hardware import Hardware

Value = TypeVar("Value")


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among those that train together. Without `torchrun`, the group has one process."""

    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the main process, which alone validates, logs and writes."""
        return self.rank == 0

    def broadcast(self, value: Value) -> Value:
        """Return the main process's value in every process. Clocks differ, so only one may decide by them."""
        shared = [value]
        if self.size > 1:
            distributed.broadcast_object_list(shared)
        return shared[0]

    def wait(self) -> None:
        """Wait until every process has reached this call."""
        if self.size > 1:
            distributed.barrier()

    def wrap(self, network: nn.Module) -> nn.Module:
        """Return the network wrapped so that its gradients are averaged over the processes."""
        return cast(nn.Module, DistributedDataParallel(network)) if self.size > 1 else network


@contextmanager
def process_group(hardware: Hardware) -> Iterator[ProcessGroup]:
    """Join the other processes that `torchrun` started, if any, for as long as the context lasts."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ProcessGroup()
        return
    distributed.init_process_group("nccl" if hardware.is_gpu else "gloo")
    try:
        yield ProcessGroup(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
