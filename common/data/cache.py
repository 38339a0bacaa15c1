"""Preprocessed training cases: in memory up to a limit, and on disk beyond it."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from tqdm import tqdm

from common.data.memory import Memory, as_bytes, signature
from common.data.survey import READERS

_FOREGROUND_POINTS = 512


@dataclass(frozen=True)
class _Spilled:
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class CaseCache:
    """A data set whose items hold ``image`` (float16), ``label``, ``site`` and ``foreground`` coordinates.

    Each case is preprocessed once, on first use of any. Cases past the limit go to a file that has no
    name, so that it vanishes with the process, and are mapped only while they are read.

    Args:
        data: a MONAI data list with ``image`` and ``label`` paths and, optionally, ``site`` names.
        limit_gb: the most memory that the cached pixels may take.
        spill_dir: where the file goes. The system's temporary folder, the default, may itself be memory.
        wrap: makes from ``transform`` what is really called, such as ``common.transforms.AlignedPreprocessing``.
        memory: of other data sets, whose cases serve this one where their ``transform`` was the same.
    """

    def __init__(
        self,
        data: Sequence[Mapping[str, Any]],
        transform: Callable[[dict], dict],
        limit_gb: float = 4.0,
        spill_dir: str | Path | None = None,
        *,
        wrap: Callable[[Any], Callable[[dict], dict]] | None = None,
        memory: Memory | None = None,
    ) -> None:
        self._memory = memory or Memory()
        self.data = data
        self.transform = wrap(transform) if wrap else transform
        self._signature = memory and signature(self.transform)
        self.limit_bytes = as_bytes(limit_gb)
        self.spill_dir = spill_dir
        self.sites = sorted({case.get("site", "") for case in data})
        self.site_of = np.array([self.sites.index(case.get("site", "")) for case in data])
        self.bytes_in_memory = 0

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {key: self._fetch(value) for key, value in self._cases[index].items()} | {"site": self.site_of[index]}

    @cached_property
    def _spill_file(self) -> IO[bytes]:
        if self.spill_dir:
            Path(self.spill_dir).mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=self.spill_dir)

    @cached_property
    def _cases(self) -> list[dict[str, np.ndarray | _Spilled]]:
        cases = []
        with (
            ThreadPoolExecutor(READERS) as pool,
            tqdm(desc="Loading", total=len(self), unit="case", leave=False, disable=None) as progress,
        ):
            # A few at a time, so that finished cases cannot pile up behind a slow one.
            for start in range(0, len(self), 2 * READERS):
                for arrays in pool.map(self._recall, self.data[start : start + 2 * READERS]):
                    cases.append({key: self._store(array) for key, array in arrays.items()})
                    progress.update()
        return cases

    def _recall(self, case: Mapping[str, Any]) -> dict[str, np.ndarray]:
        key = self._signature and (self._signature, str(case["image"]), str(case["label"]))
        return self._memory.recall(key, lambda: self._preprocess(case))

    def _preprocess(self, case: Mapping[str, Any]) -> dict[str, np.ndarray]:
        result = self.transform(dict(case))
        label = np.ascontiguousarray(np.asarray(result["label"]), dtype=np.uint8)
        inside = np.flatnonzero(label)
        if len(inside) > _FOREGROUND_POINTS:
            inside = np.random.default_rng(0).choice(inside, _FOREGROUND_POINTS, replace=False)
        return {
            "image": np.ascontiguousarray(np.asarray(result["image"]), dtype=np.float16),
            "label": label,
            "foreground": np.stack(np.unravel_index(inside, label.shape[1:]), axis=1).astype(np.int32),
        }

    def _store(self, array: np.ndarray) -> np.ndarray | _Spilled:
        if self.bytes_in_memory + array.nbytes <= self.limit_bytes or not array.size:
            self.bytes_in_memory += array.nbytes
            return array
        place = _Spilled(self._spill_file.tell(), array.shape, array.dtype)
        self._spill_file.write(array.data)
        self._spill_file.flush()
        return place

    def _fetch(self, stored: np.ndarray | _Spilled) -> np.ndarray:
        if isinstance(stored, np.ndarray):
            return stored
        return np.memmap(self._spill_file, stored.dtype, "r", stored.offset, stored.shape)
