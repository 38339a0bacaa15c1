"""Small asymmetric files, and references that share no code with common.io."""

import re
from contextlib import contextmanager

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, dcmread, uid
from scipy.spatial.transform import Rotation

from common.data import Task
from common.errors import DgsegError
from common.io import mask_suffix, write_mask
from common.recipes import BUILT_IN

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
VOXELS = np.random.default_rng(0).integers(0, 1000, (7, 9, 5)).astype(np.int16)
STORED = np.random.default_rng(1).integers(0, 800, (6, 5, 7)).astype(np.uint16)  # slice, row, column
PHOTO = np.random.default_rng(2).integers(0, 256, (6, 9, 3)).astype(np.uint8)
BINARY = {0: 0, 1: 1, 255: 1}


def make_affine(degrees=(10, -20, 30), spacing=(0.5, 0.8, 3), origin=(11, -22, 33)):
    matrix = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * spacing
    return nib.affines.from_matvec(matrix, origin)


AFFINE = make_affine()


@contextmanager
def refused(*phrases):
    with pytest.raises(DgsegError, match=re.escape(str(phrases[0]))) as caught:
        yield
    for phrase in phrases:
        assert str(phrase) in str(caught.value)


def save_nifti(path, array=VOXELS, affine=AFFINE, edit=None):
    image = nib.Nifti1Image(array, None)
    if affine is not None:
        image.header.set_qform(affine, 1)
        image.header.set_sform(affine, 1)
    if edit:
        edit(image.header)
    nib.save(image, path)
    return path


DESCRIBED = {
    name: described for recipe in BUILT_IN.values() for name, described in Task(**recipe.task).described.items()
}


def saved_mask(folder, classes, scan, structures=None, nifti=False):
    path = folder / f"mask{mask_suffix(scan, nifti)}"
    structures = structures or {"gland": [1]}
    write_mask(
        path, classes, scan, structures=structures, algorithm=("bundle", "1.2"), nifti=nifti, descriptions=DESCRIBED
    )
    return path


def itk_read(path):
    """(i, j, k) values and an RAS affine, as ITK reads a file or a series."""
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path)
    matrix = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    return sitk.GetArrayFromImage(image).T, FLIP @ nib.affines.from_matvec(matrix, image.GetOrigin())


def assert_same_volume(array, affine, other, other_affine):
    first, second = (
        nib.as_closest_canonical(nib.Nifti1Image(np.float32(values), grid))
        for values, grid in ((array, affine), (other, other_affine))
    )
    np.testing.assert_allclose(first.affine, second.affine, atol=2e-3)
    np.testing.assert_array_equal(first.get_fdata(), second.get_fdata())


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def dicom(pixels, photometric="MONOCHROME2", **attributes):
    dataset = item(
        SOPClassUID=uid.MRImageStorage,
        StudyInstanceUID="1.2.3",
        SeriesInstanceUID="1.2.3.1",
        Modality="MR",
        PatientID="P1",
        PatientName="Doe^Jane",
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    dataset.update(attributes)
    return dataset


def photograph(pixels=PHOTO, photometric="RGB", **attributes):
    sop_class = uid.VideoEndoscopicImageStorage if pixels.ndim == 4 else uid.VLEndoscopicImageStorage
    return dicom(pixels, photometric, SOPClassUID=sop_class, Modality="ES", **attributes)


def slices(stored=STORED, affine=AFFINE, **attributes):
    """A series whose voxel (column, row, slice) lies where the RAS affine puts it."""
    lps = FLIP @ affine
    spacing = np.linalg.norm(lps[:3, :2], axis=0)
    shared = {
        "FrameOfReferenceUID": "1.2.3.9",
        "SeriesDescription": "t2_tse_tra",
        "ImageOrientationPatient": (lps[:3, :2] / spacing).T.ravel().round(8).tolist(),
        "PixelSpacing": spacing[::-1].round(8).tolist(),
    }
    return [
        dicom(plane, ImagePositionPatient=(lps @ [0, 0, k, 1])[:3].round(6).tolist(), **shared | attributes)
        for k, plane in enumerate(stored)
    ]


def ct_slices(*args, **attributes):
    shared = {"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "SeriesDescription": ""}
    return slices(*args, RescaleSlope=1, RescaleIntercept=-1024, **shared | attributes)


def enhanced(series):
    """One multi-frame file with all of its geometry in the per-frame groups."""
    groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=one.ImagePositionPatient)],
            PlaneOrientationSequence=[item(ImageOrientationPatient=one.ImageOrientationPatient)],
            PixelMeasuresSequence=[item(PixelSpacing=one.PixelSpacing)],
            PixelValueTransformationSequence=[item(RescaleSlope=one.get("RescaleSlope", 1), RescaleIntercept=0)],
        )
        for one in series
    ]
    return dicom(
        np.stack([one.pixel_array for one in series]),
        SOPClassUID=uid.EnhancedMRImageStorage,
        FrameOfReferenceUID="1.2.3.9",
        AcquisitionContrast="T2",
        PerFrameFunctionalGroupsSequence=groups,
    )


def save(path, dataset):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_series(folder, series, prefix="IM"):
    for number, dataset in enumerate(series):
        save(folder / f"{prefix}{number}", dataset)
    return folder


def seg_frames(path):
    """(segment number, per-frame groups, pixels) for each frame, with pydicom alone."""
    seg = dcmread(path)
    planes = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    for groups, plane in zip(seg.PerFrameFunctionalGroupsSequence, planes, strict=True):
        holder = groups if "SegmentIdentificationSequence" in groups else seg.SharedFunctionalGroupsSequence[0]
        yield holder.SegmentIdentificationSequence[0].ReferencedSegmentNumber, groups, plane


def seg_on_grid(path, shape, affine):
    """A SEG's marked pixels, placed on a grid by the standard's equation (PS3.3 C.7.6.2.1.1)."""
    shared = dcmread(path).SharedFunctionalGroupsSequence[0]
    across, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    between_rows, between_columns = shared.PixelMeasuresSequence[0].PixelSpacing
    result = np.zeros(shape, np.uint8)
    for number, groups, plane in seg_frames(path):
        rows, columns = np.nonzero(plane)
        points = np.outer(columns * between_columns, across) + np.outer(rows * between_rows, down)
        points += np.array(groups.PlanePositionSequence[0].ImagePositionPatient)
        indices = nib.affines.apply_affine(np.linalg.inv(FLIP @ affine), points)
        np.testing.assert_allclose(indices, indices.round(), atol=0.02)
        result[tuple(indices.round().astype(int).T)] = number
    return result
