"""The one way in: a file, a DICOM folder or an array becomes a checked Scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from common.errors import DgsegError
from common.io.files import PICTURE_SUFFIXES, VIDEO_SUFFIXES, VOLUME_SUFFIXES, PathLike, has_suffix, is_dicom
from common.io.grid import check_affine, volume_shape
from common.io.notes import Doubt
from common.io.pictures import read_picture, to_rgb
from common.io.scan import Scan
from common.io.series_rule import SeriesRule
from common.io.volumes import read_volume

KINDS = {"mr": "an MR volume", "ct": "a CT volume", "picture": "a picture"}


def check_kind(kind: str) -> None:
    if kind not in KINDS:
        raise DgsegError(f"'{kind}' is not a kind of image. Use one of {', '.join(KINDS)}.")


def existing(path: PathLike) -> Path:
    if not Path(path).exists():
        raise DgsegError(f"{path} does not exist. Check the path.")
    return Path(path)


def read_scan(
    path: PathLike,
    kind: str,
    *,
    channels: Sequence[str] | None = ("image",),
    rule: SeriesRule | None = None,
    series: str | int | None = None,
) -> Scan:
    """Read a file, or a DICOM folder, as an image of ``kind``: "mr", "ct" or "picture"."""
    check_kind(kind)
    path = existing(path)
    if path.is_dir() or is_dicom(path):
        from common.io.dicom.read import read_dicom

        scan = read_dicom(path, kind)
    elif has_suffix(path, VIDEO_SUFFIXES):
        raise DgsegError(f"{path} is a video, which is not read. Export its frames as pictures.")
    elif has_suffix(path, VOLUME_SUFFIXES):
        if kind == "picture":
            raise DgsegError(f"{path} is a volume, but this bundle takes a picture. Check the bundle.")
        scan = read_volume(path)
    elif kind == "picture":
        scan = read_picture(path)
    else:
        found = "a picture" if has_suffix(path, PICTURE_SUFFIXES) else "damaged or of an unknown format"
        raise DgsegError(
            f"{path} is {found}, but this bundle takes {KINDS[kind]}. Give NIfTI, NRRD, MetaImage or DICOM."
        )
    return scan if kind == "picture" else _checked_volume(scan, kind)


def scan_from_array(
    array: ArrayLike, kind: str, affine: ArrayLike | None = None, *, channels: Sequence[str] | None = ("image",)
) -> Scan:
    """A picture as (rows, columns[, channels]), or a volume with its affine to RAS millimetres."""
    check_kind(kind)
    array = np.asarray(array)
    if array.dtype.kind not in "buif":
        raise DgsegError(f"The array holds {array.dtype}. Give real numbers.")
    if kind == "picture":
        if affine is not None:
            raise DgsegError("An affine was given, but this bundle takes a picture. Leave it out.")
        pixels, notes = to_rgb(array, "The array")
        return Scan(pixels, notes=notes)
    if affine is None:
        raise DgsegError("A volume needs its affine, from voxel index to RAS millimetres. Pass affine=.")
    shape = volume_shape(array.shape, "The array")
    affine = np.array(affine, dtype=float)
    check_affine(affine, shape, "The array")
    return _checked_volume(Scan(array.reshape(1, *shape).astype(np.float32), affine), kind)


def _checked_volume(scan: Scan, kind: str) -> Scan:
    """Fill non-finite voxels in place, and check that geometry and values suit the kind."""
    pixels, notes = scan.pixels, scan.notes
    low = pixels.min()
    if not np.isfinite([low, pixels.max()]).all():
        finite = np.isfinite(pixels)
        if not finite.any():
            raise DgsegError(f"{scan.name} has no finite voxel. Export it again.")
        low = pixels.min(where=finite, initial=np.inf)
        np.copyto(pixels, low, where=~finite)
        count = finite.size - np.count_nonzero(finite)
        notes += (f"{count} NaN or infinite voxels were set to the lowest value, {low:g}.",)
    if np.array_equal(np.abs(np.asarray(scan.affine)), np.eye(4)):
        notes += (Doubt("Its affine is the identity, so its true spacing and orientation were probably lost."),)
    if kind == "mr" and low <= -1000:
        notes += (Doubt(f"Its values go down to {low:g}, as those of a CT do and those of an MR do not."),)
    if kind == "ct" and low > -200:
        raise DgsegError(
            f"{scan.name} is not a chest CT in Hounsfield units: its lowest value is {low:g}, and air is "
            "-1000. Give the scan as it was before any windowing or scaling."
        )
    return replace(scan, notes=notes)
