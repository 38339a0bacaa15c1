"""The one way in: a file, a DICOM folder or an array becomes a checked Scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from common.errors import DgsegError
from common.io.channels import channel_files, read_channels
from common.io.files import PathLike, existing, is_dicom
from common.io.formats import VOLUME_FORMATS, file_format
from common.io.grid import channel_count, check_affine, describe, volume_shape
from common.io.notes import Doubt
from common.io.pictures import read_picture, to_rgb
from common.io.plausibility import check_hounsfield_units, geometry_doubts
from common.io.scan import Scan
from common.io.series_rule import SeriesRule

KINDS = {"mr": "an MR volume", "ct": "a CT volume", "picture": "a picture"}


def check_kind(kind: str) -> None:
    if kind not in KINDS:
        raise DgsegError(f"'{kind}' is not a kind of image. Use one of {', '.join(KINDS)}.")


def read_scan(
    path: PathLike,
    kind: str,
    *,
    channels: Sequence[str] | None = ("image",),
    rule: SeriesRule | None = None,
    series: str | int | None = None,
) -> Scan:
    """Read a file, or a DICOM folder, as an image of ``kind``: "mr", "ct" or "picture".

    Args:
        channels: the names of the channels that a volume must have; None for as many as it has.
        rule: what the task asks of DICOM.
        series: the series of a DICOM study to take: its number, its UID or a pattern for its description.

    Example:
        ``read_scan("imagesTs/case_0000.nii.gz", "mr", channels=["T2", "ADC"]).pixels`` is ``(2, i, j, k)``.
    """
    check_kind(kind)
    path, rule = existing(path), rule or SeriesRule()
    if series is not None and kind == "picture":
        raise DgsegError("--series chooses a volume of a study, but this bundle takes pictures. Leave it out.")
    if path.is_dir() or is_dicom(path):
        from common.io.dicom.read import read_dicom

        scan = read_dicom(path, kind, channels=channels, rule=rule, series=series)
        return scan if kind == "picture" else _checked_volume(scan, kind, rule)
    found = file_format(path)
    if found == "video":
        remedy = "Segment it with `dgseg predict` or segment_video, and to train, save its frames as pictures"
        raise DgsegError(
            f"{path} is a video, and not {KINDS[kind]}. {remedy if kind == 'picture' else 'Check the bundle'}."
        )
    if kind == "picture":
        if found in VOLUME_FORMATS:
            raise DgsegError(f"{path} is a volume, but this bundle takes a picture. Check the bundle.")
        if channel_files(path, None).keys() - {0}:
            raise DgsegError(
                f"{path} is one of several channels of a picture, by its name. Save them as one colour picture, "
                "whose name ends in _0000."
            )
        return read_picture(path)
    if found not in VOLUME_FORMATS:
        raise DgsegError(
            f"{path} is {'a picture' if found == 'picture' else 'damaged or of an unknown format'}, but this bundle "
            f"takes {KINDS[kind]}. Give NIfTI, NRRD, MetaImage or DICOM."
        )
    scan = read_channels(path, channels)
    notes = () if series is None else ("It is not DICOM, so it has no series to choose from.",)
    return _checked_volume(replace(scan, notes=scan.notes + notes + geometry_doubts(scan)), kind, rule)


def scan_from_array(
    array: ArrayLike,
    kind: str,
    affine: ArrayLike | None = None,
    *,
    channels: Sequence[str] | None = ("image",),
    rule: SeriesRule | None = None,
) -> Scan:
    """A picture as (rows, columns[, channels]), or a volume with its affine to RAS millimetres.

    A volume's channels are its last axis, as nibabel gives them, or its first, as MONAI does.

    Example:
        ``scan_from_array(np.stack([t2, adc]), "mr", affine, channels=["T2", "ADC"])``
    """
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
    if channels is not None and array.ndim == 4 and array.shape[0] == len(channels):
        if array.shape[3] == len(channels) > 1:
            raise DgsegError(f"The array is {describe(array.shape)}, so either end may be its channels. Give a file.")
        array = np.moveaxis(array, 0, 3)
    shape = volume_shape(array.shape, "The array")
    count = channel_count(array.shape, channels, "The array")
    affine = np.array(affine, dtype=float)
    check_affine(affine, shape, "The array")
    scan = Scan(np.moveaxis(array.reshape(*shape, count), 3, 0).astype(np.float32), affine)
    return _checked_volume(replace(scan, notes=geometry_doubts(scan)), kind, rule or SeriesRule())


def _checked_volume(scan: Scan, kind: str, rule: SeriesRule) -> Scan:
    """Fill non-finite voxels in place, and check that the first channel's values suit the kind."""
    notes = scan.notes
    lows: list[float] = []
    for voxels in scan.pixels:
        low = voxels.min()
        if not np.isfinite([low, voxels.max()]).all():
            finite = np.isfinite(voxels)
            if not finite.any():
                raise DgsegError(f"{scan.name} has no finite voxel. Export it again.")
            low = voxels.min(where=finite, initial=np.inf)
            np.copyto(voxels, low, where=~finite)
            count = finite.size - np.count_nonzero(finite)
            notes += (f"{count} NaN or infinite voxels were set to the lowest value, {low:g}.",)
        if len(scan.pixels) > 1 and low == voxels.max():
            notes += (Doubt(f"Its channel {len(lows)}, counting from 0, is blank."),)
        lows.append(low)
    if kind == "mr" and lows[0] <= -1000:
        notes += (Doubt(f"Its values go down to {lows[0]:g}, as those of a CT do and those of an MR do not."),)
    if kind == "ct":
        check_hounsfield_units(scan.pixels[0], lows[0], scan.name, holds_air=rule.shows_lungs)
    return replace(scan, notes=notes)
