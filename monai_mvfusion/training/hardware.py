"""Device, precision, memory layout and thread counts, chosen from what the machine has."""

import ctypes
import logging
import os
import platform
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import torch
from monai.inferers import Inferer
from torch.backends import cudnn

from monai_mvfusion import console
from monai_mvfusion.errors import InputError, check_choice
from monai_mvfusion.parallel import usable_cores
from monai_mvfusion.training import distributed

logger = logging.getLogger(__name__)

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    cores: int
    is_automatic: bool = False  # whether the user left the precision to us

    @classmethod
    def choose(cls, device: str | torch.device = "auto", precision: str = "auto") -> Self:
        """The fastest choice for whatever is "auto"."""
        check_choice("--precision", precision, ["auto", *PRECISIONS])
        chosen = _device(device)
        if distributed.world_size() > 1 and chosen.type == "cuda" and chosen != best_device():
            raise InputError("Under torchrun each process takes its own GPU. Choose them with CUDA_VISIBLE_DEVICES.")
        if console.owns_process:
            tune_process()
        cores = max(1, usable_cores() // _processes())
        if precision == "auto":
            return cls(chosen, _fastest_dtype(chosen), cores, is_automatic=True)
        return cls(chosen, PRECISIONS[precision], cores)

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def scales_gradients(self) -> bool:
        """Float16 gradients underflow without a scaler, which MONAI's trainer adds with `amp=True`."""
        return self.is_cuda and self.dtype == torch.float16

    def full_float32(self) -> AbstractContextManager:
        """A block in which cuDNN does not round to TF32: float32 is what other precisions are held to."""
        if not self.is_cuda:
            return nullcontext()
        return cudnn.flags(cudnn.enabled, cudnn.benchmark, deterministic=cudnn.deterministic, allow_tf32=False)

    def place(self, network: torch.nn.Module) -> torch.nn.Module:
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def scoring_batch(self, image_size: tuple[int, int]) -> int:
        """Breasts a step: enough to fill a GPU, or to keep every core of a CPU busy."""
        return min(max(2**23 // (image_size[0] * image_size[1]), 1), 32)


class AutocastInferer(Inferer):
    """Run a network in the hardware's precision. The engines' own `amp` does nothing on a CPU."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
        dtype = self.hardware.dtype
        with torch.autocast(inputs.device.type, dtype, enabled=dtype != torch.float32):
            return network(inputs, *args, **kwargs)


def best_device() -> torch.device:
    """The process's current GPU if PyTorch can compute on it, and otherwise the CPU."""
    if torch.cuda.is_available() and _is_usable(gpu := torch.device("cuda", torch.cuda.current_device())):
        return gpu
    return torch.device("cpu")


@cache
def _is_usable(gpu: torch.device) -> bool:
    try:
        _run_a_kernel(gpu)
    except RuntimeError as error:
        logger.warning(f"This PyTorch cannot compute on {gpu}, so the default is the CPU. {str(error).splitlines()[0]}")
        return False
    return True


def _run_a_kernel(device: torch.device) -> None:
    """Reserving memory is no test: that also works on a GPU for which PyTorch has no kernels."""
    torch.ones(1, device=device).add(1).item()


def _device(name: str | torch.device) -> torch.device:
    try:
        device = best_device() if name == "auto" else torch.device(name)
        _run_a_kernel(device)
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"--device {name} is not available here. Use auto, cpu or a GPU such as cuda:0.") from error
    return torch.device("cuda", torch.cuda.current_device()) if device == torch.device("cuda") else device


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    # Emulated bf16 is about nine times slower than fp32, so only native instructions count.
    native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if native else torch.float32


def _processes() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def tune_process() -> None:
    """Set the whole process's threads, cuDNN and allocator for speed. Our commands do; a Python caller may."""
    # PyTorch counts the host's cores, of which a container may own few.
    torch.set_num_threads(max(1, min(usable_cores() // _processes(), torch.get_num_threads())))
    cudnn.benchmark = True
    # Stop glibc from returning each step's large buffers to the kernel, which must then zero them again.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(arena_max, 1)
