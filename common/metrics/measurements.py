"""What a clinician reads off a mask: the task's columns in results.csv.

A measurement has ``columns``, and is called with a mask and its scan to give a value for each. One that has an
interval also says how large the ``error`` of a value is, and which ``interval`` holds errors up to some size. Its
``usual_error`` stands in until validation shows more, and errors are ``new_site_factor`` times as large at a new site.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from common.data import Task
from common.data.orientation import to_working_axes, working_spacing
from common.errors import DgsegError
from common.io.grid import regrid
from common.io.scan import Mask, Scan
from common.regions import components, extent, largest_component, select

Values = dict[str, float | int | None]

_LUNG_GRID_MM = 3


class _OfClasses:
    """One column, measured on the union of some classes."""

    def __init__(self, column: str, classes: Sequence[int]) -> None:
        self.column = column
        self.columns: tuple[str, ...] = (column,)
        self.classes = tuple(classes)


class _Size(_OfClasses):
    """Its errors are factors, which grow with the network's uncertainty."""

    largest = math.inf
    usual_error, new_site_factor = 0.6, 1.5

    def error(self, value: float, truth: float, uncertainty: float) -> float:
        return math.log(truth / value) / uncertainty

    def interval(self, value: float, error: float, uncertainty: float) -> tuple[float, float]:
        factor = math.exp(error * uncertainty)
        return value / factor, min(value * factor, self.largest)


class VolumeMl(_Size):
    """Volume in millilitres. A voxel's is the affine's determinant, which holds on sheared grids."""

    def __call__(self, mask: Mask, scan: Scan) -> Values:
        if mask.affine is None:
            raise DgsegError(f"{scan.name} has no voxel size to measure {self.column} with. Give a volume.")
        voxel_ml = abs(np.linalg.det(mask.affine[:3, :3])) / 1000
        return {self.column: float(np.count_nonzero(select(mask.classes, self.classes)) * voxel_ml)}


