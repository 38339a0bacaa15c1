"""Reading an RT Structure Set onto the slices of its image."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from pydicom import Dataset

from common.errors import DgsegError
from common.io.grid import LPS_TO_RAS, MOST_OUTSIDE
from common.io.polygons import fill
from common.io.scan import Scan
from common.io.segments.drawing import Drawing, Segment
from common.io.segments.label_file import Term, contour_points, terms_of

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_FLAT, _SAME_PLANE = 0.25, 0.05  # slices


def read_rtstruct(path: Path, rtstruct: Dataset, image: Scan) -> Drawing:
    if image.affine is None:
        raise DgsegError(f"{path} is an RTSTRUCT, which cannot be the label of the picture {image.name}. Give a SEG.")
    contours: dict[int, list[Dataset]] = defaultdict(list)
    for roi in rtstruct.get("ROIContourSequence", ()):
        contours[int(roi.ReferencedROINumber)] += roi.get("ContourSequence", ())

    def segment(own: list[Dataset], term: Term) -> Segment:
        return Segment(*term, lambda: _filled(own, image, f"{term.name!r} in {path}"), lambda: not own)

    segments = [segment(contours[number], term) for number, term in terms_of(rtstruct).items()]
    return Drawing(path, segments, image.shape, image.affine)


def _filled(contours: list[Dataset], image: Scan, name: str) -> np.ndarray:
    assert image.affine is not None
    region = np.zeros(image.shape, bool, order="F")
    to_index = np.linalg.inv(LPS_TO_RAS @ image.affine)
    # Each once, as a contour that is listed twice would cancel itself.
    closed = [contour_points(contour) for contour in contours if contour.ContourGeometricType in _CLOSED]
    outlines = [apply_affine(to_index, points) for points in {each.tobytes(): each for each in closed}.values()]
    if not outlines:
        if contours:
            raise DgsegError(f"{name} is points or open lines, which enclose nothing. Close them, or delete it.")
        return region
    depths = np.max([np.ptp(outline, axis=0) for outline in outlines], axis=0)
    axis = int((depths * voxel_sizes(image.affine)).argmin())
    if depths[axis] > _FLAT:
        raise DgsegError(
            f"The contours of {name} do not lie in the slices of {image.name}. Give the series that they were drawn "
            "on, or export them as a DICOM SEG."
        )
    points = np.concatenate(outlines)
    if (outside := 1 - ((points > -1) & (points < image.shape)).all(axis=1).mean()) > MOST_OUTSIDE:
        raise DgsegError(f"{outside:.0%} of {name} lies outside {image.name}. Check that it is this image's label.")
    slices = np.moveaxis(region, axis, 0)
    for index, nearest in _by_slice(outlines, axis, len(slices), name).items():
        slices[index] = fill([np.delete(outline, axis, axis=1) for outline in nearest], slices.shape[:0:-1]).T
    return region


def _by_slice(outlines: list[np.ndarray], axis: int, count: int, name: str) -> dict[int, list[np.ndarray]]:
    """For each slice, the outlines of the one plane nearest to it. A planning system may have planes between them."""
    levels = np.array([outline[:, axis].mean() for outline in outlines])
    indices = np.floor(levels + 0.501).astype(int)  # so that rounding noise does not decide ties
    gaps = np.diff(np.sort(levels))
    gaps = gaps[gaps > _SAME_PLANE]
    if len(gaps) > 1 and gaps.min() > 1 + 2 * _SAME_PLANE and np.ptp(gaps) < 1 + _FLAT:
        raise DgsegError(f"{name} is drawn on only some slices, at even gaps. Interpolate it, and export it again.")
    found = {}
    for index in np.unique(indices[(indices >= 0) & (indices < count)]).tolist():
        near = np.flatnonzero(indices == index)
        level = levels[near[np.abs(levels[near] - index).argmin()]]
        found[index] = [outlines[number] for number in near if abs(levels[number] - level) <= _SAME_PLANE]
    return found
