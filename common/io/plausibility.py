"""Whether a volume's geometry and values are those of a patient, or what a careless export leaves."""

from __future__ import annotations

import numpy as np
from nibabel.affines import voxel_sizes

from common.errors import DgsegError
from common.io.notes import Doubt
from common.io.scan import Scan
from common.io.volumes import NiftiHeader

_FAT_HU = -20  # Any part of a body has something darker; a normalised or shifted scan has not.
_LUNG_HU = -200


def geometry_doubts(scan: Scan) -> tuple[Doubt, ...]:
    """Signs that a volume's header was made up by the program that wrote it."""
    assert scan.affine is not None
    if np.array_equal(np.abs(scan.affine), np.eye(4)):
        return (Doubt("Its affine is the identity, so its true spacing and orientation were probably lost."),)
    doubts = []
    sizes = voxel_sizes(scan.affine)
    # With the first two signs turned, it is how ITK stores an axial scan, and is usually right.
    if np.allclose(scan.affine, np.diag([*sizes, 1])):
        doubts.append("Its affine holds a spacing and nothing else, so its true orientation was probably lost.")
    extents = sizes * scan.shape
    depth, width, _ = np.sort(extents)
    # Scans that truly have 1 mm slices cover more than this.
    is_thin = depth < width / 5 or depth < min(width / 3, 56)
    if is_thin and abs(sizes[extents.argmin()] - 1) < 1e-3:
        doubts.append(
            f"Its slices are exactly 1 mm apart and cover only {depth:.0f} mm, so the true slice spacing was "
            "probably lost."
        )
    return tuple(map(Doubt, doubts))


def lost_header(scan: Scan, other: Scan) -> bool:
    """Whether the geometry is what a library writes when given an array alone, or with a spacing."""
    assert scan.affine is not None and other.affine is not None
    if isinstance(scan.header, NiftiHeader) and not scan.header.oriented:
        return True
    axes = scan.affine[:3, :3]
    if scan.affine[:3, 3].any() or not np.allclose(axes, np.diag(np.diag(axes))):
        return False
    return scan.shape == other.shape or np.allclose(np.abs(np.diag(axes)), 1)


def check_hounsfield_units(voxels: np.ndarray, low: float, name: str, *, holds_air: bool) -> None:
    """Refuse a CT that was windowed or scaled, or that lost its rescale intercept.

    Args:
        low: the lowest of ``voxels``.
        holds_air: whether air must show. A crop of a solid organ has none.
    """
    if _is_shifted(voxels, low):
        raise DgsegError(
            f"{name} is not in Hounsfield units: its soft tissue is near 1000 and not near 0, so its rescale "
            "intercept was lost. Convert it again from the original DICOM."
        )
    if low > (_LUNG_HU if holds_air else _FAT_HU):
        raise DgsegError(
            f"{name} is not a CT in Hounsfield units: its lowest value is {low:g}, where fat is -100 and air is "
            "-1000. Give the scan as it was before any windowing or scaling."
        )


def _is_shifted(voxels: np.ndarray, low: float) -> bool:
    """Whether the values peak near 1000, as bone's never do. Padding outside the field hides this from ``low``."""
    sample = voxels[tuple(slice(None, None, 1 + size // 64) for size in voxels.shape)]
    sample = sample[sample > low]
    air, _, below_peak, peak = np.histogram(sample, [-1100, _LUNG_HU, 550, 850, 1150])[0]
    return bool(peak > max(0.05 * sample.size, 2 * below_peak, 3 * air))
