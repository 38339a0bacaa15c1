"""Voxel grids in patient space: checking, comparing and moving masks between them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
from nibabel import orientations
from nibabel.affines import apply_affine, voxel_sizes

from common.errors import DgsegError
from common.io.scan import Mask

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
MAX_VOXELS = 2**30
MAX_EXTENT_MM = 3000
VOXEL_RANGE_MM = (0.01, 50)
MOST_OUTSIDE = 0.1  # share of a label's foreground that may lie outside its image


def describe(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def volume_shape(shape: Sequence[int], name: object) -> tuple[int, ...]:
    """The three spatial axes of a stored shape, refusing what is not a volume or is too large to load."""
    if sum(size != 1 for size in shape[3:]) > 1 or 0 in shape[3:]:
        raise DgsegError(f"{name} is {describe(shape)}: several volumes of several channels. Save one volume a file.")
    if len(shape) < 3 or min(shape[:3]) < 2:
        raise DgsegError(f"{name} is {describe(shape)}: a single slice. Give the whole volume.")
    if math.prod(map(int, shape)) > MAX_VOXELS:
        raise DgsegError(f"{name} is {describe(shape)}, over the limit of {MAX_VOXELS:,} voxels. Crop it.")
    return tuple(map(int, shape[:3]))


def channel_count(shape: Sequence[int], wanted: Sequence[str] | None, name: object) -> int:
    """The length of a stored shape's fourth axis, which must suit the ``wanted`` channels, if any are."""
    count = math.prod(map(int, shape[3:]))
    if wanted is None or count == len(wanted):
        return count
    if len(wanted) == 1:
        raise DgsegError(
            f"{name} is {describe(shape)}: several volumes or channels, where one is expected. "
            "Save the right one as a file of its own."
        )
    raise DgsegError(
        f"{name} has {count} channel{'s' if count > 1 else ''}, but this bundle takes {len(wanted)} "
        f"({', '.join(wanted)}). Give them in that order, along a fourth axis or as CASE_0000, CASE_0001 and so on."
    )


def check_affine(affine: np.ndarray, shape: Sequence[int], name: object) -> None:
    """Refuse a geometry that no scanner gives, before resampling makes nonsense of it."""
    if affine.shape != (4, 4) or not np.isfinite(affine).all() or not np.allclose(affine[3], [0, 0, 0, 1]):
        raise DgsegError(f"{name} has no valid 4 x 4 affine. Export it again with its geometry.")
    sizes = voxel_sizes(affine)
    smallest, largest = VOXEL_RANGE_MM
    if sizes.min() < smallest or sizes.max() > largest or (sizes * shape).max() > MAX_EXTENT_MM:
        raise DgsegError(
            f"{name} has {describe(shape)} voxels of {' x '.join(f'{size:.3g}' for size in sizes)} mm, "
            "which is not the size of a patient. Correct the spacing or the units in its header."
        )
    if abs(np.linalg.det(affine[:3, :3] / sizes)) < 0.1:
        raise DgsegError(f"{name} has axes that lie in one plane. Export it again with its geometry.")


def same_grid(
    shape: Sequence[int],
    affine: np.ndarray,
    other_shape: Sequence[int],
    other_affine: np.ndarray,
    tolerance: float = 0.05,
) -> bool:
    """Whether every voxel lies within ``tolerance`` voxels of its twin, since headers are rounded."""
    if tuple(shape) != tuple(other_shape):
        return False
    corners = np.array(list(itertools.product(*((0, size - 1) for size in shape))))
    twins = apply_affine(np.linalg.solve(affine, other_affine), corners)
    return bool(np.abs(twins - corners).max() < tolerance)


def reorient(array: np.ndarray, affine: np.ndarray, turn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A view with its axes permuted and flipped by a nibabel orientation, and that view's affine."""
    return orientations.apply_orientation(array, turn), affine @ orientations.inv_ornt_aff(turn, array.shape)


def regrid(mask: Mask, shape: Sequence[int], affine: np.ndarray | None) -> Mask:
    """The mask on another grid, by nearest neighbour in patient space; background where it does not reach."""
    if mask.affine is None or affine is None:
        if mask.affine is not affine or mask.classes.shape != tuple(shape):
            raise DgsegError(
                f"A mask of {describe(mask.classes.shape)} cannot be moved to a grid of {describe(shape)} "
                "unless both have an affine."
            )
        return mask
    turn = orientations.io_orientation(np.linalg.solve(affine, mask.affine))
    classes, turned = reorient(mask.classes, mask.affine, turn)
    if same_grid(classes.shape, turned, shape, affine):
        return Mask(classes if min(classes.strides) > 0 else classes.copy(), affine)  # torch refuses flips

    from scipy import ndimage

    matrix = np.linalg.solve(turned, affine)
    matrix[:3, 3] += 1e-4  # so that rounding noise does not decide ties between two neighbours
    moved = ndimage.affine_transform(classes, matrix, output_shape=tuple(shape), order=0, mode="grid-constant")
    return Mask(moved, affine)


def pad_to_cover(mask: Mask, shape: Sequence[int], affine: np.ndarray | None) -> Mask:
    """The mask with background added along its own axes until it reaches over another grid."""
    if mask.affine is None or affine is None:
        return mask
    corners = np.array(list(itertools.product(*((0, size - 1) for size in shape))))
    reached = np.rint(apply_affine(np.linalg.solve(mask.affine, affine), corners)).astype(int)
    before = np.maximum(-reached.min(axis=0), 0)
    after = np.maximum(reached.max(axis=0) + 1 - mask.classes.shape, 0)
    if not before.any() and not after.any():
        return mask
    moved = mask.affine.copy()
    moved[:3, 3] = apply_affine(mask.affine, -before)
    return Mask(np.pad(mask.classes, np.column_stack([before, after])), moved)
