"""What a task asks of DICOM, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class SeriesRule:
    """Which series of a study a task takes, and what the header of its input may say. None asks for nothing.

    Attributes:
        plane: ``axial``, ``coronal`` or ``sagittal``.
        weighting: an MR series' contrast, such as ``t2``.
        body_parts: the regions that the image may be named as, such as ``chest``.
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

    @property
    def shows_lungs(self) -> bool:
        return bool(self.body_parts) and set(self.body_parts) <= {"chest", "lung"}
