"""Frames with their times, wherever they come from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from common.errors import DgsegError
from common.io.notes import Doubt
from common.io.scan import Scan

USUAL_RATE, HIGHEST_RATE = 25.0, 1000.0
# In a picture, adjacent rows differ less than rows two apart. In noise, they differ as much.
_COMBED = 1.2
_FEWEST_ROWS_TO_TELL = 64


class VideoFrame(NamedTuple):
    """uint8 RGB ``(3, rows, columns)``, its seconds from the first frame, and whether its file says it has fields."""

    pixels: np.ndarray
    time: float
    is_interlaced: bool = False


@dataclass
class Video:
    """A stream of frames that can be read once. Iterating gives each frame's time, and the frame as a picture.

    Attributes:
        frames: raises ``DamagedVideoError`` where the file is damaged.
        rate: frames a second.
        length: how many frames its header states, if any.
        header: a ``DicomHeader`` for DICOM.
        pixel_aspect: a pixel's width over its height.
        notes: as in a ``Scan``. They grow as the video is read.
    """

    name: str
    frames: Iterable[VideoFrame]
    rate: float
    length: int | None = None
    header: Any = None
    pixel_aspect: float = 1.0
    notes: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[tuple[float, Scan]]:
        count, time = 0, 0.0
        try:
            for pixels, time, is_interlaced in self.frames:
                if is_interlaced or _is_combed(pixels):
                    pixels = _first_field(pixels)
                    self.note("It is interlaced, so one field of such frames was used.")
                yield time, Scan(pixels, name=f"{self.name} (frame {count})")
                count += 1
        except DamagedVideoError as error:
            if not count:
                raise DgsegError(f"{self.name} is damaged from its first frame ({error}). Export it again.") from None
            self.note(
                Doubt(
                    f"The file is damaged or cut short ({error}). Only its first {count} frames, up to {time:.2f} s, "
                    "were read. Export it again."
                )
            )
        if not count:
            raise DgsegError(f"{self.name} holds no frame. Check the recording.")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


class DamagedVideoError(Exception):
    """The frames before this were sound, and no more can be read."""


def _is_combed(pixels: np.ndarray) -> bool:
    """Whether its even and odd rows show two moments. Capture cards and DICOM often do not say that they do."""
    if pixels.shape[1] < _FEWEST_ROWS_TO_TELL:
        return False
    green = pixels[1, :, :: max(pixels.shape[2] // 64, 1)].astype(np.int16)
    adjacent, alternate = (np.abs(green[lag:] - green[:-lag]).mean() for lag in (1, 2))
    return bool(adjacent > _COMBED * alternate + 0.5)


def _first_field(pixels: np.ndarray) -> np.ndarray:
    """Each odd row becomes the mean of its neighbours."""
    result = pixels.copy(order="K")
    above, below = pixels[:, :-2:2], pixels[:, 2::2]
    result[:, 1:-1:2] = (above & below) + ((above ^ below) >> 1)  # Their mean, within 8 bits.
    if pixels.shape[1] % 2 == 0:
        result[:, -1] = pixels[:, -2]
    return result
