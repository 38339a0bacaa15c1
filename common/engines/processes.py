"""Training in several processes, as ``torchrun`` starts them. With one process, nothing here does any work."""

import logging
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed

from common.engines.hardware import choose_device
from common.errors import DgsegError

Value = TypeVar("Value")

# One machine may still be reading its cases when another is ready for the first step.
_PATIENCE = timedelta(hours=2)


def join_processes(device: str = "auto") -> None:
    """Connect to the other processes of ``torchrun``: by NCCL with a GPU each, or by Gloo on CPUs."""
    if "LOCAL_RANK" not in os.environ or _joined():
        return
    backend = "gloo"
    local_rank, gpus = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
    own_gpu = f"cuda:{local_rank}" if local_rank < gpus else "cuda"
    on_gpu = choose_device(own_gpu if device == "cuda" else device, own_gpu).type == "cuda"
    if on_gpu:
        if ":" in device or local_rank >= gpus:
            raise DgsegError(
                f"Each process needs a GPU of its own, and this machine shows {gpus}. Leave out --device, choose the "
                "GPUs with CUDA_VISIBLE_DEVICES, and start no more processes than GPUs."
            )
        torch.cuda.set_device(local_rank)
        backend = "cpu:gloo,cuda:nccl"
    distributed.init_process_group(backend, timeout=_PATIENCE)
    if len(set(from_all(on_gpu))) > 1:
        raise DgsegError(
            "Only some of the processes have a GPU that torch can run on. Choose those GPUs with "
            "CUDA_VISIBLE_DEVICES and start one process for each, or pass --device cpu."
        )
    if not is_first():
        logging.getLogger("common").setLevel(logging.ERROR)


def leave_processes() -> None:
    if _joined():
        distributed.destroy_process_group()


def require_joined() -> None:
    """Unjoined, each process would train alone on the same batches."""
    if int(os.environ.get("WORLD_SIZE", 1)) > count():
        raise DgsegError(
            "Several processes were started without the overlay that joins them. Pass "
            "--config_file \"['.../train.json','.../multi_gpu_train.json']\"."
        )


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def count() -> int:
    return distributed.get_world_size() if _joined() else 1


def rank() -> int:
    return distributed.get_rank() if _joined() else 0


def is_first() -> bool:
    """Whether this is the one process that reads and writes the run's folder."""
    return rank() == 0


def from_first(value: Value) -> Value:
    """The first process's ``value``."""
    values = [value]
    if count() > 1:
        distributed.broadcast_object_list(values)
    return values[0]


def from_all(value: Value) -> list[Value]:
    """Every process's ``value``, in order of rank."""
    values = [value] * count()
    if count() > 1:
        distributed.all_gather_object(values, value)
    return values


def copy_from_first(tensors: Sequence[Tensor]) -> None:
    if count() > 1:
        for tensor in tensors:
            sent = tensor.detach().contiguous()
            distributed.broadcast(sent, 0)
            tensor.detach().copy_(sent)


def average(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its mean over the processes, in one exchange."""
    if count() > 1:
        joined = torch.cat([tensor.flatten() for tensor in tensors]).div_(count())
        distributed.all_reduce(joined)
        for tensor, mean in zip(tensors, joined.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))
