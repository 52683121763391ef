"""The few collective steps that `torchrun` jobs need. Each also works in a single process."""

import atexit
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from monai_mvfusion.errors import InputError

T = TypeVar("T")


def join_group() -> None:
    """Join the other processes, if `torchrun` started this one."""
    if "RANK" in os.environ and "MASTER_ADDR" in os.environ and not dist.is_initialized():
        # Tensors on the CPU always travel by gloo, and NCCL starts only when one on a GPU is sent.
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and dist.is_nccl_available() else "gloo"
        # A shard of a large archive can end hours before another.
        dist.init_process_group(backend, timeout=timedelta(hours=24))
        atexit.register(dist.destroy_process_group)
        if torch.cuda.is_available():  # with --device cpu there may be more processes than GPUs
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def gather(value: T) -> list[T]:
    """Every process's value, in rank order."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def from_leader(work: Callable[[], T]) -> T:
    """Run `work` in the first process only. All get its result, or its complaint."""
    if world_size() == 1:
        return work()
    outcome: list[Any] = [None]
    if rank() == 0:
        try:
            outcome = [work()]
        except (InputError, OSError) as error:
            outcome = [error]
    dist.broadcast_object_list(outcome)
    if isinstance(outcome[0], InputError | OSError):
        raise outcome[0]
    return outcome[0]


def parallelise(network: torch.nn.Module, device: torch.device, *, thaws: bool = False) -> torch.nn.Module:
    """Wrap for DDP, with batch norm synchronised where PyTorch can do that, on CUDA.

    Args:
        thaws: some parameters take no part in the first epochs, and do later.
    """
    if not dist.is_initialized():
        raise InputError("multi_gpu_train.json needs torchrun. Leave it out to train in one process.")
    if device.type == "cuda":
        from timm.layers import convert_sync_batchnorm  # PyTorch's drops the activation in EfficientNet's batch norms

        network = convert_sync_batchnorm(network)
    devices = [device] if device.type == "cuda" else None
    return torch.nn.parallel.DistributedDataParallel(network, device_ids=devices, find_unused_parameters=thaws)


def unwrap(network: torch.nn.Module) -> Any:
    """The network inside DDP and `Trainee`."""
    return unwrap(network.get_submodule("module")) if hasattr(network, "module") else network
