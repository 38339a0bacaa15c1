"""The device, precision and memory layout that this machine runs fastest."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from common.errors import DgsegError

_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}


def _fast_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    # Emulated bfloat16 is slower than float32.
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


class Hardware:
    """Where and how networks run.

    Args:
        device: ``auto`` takes a GPU if there is one.
        precision: ``auto`` is mixed precision on CUDA and on CPUs with native bfloat16; or ``float32``.
    """

    def __init__(self, device: str | torch.device = "auto", precision: str = "auto") -> None:
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            self.device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, TypeError) as error:
            raise DgsegError(f"The device {device!r} is not available here. Pass --device cpu.") from error
        if precision not in ("auto", "float32"):
            raise DgsegError(f"precision is {precision!r}. Use 'auto' or 'float32'.")
        self.dtype = _fast_dtype(self.device) if precision == "auto" else torch.float32

    def __str__(self) -> str:
        return f"{self.device} in {str(self.dtype).removeprefix('torch.')}"

    def autocast(self) -> AbstractContextManager[Any]:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)

    def place(self, network: nn.Module) -> None:
        network.to(self.device)
        for parameter in network.parameters():
            parameter.data = self.lay_out(parameter.data)

    def lay_out(self, tensor: Tensor) -> Tensor:
        return tensor.contiguous(memory_format=_LAYOUTS.get(tensor.dim(), torch.contiguous_format))
