"""Choosing the device and the precision to train in. The CUDA branches are untested."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from blemish.core.errors import BlemishError


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool

    def autocast(self) -> torch.autocast:
        # No weight is cast twice in a step, and a CUDA graph must not keep a cast one.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16, cache_enabled=False)

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def replaying(self, network: nn.Module, pixels: Tensor) -> nn.Module:
        """Both passes as CUDA graphs, for batches like `pixels`. A GPU runs small layers sooner than Python asks."""
        with self.autocast():
            example = (self.images(pixels),)
            return cast(nn.Module, torch.cuda.make_graphed_callables(nn.Sequential(network), example, 2, True))

    def images(self, pixels: Tensor) -> Tensor:
        """(B, H, W, 3) uint8 to (B, 3, H, W) float on the device, still channels-last in memory."""
        return pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2).float()

    def __str__(self) -> str:
        return f"{self.device} in {'bfloat16' if self.bfloat16 else 'float32'}"


def choose_hardware(wanted: str | None) -> Hardware:
    name = ("cuda" if torch.cuda.is_available() else "cpu") if wanted in (None, "auto") else str(wanted).lower()
    if name == "cpu":
        return Hardware(torch.device("cpu"), _cpu_has_bfloat16())
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in gpus and not (name == "cuda" and gpus):
        raise BlemishError(f"There is no device {name!r} here. Choose from: {', '.join(['cpu', *gpus])}.")
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
    torch.cuda.set_device(device)
    torch.backends.cudnn.benchmark = True  # every batch has one shape
    return Hardware(device, torch.cuda.is_bf16_supported(including_emulation=False))


def _cpu_has_bfloat16() -> bool:
    """In hardware; emulated, it is slower than float32."""
    held_back = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    if not any(word in held_back for word in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10")):
        return False
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Stops glibc from returning each step's large buffers to the system, to be faulted in again by the next step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    trim_threshold, most_mappings = -1, -4  # M_TRIM_THRESHOLD and M_MMAP_MAX in malloc.h
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(most_mappings, 0)
    try:
        yield
    finally:
        libc.mallopt(trim_threshold, 2**26)
        libc.mallopt(most_mappings, 2**16)
        libc.malloc_trim(0)
