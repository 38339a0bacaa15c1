"""Boolean regions of class maps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import ConvexHull


def select(class_map: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """Where the map holds one of the classes. Unlike ``np.isin``, it makes no wide copy of a CT."""
    region = class_map == classes[0] if len(classes) else np.zeros_like(class_map, dtype=bool)
    for value in classes[1:]:
        region |= class_map == value
    return region


def extent(region: np.ndarray, axis: int) -> slice:
    """From the first to the last index along an axis that the region reaches; empty if it is."""
    held = np.flatnonzero(region.any(axis=tuple(other for other in range(region.ndim) if other != axis)))
    return slice(int(held[0]), int(held[-1]) + 1) if held.size else slice(0, 0)


def widened(span: slice, spare: int, least: int, limit: int) -> slice:
    """``span`` with ``spare`` on each side and at least ``least`` long, moved to lie within ``0..limit``."""
    length = min(max(span.stop - span.start + 2 * spare, least), limit)
    start = min(max((span.start + span.stop - length) // 2, 0), limit - length)
    return slice(start, start + length)


def components(region: np.ndarray, *, corners: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The parts of a region, numbered from 1, and their sizes. With ``corners``, parts that touch at one are one."""
    numbered, _ = ndimage.label(region, structure=np.ones((3,) * region.ndim) if corners else None)
    return numbered, np.bincount(numbered[region])[1:]


def largest_component(region: np.ndarray, *, corners: bool = False) -> np.ndarray:
    """The largest part of a region. If several tie, all of them, so that the order of the axes does not matter."""
    numbered, sizes = components(region, corners=corners)
    if len(sizes) < 2:
        return region
    return np.concatenate([[False], sizes == sizes.max()])[numbered]


def convex_hull(region: np.ndarray) -> np.ndarray:
    """Of a region of a picture."""
    rows = np.flatnonzero(region.any(axis=1))
    first, last = region[rows].argmax(axis=1), region.shape[1] - 1 - region[rows, ::-1].argmax(axis=1)
    ends = np.stack([np.concatenate([first, last]), np.tile(rows, 2)], axis=1)
    if len(rows) < 2 or (first == last).all():
        return region  # A line has no hull.
    hull = Image.new("L", region.shape[::-1])
    ImageDraw.Draw(hull).polygon(ends[ConvexHull(ends).vertices].ravel().tolist(), fill=1)
    return np.asarray(hull) > 0
