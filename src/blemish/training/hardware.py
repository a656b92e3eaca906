"""Choosing the device and the precision to train in. The CUDA branches are untested."""

import ctypes
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from blemish.core.errors import BlemishError
from blemish.core.logs import get_logger

logger = get_logger(__name__)

_INSTALL = "Install a build for your card and driver from https://pytorch.org/get-started/locally/."


@dataclass(frozen=True)
class Hardware:
    """The device to train on, and whether it computes in bfloat16."""

    device: torch.device
    bfloat16: bool

    def autocast(self) -> torch.autocast:
        """Return a context in which the network runs in this hardware's precision."""
        # No weight is cast twice in a step, and a CUDA graph must not keep a cast one.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16, cache_enabled=False)

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    def replaying(self, network: nn.Module, pixels: Tensor) -> nn.Module:
        """Capture the forward and backward passes as CUDA graphs for batches like `pixels`, to save launch time."""
        with self.autocast():
            example = (self.images(pixels),)
            return cast(nn.Module, torch.cuda.make_graphed_callables(nn.Sequential(network), example, 2, True))

    def images(self, pixels: Tensor) -> Tensor:
        """Convert (B, H, W, 3) uint8 to (B, 3, H, W) float on the device, still channels-last in memory."""
        return pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2).float()

    def __str__(self) -> str:
        return f"{self.device} in {'bfloat16' if self.bfloat16 else 'float32'}"


def choose_hardware(wanted: str | None) -> Hardware:
    """Use the device that was asked for, or refuse. By default use a GPU that works, or else the CPU, and say why."""
    name, cpu = (wanted or "auto").lower(), Hardware(torch.device("cpu"), _cpu_has_bfloat16())
    if name == "cpu":
        return cpu
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    if name not in gpus and not (name in ("auto", "cuda") and gpus):
        unused = _why_card_is_unused() if not gpus else None
        if name != "auto":
            choices = f"Choose from: {', '.join(['cpu', *gpus])}."
            raise BlemishError(f"There is no device {name!r} here. {choices} {unused or ''}".strip())
        if unused:
            logger.warning(f"Using the CPU. {unused}")
        return cpu
    device = torch.device(name if name in gpus else f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
    if fault := _why_card_fails(device):
        # Under torchrun, one process on the CPU could not talk to the others.
        if name != "auto" or int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise BlemishError(f"{fault} Or pass --device cpu.")
        logger.warning(f"Using the CPU. {fault}")
        return cpu
    torch.backends.cudnn.benchmark = True  # every batch has one shape
    return Hardware(device, torch.cuda.is_bf16_supported(including_emulation=False))


def _why_card_is_unused() -> str | None:
    """Say why PyTorch sees no GPU although NVIDIA's driver is installed, or return None if it is not."""
    if not shutil.which("nvidia-smi") or "CUDA_VISIBLE_DEVICES" in os.environ:
        return None
    if torch.version.cuda is None:
        return f"There is an NVIDIA driver, but this PyTorch is CPU-only, as PyPI's is on Windows. {_INSTALL}"
    return f"There is an NVIDIA driver, but PyTorch finds no card that works with CUDA {torch.version.cuda}. {_INSTALL}"


def _why_card_fails(device: torch.device) -> str | None:
    """Try one kernel, and say why it fails, or return None. PyTorch calls a card available even without kernels."""
    try:
        _try_kernel(device)
    except RuntimeError as error:
        if is_out_of_memory(error):
            return f"{device} has no free memory. Stop the programs that use it."
        cause = str(error).partition("\n")[0]
        if "no kernel image" in cause:
            major, minor = torch.cuda.get_device_capability(device)
            cause = (
                f"the card is too old or too new for it: its compute capability is {major}.{minor}, "
                f"and this build is for {', '.join(torch.cuda.get_arch_list())}"
            )
        return f"PyTorch {torch.__version__} cannot use {device} ({cause}). {_INSTALL}"
    return None


def _try_kernel(device: torch.device) -> None:
    torch.cuda.set_device(device)
    torch.ones(1, device=device).add(1).item()


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether an error means that the GPU is full. Outside PyTorch's allocator, that is a plain error."""
    words = ("CUDA error: out of memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(word in str(error) for word in words)


def _cpu_has_bfloat16() -> bool:
    """Return whether the CPU computes bfloat16 in hardware. Emulated, it is slower than float32."""
    held_back = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    if not any(word in held_back for word in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10")):
        return False
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Stop glibc from returning each step's large buffers to the system, to be faulted in again by the next step."""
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
