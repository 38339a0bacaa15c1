"""The one way out: a mask is written on its image's grid, in its image's own kind of file."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from common.errors import DgsegError
from common.io.description import Descriptions
from common.io.files import PathLike, atomic_path, has_suffix
from common.io.findings import Findings
from common.io.grid import describe
from common.io.pictures import PictureHeader
from common.io.scan import Scan
from common.io.volumes import NiftiHeader, write_nifti


def mask_suffix(scan: Scan, nifti: bool = False) -> str:
    """The extension of the scan's mask. With ``nifti``, DICOM gets NIfTI, or PNG if it is one picture."""
    if not (nifti or scan.header is None or isinstance(scan.header, NiftiHeader | PictureHeader)):
        return ".dcm"
    return ".png" if len(scan.shape) == 2 else ".nii.gz"


def check_on_grid(classes: np.ndarray, scan: Scan) -> None:
    if classes.shape != scan.shape:
        raise DgsegError(
            f"The mask is {describe(classes.shape)} but {scan.name} is {describe(scan.shape)}. "
            "Bring it back to the image's grid first."
        )


def check_name(path: Path, suffix: str, scan: Scan, what: str) -> None:
    if not has_suffix(path, (suffix, suffix.removesuffix(".gz"))):
        raise DgsegError(f"{path} is not a name for the {what} of {scan.name}. End it with {suffix}.")
    if path.resolve() == Path(scan.name).resolve():
        raise DgsegError(f"{path} is the image itself. Write its {what} to another folder.")


def write_mask(
    path: PathLike,
    classes: np.ndarray,
    scan: Scan,
    *,
    structures: Mapping[str, Sequence[int]],
    algorithm: tuple[str, str],
    nifti: bool = False,
    descriptions: Descriptions | None = None,
    findings: Findings | None = None,
) -> None:
    """Write uint8 class numbers on the scan's grid, in the format that ``mask_suffix`` names.

    Args:
        structures: each DICOM segment's name and the classes that make it up; they may overlap.
        algorithm: the bundle's name and version, which DICOM records.
        descriptions: the codes and colours of DICOM segments.
        findings: a DICOM SEG shows their review flag, and its UIDs follow from their model.
    """
    check_on_grid(classes, scan)
    classes = classes.astype(np.uint8, casting="safe", copy=False)
    suffix = mask_suffix(scan, nifti)
    check_name(Path(path), suffix, scan, "mask")
    with atomic_path(path) as temporary:
        if suffix == ".dcm":
            from common.io.dicom.seg import make_seg

            make_seg(classes, scan, structures, algorithm, descriptions, findings=findings).save_as(temporary)
        elif suffix == ".png":
            Image.fromarray(classes).save(temporary, "PNG", compress_type=zlib.Z_RLE)
        else:
            write_nifti(temporary, classes.T if scan.is_clip else classes, scan)
