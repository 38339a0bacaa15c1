"""NIfTI through nibabel; NRRD and MetaImage through SimpleITK."""

from __future__ import annotations

import gzip
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from nibabel.openers import ImageOpener

from common.errors import DgsegError
from common.io.files import has_suffix, reading
from common.io.formats import GZIP, file_format, first_bytes
from common.io.grid import LPS_TO_RAS, channel_count, check_affine, same_grid, volume_shape
from common.io.notes import Doubt
from common.io.scan import Scan
from common.io.text_headers import states_orientation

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


class Grid(NamedTuple):
    """A volume's shape as it is stored, with any channel axes last, and its affine."""

    shape: tuple[int, ...]
    affine: np.ndarray


def read_volume(path: Path, channels: Sequence[str] | None = ("image",)) -> Scan:
    """A volume file's values as they are, non-finite ones included: images and labels both start here."""
    with reading(path, "a volume"):
        return _read_nifti(path, channels) if file_format(path) == "nifti" else _read_itk(path, channels)


def read_grid(path: Path) -> Grid:
    """A volume file's grid, from its header alone."""
    with reading(path, "a volume"):
        if file_format(path) != "nifti":
            return _itk_grid(itk_reader(path), path)
        with _opened_nifti(path) as (image, _):
            return Grid(image.shape, _nifti_geometry(image.header, volume_shape(image.shape, path), path)[0])


@contextmanager
def _opened_nifti(path: Path) -> Iterator[tuple[Any, Any]]:
    """The image, and the open file that holds its voxels. nibabel alone would go by the extension."""
    if has_suffix(path, (".hdr",)):
        image: Any = nib.load(path)
        if not isinstance(image, nib.Nifti1Pair):
            raise DgsegError(f"{path} is not NIfTI, and Analyze does not tell left from right. Save it as NIfTI.")
        with ImageOpener(str(image.file_map["image"].filename)) as voxels:
            yield image, voxels
        return
    version = nib.Nifti2Image if first_bytes(path)[4:7] == b"n+2" else nib.Nifti1Image
    with path.open("rb") as stored:
        file: Any = gzip.GzipFile(fileobj=stored) if stored.peek(2).startswith(GZIP) else stored
        yield version.from_stream(file), file


def _read_nifti(path: Path, channels: Sequence[str] | None) -> Scan:
    with _opened_nifti(path) as (image, file), np.errstate(over="ignore"):
        shape = volume_shape(image.shape, path)
        count = channel_count(image.shape, channels, path)
        stored = image.dataobj
        if stored.dtype.kind not in "uif":
            raise DgsegError(f"{path} holds colour or complex voxels. Save one real value a voxel.")
        affine, header, notes = _nifti_geometry(image.header, shape, path)

        # Slice by slice, so that the float32 result is the only whole copy in memory.
        voxels = np.empty((*shape, count), np.float32, order="F")
        file.seek(stored.offset)
        for channel, k in np.ndindex(count, shape[2]):
            plane = np.frombuffer(file.read(shape[0] * shape[1] * stored.dtype.itemsize), stored.dtype)
            voxels[..., k, channel] = plane.reshape(shape[:2], order="F") * float(stored.slope) + float(stored.inter)
        file.read(1)  # gzip checks its checksum only at the end, which nibabel never reaches
    return Scan(np.moveaxis(voxels, 3, 0), affine, str(path), header, notes)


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


def itk_reader(path: Path) -> Any:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO("NrrdImageIO" if file_format(path) == "nrrd" else "MetaImageIO")
    reader.ReadImageInformation()
    return reader


def _itk_grid(reader: Any, path: Path) -> Grid:
    size, components = reader.GetSize(), reader.GetNumberOfComponents()
    shape = size if components == 1 else (*size, *[1] * (3 - len(size)), components)
    spatial = volume_shape(shape, path)
    axes = np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing()
    affine = LPS_TO_RAS @ from_matvec(axes[:3, :3], reader.GetOrigin()[:3])
    check_affine(affine, spatial, path)
    return Grid(shape, affine)


def _read_itk(path: Path, channels: Sequence[str] | None) -> Scan:
    import SimpleITK as sitk

    reader = itk_reader(path)
    shape, affine = _itk_grid(reader, path)
    count = channel_count(shape, channels, path)
    image = reader.Execute()
    stored = sitk.GetArrayViewFromImage(image)
    if reader.GetNumberOfComponents() > 1:
        stored = np.moveaxis(stored, -1, 0)
    voxels = stored.reshape(count, *shape[2::-1]).astype(np.float32, order="C").transpose(0, 3, 2, 1)
    doubt = Doubt("The header gives no orientation; the axes were taken to run left, backwards and up.")
    return Scan(voxels, affine, str(path), None, () if states_orientation(path) else (doubt,))


def write_nifti(path: Path, classes: np.ndarray, scan: Scan) -> None:
    header = nib.Nifti1Header()
    header.set_data_dtype(classes.dtype)
    header.set_data_shape(classes.shape)
    if isinstance(scan.header, NiftiHeader):
        # Programs resolve a contradictory header differently; a copy is resolved as its image is.
        for field in _GEOMETRY_FIELDS:
            header[field] = scan.header.stored[field]
        if classes.ndim == 4:
            header["pixdim"][4] = 1  # The image's may be 0, which is no spacing for an axis.
    elif scan.affine is not None:
        header.set_xyzt_units("mm")
        header.set_sform(scan.affine, code="scanner")
        header.set_qform(_without_shear(scan.affine), code="scanner")
    nib.save(nib.Nifti1Image(classes, None, header), path)


def _without_shear(affine: np.ndarray) -> np.ndarray:
    """A qform cannot shear. Keep the slices' plane and stack along its normal, as ITK does with a tilt."""
    axes, triangle = np.linalg.qr(affine[:3, :3])
    return from_matvec(axes * np.sign(np.diag(triangle)) * voxel_sizes(affine), affine[:3, 3])
