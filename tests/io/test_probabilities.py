import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

from common import DgsegError, io
from common.io.probabilities import write_probabilities
from tests.io import builders


def maps(scan):
    return np.random.default_rng(0).random((3, *scan.shape), np.float32)


@pytest.mark.parametrize("kind", ["nifti", "dicom"])
def test_a_volume_s_maps_lie_where_its_voxels_do(kind, tmp_path):
    source = builders.save_nifti(tmp_path / "a.nii.gz")
    if kind == "dicom":
        source = builders.save_series(tmp_path / "study", builders.slices())
    scan = io.read_scan(source, "mr")
    write_probabilities(tmp_path / "p.nii.gz", maps(scan), scan)
    voxels, affine = builders.itk_read(source)
    image = nib.load(tmp_path / "p.nii.gz")
    assert image.shape == (*voxels.shape, 3) and np.allclose(image.affine, affine, atol=1e-3)
    assert np.array_equal(
        sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "p.nii.gz")), maps(scan).transpose(0, 3, 2, 1)
    )


def test_a_picture_s_maps_are_the_pages_of_a_tiff(tmp_path):
    scan = io.scan_from_array(np.zeros((20, 31, 3), np.uint8), "picture")
    write_probabilities(tmp_path / "p.tif", maps(scan), scan)
    assert np.array_equal(tifffile.imread(tmp_path / "p.tif"), maps(scan))
    with pytest.raises(DgsegError, match=r"End it with \.tif"):
        write_probabilities(tmp_path / "p.png", maps(scan), scan)
