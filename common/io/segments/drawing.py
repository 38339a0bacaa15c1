"""What each reader of named segments returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.sr.coding import Code


@dataclass(frozen=True, eq=False)
class Segment:
    """One named region. Its voxels are made only when asked for, as a file may hold a hundred organs."""

    name: str
    code: Code | None
    region: Callable[[], np.ndarray]
    is_empty: Callable[[], bool]


@dataclass(frozen=True)
class Drawing:
    """A file's segments, and the grid of their regions. A picture's has no affine."""

    path: Path
    segments: Sequence[Segment]
    shape: tuple[int, ...]
    affine: np.ndarray | None
