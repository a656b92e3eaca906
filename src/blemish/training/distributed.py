"""The processes that `torchrun` starts to train one model together. Alone, a process is a team of one."""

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
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """The leader alone validates, speaks and writes."""
        return self.rank == 0

    def broadcast(self, value: Value) -> Value:
        """The leader's value, for all. Clocks differ, so only one may decide by them."""
        shared = [value]
        if self.size > 1:
            distributed.broadcast_object_list(shared)
        return shared[0]

    def wait(self) -> None:
        if self.size > 1:
            distributed.barrier()

    def wrap(self, network: nn.Module) -> nn.Module:
        return cast(nn.Module, DistributedDataParallel(network)) if self.size > 1 else network


@contextmanager
def process_group(hardware: Hardware) -> Iterator[ProcessGroup]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ProcessGroup()
        return
    distributed.init_process_group("nccl" if hardware.is_gpu else "gloo")
    try:
        yield ProcessGroup(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
