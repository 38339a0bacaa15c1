"""What a clinician reads off a mask: the task's columns in results.csv.

A measurement has ``columns``, and is called with a mask and its scan to give a value for each.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from common.errors import DgsegError
from common.io.scan import Mask, Scan
from common.metrics.regions import components, extent, field_of_view, largest_component, select

Values = dict[str, float | int | None]


class _OfClasses:
    """One column, measured on the union of some classes."""

    def __init__(self, column: str, classes: Sequence[int]) -> None:
        self.column = column
        self.columns: tuple[str, ...] = (column,)
        self.classes = tuple(classes)


class VolumeMl(_OfClasses):
    """Volume in millilitres. A voxel's is the affine's determinant, which holds on sheared grids."""

    def __call__(self, mask: Mask, scan: Scan) -> Values:
        if mask.affine is None:
            raise DgsegError(f"{scan.name} has no voxel size to measure {self.column} with. Give a volume.")
        voxel_ml = abs(np.linalg.det(mask.affine[:3, :3])) / 1000
        return {self.column: float(np.count_nonzero(select(mask.classes, self.classes)) * voxel_ml)}


class ComponentCount(_OfClasses):
    """The number of separate parts; for a clip, the most in any frame.

    Parts that touch at a corner are one. Those under ``min_share`` of the image are not counted.
    """

    def __init__(self, column: str, classes: Sequence[int], min_share: float = 0.0) -> None:
        super().__init__(column, classes)
        self.min_share = min_share

    def __call__(self, mask: Mask, scan: Scan) -> Values:
        counts = (
            int(np.count_nonzero(components(region)[1] >= self.min_share * region.size))
            for region in _frames(select(mask.classes, self.classes), scan)
        )
        return {self.column: max(counts)}


class AreaShare(_OfClasses):
    """The share, 0 to 1, of the endoscope's field of view; for a clip, the largest in any frame.

    The black frame around the field counts in neither area. A wholly black picture gives None.
    """

    def __call__(self, mask: Mask, scan: Scan) -> Values:
        if scan.affine is not None:
            raise DgsegError(f"{scan.name} is a volume, with no field of view for {self.column}. Give a picture.")
        regions = _frames(select(mask.classes, self.classes), scan)
        fields = map(field_of_view, _frames(np.moveaxis(scan.pixels, 0, -3), scan))
        shares = [float(region[field].mean()) for region, field in zip(regions, fields, strict=True) if field.any()]
        return {self.column: max(shares, default=None)}


class VerticalCupToDiscRatio:
    """Rows spanned by the cup (class 2) over rows spanned by the disc (classes 1 and 2).

    Only the largest disc and the largest cup inside it count, so that a stray pixel cannot stretch
    either. The ratio is None without a disc, and 0 for a disc without a cup.
    """

    def __init__(self, column: str = "vertical_cup_to_disc_ratio") -> None:
        self.column = column
        self.columns: tuple[str, ...] = (column,)

    def __call__(self, mask: Mask, scan: Scan) -> Values:
        if mask.classes.ndim != 2:
            raise DgsegError(f"{scan.name} is not a single picture, which {self.column} needs. Give one frame.")
        disc = largest_component(select(mask.classes, (1, 2)))
        cup = largest_component(disc & (mask.classes == 2))
        return {self.column: _height(cup) / _height(disc) if disc.any() else None}


def _height(region: np.ndarray) -> int:
    rows = extent(region, 0)
    return rows.stop - rows.start


def _frames(array: np.ndarray, scan: Scan) -> np.ndarray:
    return array if scan.is_clip else array[None]
