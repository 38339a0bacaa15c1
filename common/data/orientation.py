"""The axis order in which networks see volumes: axial slices, as a radiologist views them."""

from collections.abc import Sequence

import numpy as np
from nibabel import affines, orientations

_WORKING = orientations.axcodes2ornt(("S", "P", "L"))


def _to_working(affine: np.ndarray) -> np.ndarray:
    return orientations.ornt_transform(orientations.io_orientation(affine), _WORKING)


def _with_channel(change: np.ndarray) -> np.ndarray:
    return np.vstack([[0, 1], change + np.array([1, 0])])


def to_working_axes(volume: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """A view of ``(channels, i, j, k)`` as (channels, towards head, towards back, towards left)."""
    return orientations.apply_orientation(volume, _with_channel(_to_working(affine)))


def from_working_axes(volume: np.ndarray, affine: np.ndarray) -> np.ndarray:
    change = orientations.ornt_transform(_WORKING, orientations.io_orientation(affine))
    return orientations.apply_orientation(volume, _with_channel(change))


def working_spacing(affine: np.ndarray) -> tuple[float, ...]:
    """Millimetres along each working axis, rounded so that a header's precision cannot change a size."""
    sizes = affines.voxel_sizes(affine)[np.argsort(_to_working(affine)[:, 0])]
    return tuple(round(float(size), 4) for size in sizes)


def working_affine(affine: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The affine of the view that ``to_working_axes`` gives of a volume of ``shape``."""
    return affine @ orientations.inv_ornt_aff(_to_working(affine), shape)
