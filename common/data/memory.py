"""Keeping what has been read and preprocessed, so that a run, or all runs of a benchmark, do that work once."""

import hashlib
import io
import pickle
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from common.errors import DgsegError

Value = TypeVar("Value")


def as_bytes(limit_gb: Any) -> float:
    if not isinstance(limit_gb, int | float):
        raise DgsegError(f"cache_limit_gb is {limit_gb!r}. Give a plain number of gigabytes.")
    return limit_gb * 1e9


class Memory:
    """Values under keys, until their arrays take ``free_bytes``. Whatever comes later is made again each time.

    Example:
        ``Memory(2e9).recall(path, lambda: read_scan(path, "ct"))``
    """

    def __init__(self, free_bytes: float = 0.0) -> None:
        self.free_bytes = free_bytes
        self._kept: dict[Hashable, Any] = {}

    def recall(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """The value is shared, so it must not be changed. One whose key is None is never kept."""
        if key in self._kept:
            return self._kept[key]
        value = make()
        if key is not None and (size := _bytes_in(value)) < self.free_bytes:
            self.free_bytes -= size
            self._kept[key] = value
        return value

    def holds(self, key: Hashable, value: Any) -> bool:
        return self._kept.get(key) is value

    def __deepcopy__(self, _: Any) -> "Memory":
        return self  # A predictor is copied for each thread.


class _WithoutMemories(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        return "memory" if isinstance(value, Memory) else None


def signature(transform: Any) -> bytes | None:
    """Equal only for transforms that are alike in every setting. None if that cannot be told, as of a lambda."""
    stream = io.BytesIO()
    pickler = _WithoutMemories(stream)
    pickler.fast = True  # Otherwise the bytes depend on which equal values are one object.
    try:
        pickler.dump(transform)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, RecursionError):
        return None
    return hashlib.sha256(stream.getbuffer()).digest()


def _bytes_in(value: Any) -> int:
    """Of an array, a scan, a mask, or a dictionary of arrays."""
    arrays = value.values() if isinstance(value, dict) else [value, *getattr(value, "__dict__", {}).values()]
    return sum(getattr(array, "nbytes", 0) for array in arrays)
