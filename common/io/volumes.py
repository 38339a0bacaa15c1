"""NIfTI through nibabel; NRRD and MetaImage through SimpleITK."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from nibabel.openers import ImageOpener

from common.errors import DgsegError
from common.io.files import NIFTI_SUFFIXES, has_suffix, reading
from common.io.grid import LPS_TO_RAS, check_affine, same_grid, volume_shape
from common.io.notes import Doubt
from common.io.scan import Scan

_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
_QFORM_PRECISION = 0.5  # voxels; a float32 quaternion is coarse near the half turn that most scans have
_GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
)


@dataclass(frozen=True)
class NiftiHeader:
    """A NIfTI file's geometry as stored, and its qform in millimetres if it has one."""

    stored: Any
    qform: np.ndarray | None

    @property
    def oriented(self) -> bool:
        return bool(self.stored["sform_code"] or self.stored["qform_code"])


def read_volume(path: Path) -> Scan:
    """A volume file's values as they are, non-finite ones included: images and labels both start here."""
    with reading(path, "a volume"):
        return _read_nifti(path) if has_suffix(path, NIFTI_SUFFIXES) else _read_itk(path)


def _read_nifti(path: Path) -> Scan:
    image = nib.load(path)
    if not isinstance(image, nib.Nifti1Pair):
        raise DgsegError(f"{path} is not NIfTI, and Analyze does not tell left from right. Save it as NIfTI.")
    shape = volume_shape(image.shape, path)
    stored: Any = image.dataobj
    if stored.dtype.kind not in "uif":
        raise DgsegError(f"{path} holds colour or complex voxels. Save one real value a voxel.")
    affine, header, notes = _nifti_geometry(image.header, shape, path)

    # Slice by slice, so that the float32 result is the only whole copy in memory.
    voxels = np.empty(shape, np.float32, order="F")
    with ImageOpener(stored.file_like) as file, np.errstate(over="ignore"):
        file.seek(stored.offset)
        for k in range(shape[2]):
            plane = np.frombuffer(file.read(shape[0] * shape[1] * stored.dtype.itemsize), stored.dtype)
            voxels[..., k] = plane.reshape(shape[:2], order="F") * float(stored.slope) + float(stored.inter)
        file.read(1)  # gzip checks its checksum only at the end, which nibabel never reaches
    return Scan(voxels[None], affine, str(path), header, notes)


def _nifti_geometry(stored: Any, shape: tuple[int, ...], path: Path) -> tuple[np.ndarray, NiftiHeader, tuple[str, ...]]:
    scale = _MILLIMETRES.get(stored.get_xyzt_units()[0], 1.0)
    to_mm = np.diag([scale, scale, scale, 1])
    affine = to_mm @ stored.get_best_affine()
    check_affine(affine, shape, path)
    header = NiftiHeader(stored, to_mm @ stored.get_qform() if stored["qform_code"] else None)
    notes = []
    if not header.oriented:
        notes.append("The header gives no orientation; the axes were taken to run left, forwards and up.")
    elif not np.allclose(voxel_sizes(affine), scale * stored["pixdim"][1:4], rtol=0.01):
        notes.append("The header's pixdim disagrees with its sform; the sform was followed.")
    elif header.qform is not None and not same_grid(shape, affine, shape, header.qform, _QFORM_PRECISION):
        notes.append("The header's qform disagrees with its sform; the sform was followed.")
    return affine, header, tuple(map(Doubt, notes))


def _read_itk(path: Path) -> Scan:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO("NrrdImageIO" if has_suffix(path, (".nrrd", ".nhdr")) else "MetaImageIO")
    reader.ReadImageInformation()
    size, channels = reader.GetSize(), reader.GetNumberOfComponents()
    shape = volume_shape(size if channels == 1 else (*size, 1, channels), path)
    axes = np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing()
    affine = LPS_TO_RAS @ from_matvec(axes[:3, :3], reader.GetOrigin()[:3])
    check_affine(affine, shape, path)
    image = reader.Execute()
    voxels = sitk.GetArrayViewFromImage(image).reshape(shape[::-1]).T.astype(np.float32)
    return Scan(voxels[None], affine, str(path))


def write_nifti(path: Path, classes: np.ndarray, scan: Scan) -> None:
    header = nib.Nifti1Header()
    header.set_data_dtype(np.uint8)
    header.set_data_shape(classes.shape)
    if isinstance(scan.header, NiftiHeader):
        # Programs resolve a contradictory header differently; a copy is resolved as its image is.
        for field in _GEOMETRY_FIELDS:
            header[field] = scan.header.stored[field]
    elif scan.affine is not None:
        header.set_xyzt_units("mm")
        header.set_sform(scan.affine, code="scanner")
        header.set_qform(_without_shear(scan.affine), code="scanner")
    nib.save(nib.Nifti1Image(classes, None, header), path)


def _without_shear(affine: np.ndarray) -> np.ndarray:
    """A qform cannot shear. Keep the slices' plane and stack along its normal, as ITK does with a tilt."""
    axes, triangle = np.linalg.qr(affine[:3, :3])
    return from_matvec(axes * np.sign(np.diag(triangle)) * voxel_sizes(affine), affine[:3, 3])
