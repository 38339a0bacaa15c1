"""Pixels with their geometry: what every reader returns and every writer takes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from common.io.live_picture import LivePicture


@dataclass(frozen=True)
class Scan:
    """An image on its file's own grid.

    Attributes:
        pixels: a volume is float32 ``(1, i, j, k)``, finite and in true units. A picture is upright
            uint8 RGB ``(3, rows, columns)``, and a clip of pictures ``(3, frames, rows, columns)``.
        affine: voxel index to RAS millimetres for a volume; None for pictures.
        name: what messages call it, usually its path.
        header: what the writer needs of the source file; None for an array.
        notes: what the reader chose or mended, in words for the user.
    """

    pixels: np.ndarray
    affine: np.ndarray | None = None
    name: str = "array"
    header: Any = None
    notes: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape[1:]

    @property
    def is_clip(self) -> bool:
        return self.affine is None and self.pixels.ndim == 4

    @cached_property
    def frames(self) -> tuple[Scan, ...]:
        """Each picture of a clip."""
        return tuple(replace(self, pixels=frame) for frame in self.pixels.swapaxes(0, 1))

    @cached_property
    def live_picture(self) -> LivePicture | None:
        """What the camera saw, without the screen around it. A black picture has none."""
        from common.io.live_picture import find_live_pictures  # It loads SciPy.

        return next(iter(find_live_pictures(self.pixels)), None)


@dataclass(frozen=True)
class Mask:
    """uint8 class numbers, with no channel axis, and their grid's affine (None for pictures).

    Attributes:
        notes: what the reader of a label chose or left out, in words for the user.
    """

    classes: np.ndarray
    affine: np.ndarray | None = None
    notes: tuple[str, ...] = ()
