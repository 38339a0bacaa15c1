"""Putting a series' frames in spatial order, and refusing those that are not one regular volume."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec

from common.errors import DgsegError
from common.io.dicom.headers import Frame
from common.io.grid import LPS_TO_RAS

_ROUNDING = 1e-3  # of direction cosines and pixel spacings
_POSITION_ROUNDING_MM = 0.11  # some scanners write positions with one decimal


def stack(frames: list[Frame], path: Path) -> tuple[list[Frame], np.ndarray, tuple[str, ...]]:
    """The frames sorted by position, the affine of (column, row, slice), and notes."""
    if len(frames) < 2:
        raise DgsegError(f"{path} is a single DICOM slice. Give the folder that holds its whole series.")
    cosines = _shared(frames, "orientation", [f.numbers("ImageOrientationPatient", 6) for f in frames])
    _shared(frames, "size", [np.array([f.dataset.Rows, f.dataset.Columns]) for f in frames])
    spacing = _shared(frames, "pixel spacing", [f.numbers("PixelSpacing", 2) for f in frames])
    axes = cosines.reshape(2, 3)
    if not np.allclose(axes @ axes.T, np.eye(2), atol=0.01) or spacing.min() <= 0:
        raise DgsegError(f"{frames[0]} has an impossible orientation or spacing. Export the series again.")
    across, down = axes / np.linalg.norm(axes, axis=1, keepdims=True)
    normal = np.cross(across, down)

    positions = np.array([frame.numbers("ImagePositionPatient", 3) for frame in frames])
    order = np.argsort(positions @ normal, kind="stable")
    frames, positions = [frames[index] for index in order], positions[order]
    step = _even_step(frames, positions, normal)

    # PixelSpacing gives the distance between rows first. The step keeps a tilted gantry's shear.
    matrix = np.column_stack([across * spacing[1], down * spacing[0], step])
    tilt = np.degrees(np.arccos(min(1, step @ normal / np.linalg.norm(step))))
    notes = (f"The gantry was tilted by {tilt:.1f} degrees; the true geometry was kept.",) if tilt > 0.5 else ()
    return frames, LPS_TO_RAS @ from_matvec(matrix, positions[0]), notes


def _shared(frames: list[Frame], what: str, values: list[np.ndarray]) -> np.ndarray:
    usual = np.median(values, axis=0)
    for frame, value in zip(frames, values, strict=True):
        if np.abs(value - usual).max() > _ROUNDING:
            raise DgsegError(
                f"{frame} differs in {what} from the rest of its series, as a localiser does. "
                "Remove the images that are not slices of the volume."
            )
    return usual


def _even_step(frames: list[Frame], positions: np.ndarray, normal: np.ndarray) -> np.ndarray:
    gaps = np.diff(positions @ normal)
    narrow, wide = gaps.argmin(), gaps.argmax()
    if gaps[narrow] < 0.01:
        raise DgsegError(
            f"{frames[narrow]} and {frames[narrow + 1]} are duplicate slices, at one position. "
            "Remove the copies, or export one echo, phase or time point."
        )
    if gaps[wide] > 1.6 * gaps[narrow]:
        raise DgsegError(
            f"Slices are missing between {frames[wide]} and {frames[wide + 1]}, which are "
            f"{gaps[wide]:.3g} mm apart where others are {gaps[narrow]:.3g} mm. Export the whole series."
        )
    even, step = np.linspace(positions[0], positions[-1], len(frames), retstep=True)
    off = np.abs(positions - even).max(axis=1)
    if off.max() > max(_POSITION_ROUNDING_MM, 0.05 * gaps.mean()):
        raise DgsegError(
            f"{frames[off.argmax()]} lies {off.max():.2g} mm from where evenly spaced slices would put it. "
            "Export an evenly spaced reconstruction."
        )
    return np.asarray(step)
