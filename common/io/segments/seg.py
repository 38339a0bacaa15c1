"""Reading a DICOM SEG: binary, fractional or a label map, with its frames in any order, cropped or left out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from pydicom import Dataset

from common.errors import DgsegError
from common.io.dicom.headers import Frame
from common.io.grid import LPS_TO_RAS, MAX_VOXELS, describe
from common.io.scan import Scan
from common.io.segments.drawing import Drawing, Segment
from common.io.segments.label_file import Term, seg_plane, terms_of

_ROUNDING = 0.15  # voxels; some scanners write positions with one decimal


def read_seg(path: Path, seg: Dataset, image: Scan) -> Drawing:
    count = int(seg.get("NumberOfFrames") or 1)
    frames = [Frame(path, seg, index, count) for index in range(count)]
    if image.affine is None:
        _check_on_picture(frames, image)
        corners, affine = np.zeros((count, 3), int), None
    else:
        corners, affine = _placed(frames, image.affine)
    extent = tuple(corners.max(axis=0) + np.array([seg.Columns, seg.Rows, 1]))
    if np.prod(extent, dtype=float) > MAX_VOXELS:
        raise DgsegError(f"{path} spans {describe(extent)} voxels, over the limit of {MAX_VOXELS:,}. Crop it.")
    terms = terms_of(seg)
    numbered: dict[int, list[int]] = defaultdict(list)
    for frame in frames:
        # Each frame of a label map holds every segment.
        for number in terms if seg.SegmentationType == "LABELMAP" else [frame.get("ReferencedSegmentNumber")]:
            numbered[number].append(frame.index)
    if numbered.keys() - terms.keys():
        raise DgsegError(f"{path} has frames that belong to none of its segments. Export it again.")

    def segment(number: int, term: Term) -> Segment:
        def region() -> np.ndarray:
            marked = np.zeros(extent, bool, order="F")
            for index, plane in zip(numbered[number], _marked(seg, number, numbered[number]), strict=True):
                column, row, level = corners[index]
                marked[column : column + seg.Columns, row : row + seg.Rows, level] |= plane.T
            return marked[..., 0].T if affine is None else marked

        return Segment(*term, region, lambda: not any(map(np.any, _marked(seg, number, numbered[number]))))

    segments = [segment(number, term) for number, term in terms.items()]
    return Drawing(path, segments, image.shape if affine is None else extent, affine)


def _marked(seg: Dataset, number: int, indices: list[int]) -> Iterator[np.ndarray]:
    if seg.SegmentationType == "LABELMAP":
        return (seg_plane(seg, index) == number for index in indices)
    if seg.SegmentationType == "BINARY":
        return (seg_plane(seg, index) > 0 for index in indices)
    planes = [seg_plane(seg, index) for index in indices]
    # Some viewers store a binary mask as 0 and 1 in a fractional SEG, since only that can be compressed.
    is_binary = all(plane.max() <= 1 for plane in planes)
    return (plane >= (1 if is_binary else seg.MaximumFractionalValue / 2) for plane in planes)


def _check_on_picture(frames: list[Frame], image: Scan) -> None:
    path, seg = frames[0].path, frames[0].dataset
    if (seg.Rows, seg.Columns) != image.shape:
        raise DgsegError(
            f"{path} is {describe((seg.Rows, seg.Columns))} but {image.name} is {describe(image.shape)} (rows by "
            "columns). Save the label at the size of its picture."
        )
    if len({frame.get("ReferencedSegmentNumber") for frame in frames}) < len(frames):
        raise DgsegError(f"{path} marks several pictures or frames. Save a label for each picture.")


def _placed(frames: list[Frame], image_affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of each frame's first pixel in a grid that holds them all, and that grid's affine."""
    cosines = np.array([frame.numbers("ImageOrientationPatient", 6) for frame in frames])
    spacings = np.array([frame.numbers("PixelSpacing", 2) for frame in frames])
    positions = np.array([frame.numbers("ImagePositionPatient", 3) for frame in frames])
    across, down = cosines[0, :3] * spacings[0, 1], cosines[0, 3:] * spacings[0, 0]
    normal = np.cross(across, down) / np.linalg.norm(np.cross(across, down))
    stated = abs(float(frames[0].get("SpacingBetweenSlices") or frames[0].get("SliceThickness", 0)))
    if np.ptp(np.hstack([cosines, spacings]), axis=0).max() < 1e-3:
        for step in _steps(positions @ normal, normal, stated, (LPS_TO_RAS @ image_affine)[:3, :3]):
            axes = np.column_stack([across, down, step])
            indices = np.linalg.solve(axes, (positions - positions[0]).T).T
            if np.abs(indices - np.rint(indices)).max() < _ROUNDING:
                first = np.rint(indices).min(axis=0)
                return np.rint(indices - first).astype(int), LPS_TO_RAS @ from_matvec(axes, positions[0] + axes @ first)
    raise DgsegError(f"The frames of {frames[0].path} do not lie on one regular grid. Export it on its image's grid.")


def _steps(levels: np.ndarray, normal: np.ndarray, stated: float, image_axes: np.ndarray) -> list[np.ndarray]:
    """What may lead from slice to slice, the likeliest first.

    Empty frames are left out, so their distance does not tell. Many programs state the slices' thickness in its place.
    """
    gaps = np.diff(np.sort(levels))
    gaps, span = gaps[gaps > 0.01], np.ptp(levels)
    own = []
    for length in filter(None, (stated, gaps.min() if gaps.size else 0)):
        count = round(span / length)
        # Evened out over the whole stack, as a stated length is rounded.
        own.append(normal * (span / count if count and abs(span / length - count) < 0.25 else length))
    rises = np.abs(normal @ image_axes)
    if np.count_nonzero(rises > 0.01 * np.linalg.norm(image_axes, axis=0)) > 1:
        return own
    is_coarser = gaps.size > 0 and stated > 1.5 * rises.max()
    return [*(own[:1] if is_coarser else []), image_axes[:, rises.argmax()], *own]
