"""The device, precision and memory layout that this machine runs fastest."""

import logging
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability

from common.errors import DgsegError

logger = logging.getLogger(__name__)

_LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}


def choose_device(device: str | torch.device = "auto", gpu: str = "cuda") -> torch.device:
    """The device that was named, which must work. For ``auto`` it is ``gpu`` if that works, and else the CPU."""
    if device == "auto":
        device = gpu if torch.cuda.is_available() and _is_usable(gpu) else "cpu"
    elif fault := _fault(device):
        raise DgsegError(f"The device {str(device)!r} is not available here ({fault}). Pass --device cpu.")
    return torch.empty(0, device=device).device


def usable_gpus() -> list[str]:
    return [gpu for index in range(torch.cuda.device_count()) if _is_usable(gpu := f"cuda:{index}")]


def _is_usable(gpu: str) -> bool:
    if fault := _fault(gpu):
        logger.warning(
            f"The GPU {gpu!r} is passed over, as torch {torch.__version__} cannot run on it ({fault}). With no other, "
            "the CPU is used. To use this GPU, install a build of torch that supports it."
        )
    return not fault


def _fault(device: str | torch.device) -> str | None:
    """Why no work can be done on ``device``. torch lists a GPU, and allocates on it, even with no kernels for it."""
    try:
        ones = torch.ones(1, 1, 3, 3, device=device)
        if ones.device.type == "cuda":
            # cuDNN has kernels of its own, and an error may show only once a value is read back.
            torch.conv2d(ones, ones).item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        return str(error).strip().partition("\n")[0][:200] or type(error).__name__
    return None


def _has_native_bfloat16() -> bool:
    """The first is what the CPU has. The second is what torch uses of it, which ATEN_CPU_CAPABILITY can limit."""
    return torch.cpu.get_capabilities().get("avx512_bf16", False) and "AVX512" in get_cpu_capability()


def _fast_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    # Emulated bfloat16 is slower than float32.
    native = device.type == "cpu" and _has_native_bfloat16()
    return torch.bfloat16 if native else torch.float32


class Hardware:
    """Where and how networks run.

    Args:
        device: ``auto`` takes the GPU if torch can run on it, and else the CPU.
        precision: ``auto`` is mixed precision on CUDA and on CPUs with native bfloat16; or ``float32``.

    Example:
        >>> str(Hardware("cpu", "float32"))
        'cpu in float32'
    """

    def __init__(self, device: str | torch.device = "auto", precision: str = "auto") -> None:
        self.device = choose_device(device)
        if precision not in ("auto", "float32"):
            raise DgsegError(f"precision is {precision!r}. Use 'auto' or 'float32'.")
        self.precision = precision
        self.dtype = _fast_dtype(self.device) if precision == "auto" else torch.float32

    def __str__(self) -> str:
        return f"{self.device} in {str(self.dtype).removeprefix('torch.')}"

    @property
    def fuses_layers(self) -> bool:
        """Whether prediction can use the kernels of :mod:`common.networks.frozen`."""
        return self.device.type == "cpu" and torch.backends.mkldnn.is_available() and "AVX" in get_cpu_capability()

    def autocast(self) -> AbstractContextManager[Any]:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)

    def place(self, network: nn.Module) -> None:
        network.to(self.device)
        if self.device.type == "cuda":
            self._set_up_cuda()
        for parameter in network.parameters():
            parameter.data = self.lay_out(parameter.data)

    def _set_up_cuda(self) -> None:
        """torch keeps these settings for the whole process, and the backward pass reads them too."""
        if not torch.backends.cudnn.deterministic:
            torch.backends.cudnn.benchmark = True
        if self.dtype == torch.float32:
            # TF32, the default for convolutions, keeps only 10 of float32's 23 bits.
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    def lay_out(self, tensor: Tensor) -> Tensor:
        layout = _LAYOUTS.get(tensor.dim(), torch.contiguous_format)
        # With one channel, `contiguous` changes nothing, and the first layers would then leave this layout.
        return tensor.to(memory_format=layout).contiguous(memory_format=layout)
