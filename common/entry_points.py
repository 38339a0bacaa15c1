"""Settings of the whole process. Only dgseg's own commands make them, as another program's process is not ours."""

import atexit
import ctypes
import functools
import gc
import logging
import platform
import sys
from types import TracebackType

from common.errors import user_error

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_MANY_MODULES = 50


def set_up_command() -> None:
    """For ``dgseg`` and the processes that it starts."""
    keep_freed_memory()
    spare_imports_from_collection()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("common").setLevel(logging.INFO)
    logging.getLogger("ignite").setLevel(logging.CRITICAL)  # It would repeat each error, twice.


def set_up_bundle_runner() -> None:
    """For ``python -m monai.bundle``, alone or under torchrun. Inside any other program it does nothing."""
    started_as = getattr(sys.modules["__main__"], "__spec__", None)
    if started_as and started_as.name == "monai.bundle.__main__":
        keep_freed_memory()
        spare_imports_from_collection()
        sys.excepthook = _show_user_errors_plainly


def keep_freed_memory() -> None:
    """Have glibc keep freed memory. It hands each large tensor back, and faulting it in again can take half a step.

    Example:
        >>> from common.entry_points import keep_freed_memory
        >>> keep_freed_memory()  # Once, at the start of a program that trains or segments on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


@functools.cache
def spare_imports_from_collection() -> None:
    """The garbage collector would visit all that torch and MONAI define again and again, for a third of a short run."""
    loaded = 0

    def freeze_after_imports(phase: str, info: dict[str, int]) -> None:
        nonlocal loaded
        if phase == "stop" and info["generation"] > 0 and len(sys.modules) > loaded + _MANY_MODULES:
            loaded = len(sys.modules)
            gc.freeze()

    gc.callbacks.append(freeze_after_imports)
    atexit.register(gc.freeze)


def _show_user_errors_plainly(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    if cause := user_error(error):
        print(f"dgseg: {cause}", file=sys.stderr)
    elif kind is KeyboardInterrupt:
        print("dgseg: Interrupted. The same command goes on from what was saved.", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, trace)