class LungShare(_Size):
    """The share, 0 to 1, of the lungs of a chest CT that a lesion takes up. None if no aerated lung is found.

    The lungs are the lesion and the aerated lung, with the small vessels in it.
    """

    largest = 1.0

    def __call__(self, mask: Mask, scan: Scan) -> Values:
        from common.data.lungs import find_lung_tissue  # It loads scikit-image.

        if scan.affine is None:
            raise DgsegError(f"{scan.name} is a picture, with no lungs to measure {self.column} in. Give a chest CT.")
        steps = np.maximum(np.round(_LUNG_GRID_MM / np.array(working_spacing(scan.affine))), 1).astype(int)
        coarse: Any = (0, *(slice(step // 2, None, step) for step in steps))
        lungs = find_lung_tissue(to_working_axes(scan.pixels, scan.affine)[coarse])
        if not lungs.any():
            return {self.column: None}
        lesion = select(regrid(mask, scan.shape, scan.affine).classes, self.classes)
        is_lesion = to_working_axes(lesion[None], scan.affine)[coarse]
        lungs = ndimage.minimum_filter(ndimage.maximum_filter(lungs | is_lesion, (1, 3, 3)), (1, 3, 3))
        affected = np.count_nonzero(lesion)
        return {self.column: float(affected / (affected + np.count_nonzero(lungs & ~is_lesion) * steps.prod()))}


class ComponentCount(_OfClasses):
    """The number of separate parts; for a clip, the most in any frame. Parts that touch at a corner are one.

    Args:
        min_share: parts under this share of the image are not counted.
        min_gap: parts that lie closer than this share of the image's shorter side are one.
        live_picture: count only within an endoscope's live picture.
    """

    def __init__(
        self,
        column: str,
        classes: Sequence[int],
        min_share: float = 0.0,
        *,
        min_gap: float = 0.0,
        live_picture: bool = False,
    ) -> None:
        super().__init__(column, classes)
        self.min_share = min_share
        self.min_gap = min_gap
        self.live_picture = live_picture

    def __call__(self, mask: Mask, scan: Scan) -> Values:
        return {self.column: max(self._count(*pair) for pair in _frames(select(mask.classes, self.classes), scan))}

    def _count(self, region: np.ndarray, frame: Scan) -> int:
        live = frame.live_picture if self.live_picture else None
        if live and live.is_framed:
            region = (region & live.inside)[live.box]
        gap, least = round(self.min_gap * min(region.shape)), self.min_share * region.size
        region = region[tuple(extent(region, axis) for axis in range(region.ndim))]  # The rest would only take time.
        _, sizes = components(region, corners=True)
        if len(sizes) > 1 and gap > 1:
            joined, _ = components(ndimage.maximum_filter(region, gap), corners=True)
            sizes = np.bincount(joined[region])[1:]
        return int(np.count_nonzero(sizes >= least))


class AreaShare(_OfClasses):
    """The share, 0 to 1, of an endoscope's live picture; for a clip, the largest in any frame.

    The screen around the live picture counts in neither area. A wholly black picture gives None.

    Args:
        live_picture: False gives the share of the whole picture.
    """

    def __init__(self, column: str, classes: Sequence[int], *, live_picture: bool = True) -> None:
        super().__init__(column, classes)
        self.live_picture = live_picture

    def __call__(self, mask: Mask, scan: Scan) -> Values:
        if scan.affine is not None:
            raise DgsegError(f"{scan.name} is a volume, with no field of view for {self.column}. Give a picture.")
        shares = []
        for region, frame in _frames(select(mask.classes, self.classes), scan):
            if not self.live_picture:
                shares.append(np.count_nonzero(region) / region.size)
            elif live := frame.live_picture:
                shares.append(np.count_nonzero(region & live.inside) / np.count_nonzero(live.inside))
        return {self.column: float(max(shares)) if shares else None}


class VerticalCupToDiscRatio:
    """Rows spanned by the cup (class 2) over rows spanned by the disc (classes 1 and 2).

    Only the largest disc and the largest cup inside it count, so that a stray pixel cannot stretch
    either. The ratio is None without a disc, and 0 for a disc without a cup.
    """

    usual_error, new_site_factor = 0.05, 2.0

    def __init__(self, column: str = "vertical_cup_to_disc_ratio") -> None:
        self.column = column
        self.columns: tuple[str, ...] = (column,)

    def __call__(self, mask: Mask, scan: Scan) -> Values:
        if mask.classes.ndim != 2:
            raise DgsegError(f"{scan.name} is not a single picture, which {self.column} needs. Give one frame.")
        disc = largest_component(select(mask.classes, (1, 2)), corners=True)
        cup = largest_component(disc & (mask.classes == 2), corners=True)
        return {self.column: _height(cup) / _height(disc) if disc.any() else None}

    def error(self, value: float, truth: float, uncertainty: float) -> float:
        """Most of it comes from how a site's readers draw the cup, of which the uncertainty shows nothing."""
        return truth - value

    def interval(self, value: float, error: float, uncertainty: float) -> tuple[float, float]:
        return max(value - error, 0.0), min(value + error, 1.0)


def _height(region: np.ndarray) -> int:
    rows = extent(region, 0)
    return rows.stop - rows.start


def _frames(region: np.ndarray, scan: Scan) -> Iterator[tuple[np.ndarray, Scan]]:
    return zip(region, scan.frames, strict=True) if scan.is_clip else iter([(region, scan)])


# What a task's descriptions can name. Each takes a column, the structure's classes and options.
_MEASUREMENTS: dict[str, Any] = {
    "volume_ml": VolumeMl,
    "lung_share": LungShare,
    "area_share": AreaShare,
    "count": ComponentCount,
    "vertical_cup_to_disc_ratio": lambda column, classes: VerticalCupToDiscRatio(column),
}


def measurements_of(task: Task) -> list[Any]:
    """The measurements that the task states for its structures."""
    measurements = []
    for structure, description in task.described.items():
        for name, column in description.columns(structure).items():
            if name not in _MEASUREMENTS:
                raise DgsegError(f"{name!r} is no measurement. For {structure}, use: {', '.join(_MEASUREMENTS)}.")
            if name == "vertical_cup_to_disc_ratio" and task.num_classes < 3:
                raise DgsegError(
                    f"{name} needs a cup as class 2, which the task does not have. Give other measurements, as in "
                    f"--task#descriptions#{structure}#measurements \"{{'area_share': {{}}}}\"."
                )
            options = {
                key: value for key, value in description.measurements[name].items() if key not in ("column", "code")
            }
            try:
                measurements.append(_MEASUREMENTS[name](column, task.structures[structure], **options))
            except TypeError as error:
                raise DgsegError(f"The measurement {name} does not take the options {options}.") from error
    return measurements


def with_intervals(measurements: Sequence[Any]) -> list[Any]:
    return [measure for measure in measurements if isinstance(measure, _Size | VerticalCupToDiscRatio)]
