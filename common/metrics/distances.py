"""Distances between the borders of two regions."""

from __future__ import annotations

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from common.regions import extent


def surface_distances(
    prediction: np.ndarray, label: np.ndarray, affine: np.ndarray | None, *, one_way_asd: bool = False
) -> tuple[float, float]:
    """ASD and HD95 of two non-empty regions, as medpy 0.5.2 defines them.

    Each border voxel has a distance to the nearest voxel of the other border. ASD is the mean, and
    HD95 the 95th percentile, of both borders' distances pooled; ``one_way_asd`` takes the mean over
    the prediction's border alone. Points are placed by the whole affine, so that millimetres are
    true on a sheared grid, where a distance transform with a spacing is wrong.
    """
    steps = np.eye(label.ndim) if affine is None else affine[:3, :3]
    predicted, true = (_border_indices(region) @ steps.T for region in (prediction, label))
    to_label = _to_nearest(predicted, true)
    pooled = np.concatenate([to_label, _to_nearest(true, predicted)])
    return float((to_label if one_way_asd else pooled).mean()), float(np.percentile(pooled, 95))


def _border_indices(region: np.ndarray) -> np.ndarray:
    box = tuple(extent(region, axis) for axis in range(region.ndim))
    inside = np.ascontiguousarray(region[box])
    border = inside & ~ndimage.binary_erosion(inside, mask=inside)
    return np.argwhere(border) + np.array([side.start for side in box])


def _to_nearest(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    # Median splits and shrunken cells make queries far from a surface about twice as slow.
    return KDTree(targets, leafsize=32, balanced_tree=False, compact_nodes=False).query(points)[0]
