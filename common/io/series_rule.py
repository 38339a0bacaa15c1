"""What a task asks of DICOM, as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from common.errors import DgsegError
from common.io.anatomy import BODY_PARTS

_CHOICES = {
    "plane": ("axial", "coronal", "sagittal"),
    "weighting": ("t1", "t2", "t2star", "pd", "flair", "stir", "dwi", "adc"),
    "sex": ("M", "F"),
    "kernel": ("sharp", "soft"),
    "field_of_view": ("small", "large"),
}


@dataclass(frozen=True, kw_only=True)
class SeriesRule:
    """Which series of a study a task takes, and what the header of its input may say. None asks for nothing.

    Attributes:
        plane: ``axial``, ``coronal`` or ``sagittal``.
        weighting: ``t1``, ``t2``, ``t2star``, ``pd``, ``flair``, ``stir``, ``dwi`` or ``adc``.
        body_parts: the regions that the image may be named as, such as ``chest``, with the most telling one first.
        sex: ``M`` or ``F``, for an organ that only one sex has.
        kernel: ``sharp`` or ``soft``, the CT reconstruction that is preferred.
        field_of_view: ``small`` or ``large``, whichever is preferred.

    Example:
        ``SeriesRule(plane="axial", body_parts=["chest"], kernel="sharp")``
    """

    plane: str | None = None
    weighting: str | None = None
    body_parts: Sequence[str] = ()
    sex: str | None = None
    kernel: str | None = None
    field_of_view: str | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise DgsegError(f"The task's series rule has the {name} {value!r}. Use one of {', '.join(choices)}.")
        if not isinstance(self.body_parts, list | tuple) or not all(part in BODY_PARTS for part in self.body_parts):
            raise DgsegError(
                f"The task's series rule has the body_parts {self.body_parts!r}. Give a list of these, or an empty "
                f"one: {', '.join(BODY_PARTS)}."
            )

    @classmethod
    def from_config(cls, entries: Mapping[str, Any]) -> SeriesRule:
        """The rule of a task's ``series``."""
        known = [field.name for field in fields(cls)]
        if not isinstance(entries, Mapping) or not entries.keys() <= set(known):
            raise DgsegError(f"The task's series rule is {entries!r}. Give a mapping with any of {', '.join(known)}.")
        return cls(**entries)

    @property
    def shows_lungs(self) -> bool:
        return bool(self.body_parts) and set(self.body_parts) <= {"chest", "lung"}
