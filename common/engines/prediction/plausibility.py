"""Judging a mask by its geometry alone: whether it is whole, and whether its size and shape are credible."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from common.data import Task
from common.data.orientation import to_working_axes, working_spacing
from common.io import Scan
from common.regions import select

# A structure is cut if its section on the image's edge is over this share of its largest. For a ball, that leaves 6%
# of the volume outside; for a circle, 3% of the diameter. Sound scans reach their last slice with up to 0.44.
_CUT_VOLUME, _CUT_PICTURE = 0.5, 0.35
# A spacing of exactly 1 mm is what software writes when it has none, so a shape is then allowed to stray less.
_TOLERANCE_AT_ONE_MM = 0.65

ShapeLimits = Mapping[str, Sequence[Sequence[float]]]


def cut_doubts(classes: np.ndarray, scan: Scan, task: Task) -> list[str]:
    """A doubt for each structure that the image's edge cuts. In a picture, only an organ counts, and no lesion."""
    is_volume = scan.affine is not None
    names = task.structures if is_volume else task.always_present
    judged = [name for name in names if not task.described[name].may_be_cut]
    if scan.is_clip or not judged:
        return []
    consequence = "the volume is incomplete. Send the whole series" if is_volume else "its measurements are incomplete"
    return [
        f"The image's edge cuts the {name}, so {consequence}." for name in cut_structures(classes, scan, task, judged)
    ]


def cut_structures(classes: np.ndarray, scan: Scan, task: Task, names: Iterable[str]) -> list[str]:
    limit = _CUT_PICTURE if scan.affine is None else _CUT_VOLUME
    edges = [_edges(scan.pixels[0], axis) for axis in range(classes.ndim)]
    return [
        name
        for name in names
        if any(_is_cut(classes, task.structures[name], axis, ends, limit) for axis, ends in enumerate(edges))
    ]


def _edges(pixels: np.ndarray, axis: int) -> list[int]:
    """The planes along an axis at which the image ends, as it does beside blank ones: lost slices are often zeros."""
    planes = np.moveaxis(pixels, axis, 0)
    sample = planes[:, *(slice(None, None, 1 + size // 64) for size in planes.shape[1:])]
    is_shown = np.pad(np.ptp(sample.reshape(len(planes), -1), axis=1) > 0, 1)
    return np.flatnonzero(is_shown[1:-1] & ~(is_shown[:-2] & is_shown[2:])).tolist() or [0]


def _is_cut(classes: np.ndarray, members: Sequence[int], axis: int, ends: list[int], limit: float) -> bool:
    planes = np.moveaxis(classes, axis, 0)
    on_edge = max(np.count_nonzero(select(planes[end], members)) for end in ends)
    if not on_edge:
        return False
    sections = np.count_nonzero(select(planes, members), axis=tuple(range(1, planes.ndim)))
    return bool(on_edge > limit * sections.max())


def shapes_of(classes: np.ndarray, scan: Scan, task: Task) -> dict[str, np.ndarray]:
    """For each organ of a volume, the logarithm of its size in millimetres, then of its three proportions.

    They come from the deviation of its voxels along each axis, which a stray voxel hardly moves.
    """
    if scan.affine is None:
        return {}
    shapes = {}
    for name in task.always_present:
        region = select(to_working_axes(classes[None], scan.affine)[0], task.structures[name])
        if region.any() and not task.described[name].may_be_cut:
            variances = [_variance(region, axis) for axis in range(3)]
            lengths = np.log(np.sqrt(variances) * working_spacing(scan.affine))
            shapes[name] = np.array([lengths.mean(), *(lengths - lengths.mean())])
    return shapes


def _variance(region: np.ndarray, axis: int) -> float:
    counts = np.count_nonzero(region, axis=tuple(other for other in range(3) if other != axis))
    places = np.arange(len(counts))
    # A voxel's own width adds a twelfth, so that one slice has a thickness too.
    return float(np.average((places - np.average(places, weights=counts)) ** 2, weights=counts) + 1 / 12)


def implausible_shapes(classes: np.ndarray, scan: Scan, task: Task, limits: ShapeLimits) -> list[str]:
    """A doubt for each organ whose ``shapes_of`` lie outside its lowest and highest credible values."""
    if scan.affine is None or not limits:
        return []
    shapes, doubts = shapes_of(classes, scan, task), []
    tolerance = _TOLERANCE_AT_ONE_MM if 1.0 in working_spacing(scan.affine) else 1.0
    for name in shapes.keys() & limits.keys():
        low, high = np.array(limits[name])
        is_outside = np.abs(shapes[name] - (low + high) / 2) > tolerance * (high - low) / 2
        if is_outside.any():
            what = "proportions in millimetres are" if is_outside[1:].any() else "size in millimetres is"
            doubts.append(f"The {name}'s {what} unlike the training labels'. Check the spacing and orientation.")
    return sorted(doubts)
