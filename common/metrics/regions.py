"""Boolean regions of class maps and pictures."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import ConvexHull

BLACK_LEVEL = 20  # of 255: video black is 16, and JPEG adds a little
GREY_LEVEL = 32  # some frames are dark grey, but tissue as dark as that still has a colour
GREY_SPREAD = 5  # the most by which the channels of a grey pixel differ
FIELD_SIDE = 256  # pixels on the shorter side that are enough to find the field
THINNEST = 0.06  # of the shorter side: lettering and status bars are thinner


def select(class_map: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """Where the map holds one of the classes. Unlike ``np.isin``, it makes no wide copy of a CT."""
    region = np.zeros_like(class_map, dtype=bool)
    for value in classes:
        region |= class_map == value
    return region


def extent(region: np.ndarray, axis: int) -> slice:
    """From the first to the last index along an axis that the region reaches; empty if it is."""
    held = np.flatnonzero(region.any(axis=tuple(other for other in range(region.ndim) if other != axis)))
    return slice(int(held[0]), int(held[-1]) + 1) if held.size else slice(0, 0)


def components(region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The parts of a region, numbered from 1 and joined across corners too, and their sizes."""
    numbered, _ = ndimage.label(region, structure=np.ones((3,) * region.ndim))
    return numbered, np.bincount(numbered[region])[1:]


def largest_component(region: np.ndarray) -> np.ndarray:
    numbered, sizes = components(region)
    return numbered == sizes.argmax() + 1 if sizes.size else region


def field_of_view(picture: np.ndarray) -> np.ndarray:
    """What the endoscope sees in a ``(3, rows, columns)`` frame: the hull of its largest lit part.

    The hull takes in a dark lumen, even one that reaches the edge of the field.
    """
    if (step := min(picture.shape[1:]) // FIELD_SIDE) > 1:
        # The hull is most of the cost of a large frame, and its outline needs no detail.
        coarse = field_of_view(picture[:, ::step, ::step])
        return coarse.repeat(step, axis=0).repeat(step, axis=1)[: picture.shape[1], : picture.shape[2]]
    level = picture.max(axis=0)
    lit = level > np.where(level - picture.min(axis=0) > GREY_SPREAD, BLACK_LEVEL, GREY_LEVEL)
    width = int(THINNEST * min(lit.shape)) | 1
    thick = ndimage.minimum_filter(lit, width, mode="constant")
    field = largest_component(ndimage.maximum_filter(thick, width))
    return _convex_hull(field) if field.any() else field


def _convex_hull(region: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(region.any(axis=1))
    first, last = region[rows].argmax(axis=1), region.shape[1] - 1 - region[rows, ::-1].argmax(axis=1)
    ends = np.stack([np.concatenate([first, last]), np.tile(rows, 2)], axis=1)
    if len(rows) < 2 or (first == last).all():
        return region  # A line has no hull.
    hull = Image.new("L", region.shape[::-1])
    ImageDraw.Draw(hull).polygon(ends[ConvexHull(ends).vertices].ravel().tolist(), fill=1)
    return np.asarray(hull) > 0
