import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from common.io import Doubt, Mask, read_label, read_scan, regrid, scan_from_array, write_mask
from tests.io.builders import (
    AFFINE,
    BINARY,
    VOXELS,
    assert_same_volume,
    itk_read,
    make_affine,
    refused,
    save_nifti,
    saved_mask,
)

LABEL = np.zeros(VOXELS.shape, np.uint8)
LABEL[2:5, 3:8, 1:3] = 1
IMAGE = scan_from_array(VOXELS, "mr", AFFINE)
ELSEWHERE = make_affine(origin=(-40, 5, 9))


def shifted(*voxels):
    return AFFINE @ nib.affines.from_matvec(np.eye(3), voxels)


def assert_overlays(folder, path, scan):
    """A threshold of the scan, written as its mask, lies on the image in both libraries."""
    mask = saved_mask(folder, (scan.pixels[0] > 500).astype(np.uint8), scan)
    voxels, affine = itk_read(path)
    assert_same_volume(*itk_read(mask), voxels > 500, affine)
    written = nib.load(mask)
    assert written.get_data_dtype() == np.uint8
    expected = nib.load(path).affine if ".nii" in path.name else affine
    assert_same_volume(written.get_fdata(), written.affine, voxels > 500, expected)


@pytest.mark.parametrize("seed", range(24))
def test_random_geometry_round_trips(tmp_path, seed):
    rng = np.random.default_rng(seed)
    spacing = rng.uniform(0.3, 5, 3) * rng.choice([-1, 1], 3)
    affine = make_affine(rng.uniform(-180, 180, 3), spacing, rng.uniform(-200, 200, 3))
    voxels = rng.integers(0, 1000, rng.permutation([4, 7, 10])).astype(np.int16)
    path = save_nifti(tmp_path / "a.nii.gz", voxels, affine)
    if suffix := [None, ".nrrd", None, ".mha", ".nhdr", ".mhd"][seed % 6]:
        sitk.WriteImage(sitk.ReadImage(path), path := tmp_path / f"a{suffix}")
    scan = read_scan(path, "mr")
    assert scan.pixels.dtype == np.float32 and not scan.notes
    np.testing.assert_array_equal(scan.pixels[0], voxels)
    np.testing.assert_allclose(scan.affine, affine, atol=1e-4)
    assert_overlays(tmp_path, path, scan)

    turn = np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)])
    nib.save(nib.Nifti1Image(np.uint8(voxels > 500), affine).as_reoriented(turn), tmp_path / "label.nii")
    label = regrid(read_label(tmp_path / "label.nii", scan, BINARY), scan.shape, scan.affine)
    np.testing.assert_array_equal(label.classes, voxels > 500)
    assert min(label.classes.strides) > 0


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("A.NII.GZ", nib.Nifti1Image(VOXELS, AFFINE)),
        ("4d.nii", nib.Nifti1Image(VOXELS[..., None], AFFINE)),
        ("5d.nii", nib.Nifti1Image(VOXELS[..., None, None], AFFINE)),
        ("scaled.nii", nib.Nifti1Image(VOXELS + 1e-3, AFFINE, dtype=np.int16)),
        ("big_endian.nii", nib.Nifti1Image(VOXELS, AFFINE, nib.Nifti1Header(endianness=">"))),
        ("two.nii", nib.Nifti2Image(VOXELS, AFFINE)),
        ("pair.hdr", nib.Nifti1Pair(VOXELS, AFFINE)),
    ],
)
def test_nifti_however_stored(tmp_path, name, image):
    nib.save(image, tmp_path / name)
    scan = read_scan(tmp_path / name, "mr")
    np.testing.assert_allclose(scan.pixels[0], VOXELS, atol=0.02)
    written = nib.load(saved_mask(tmp_path, LABEL, scan))
    assert_same_volume(written.get_fdata(), written.affine, LABEL, AFFINE)


def test_shear_is_kept(tmp_path):
    sheared = AFFINE.copy()
    sheared[:3, 2] += 1.5 * sheared[:3, 1]
    nib.save(nib.Nifti1Image(VOXELS, sheared), tmp_path / "a.nii")
    for scan in (read_scan(tmp_path / "a.nii", "mr"), scan_from_array(VOXELS, "mr", sheared)):
        np.testing.assert_allclose(nib.load(saved_mask(tmp_path, LABEL, scan)).affine, sheared, atol=1e-5)


@pytest.mark.parametrize("code", [1, 2])
def test_qform_and_sform_disagree(tmp_path, code):
    path = save_nifti(tmp_path / "a.nii", VOXELS, ELSEWHERE, lambda header: header.set_sform(AFFINE, code))
    scan = read_scan(path, "mr")
    np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-5)
    assert isinstance(scan.notes[0], Doubt) and "qform" in scan.notes[0]
    assert_overlays(tmp_path, path, scan)
    drawn_in_itk = read_label(save_nifti(tmp_path / "m.nii", LABEL, ELSEWHERE), scan, BINARY)
    np.testing.assert_array_equal(regrid(drawn_in_itk, scan.shape, scan.affine).classes, LABEL)


def test_pixdim_disagrees_with_sform(tmp_path):
    path = save_nifti(tmp_path / "a.nii", edit=lambda header: header.set_zooms((1, 1, 1)))
    scan = read_scan(path, "mr")
    np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-5)
    assert "pixdim" in scan.notes[0]
    assert_overlays(tmp_path, path, scan)


def test_metres_become_millimetres(tmp_path):
    metres = np.diag([1e-3, 1e-3, 1e-3, 1]) @ AFFINE
    path = save_nifti(tmp_path / "a.nii", VOXELS, metres, lambda header: header.set_xyzt_units("meter"))
    scan = read_scan(path, "mr")
    np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-4)
    assert nib.load(saved_mask(tmp_path, LABEL, scan)).header.get_xyzt_units()[0] == "meter"
    with refused("b.nii", "units"):
        read_scan(save_nifti(tmp_path / "b.nii", VOXELS, metres), "mr")


def test_an_image_without_orientation_is_doubted(tmp_path):
    path = save_nifti(tmp_path / "a.nii", affine=None)
    scan = read_scan(path, "mr")
    assert isinstance(scan.notes[0], Doubt)
    assert_overlays(tmp_path, path, scan)


def test_an_image_saved_from_a_bare_array_is_doubted(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS), tmp_path / "a.nrrd")
    assert isinstance(read_scan(tmp_path / "a.nrrd", "mr").notes[0], Doubt)


def test_a_mask_takes_no_text_from_its_image(tmp_path):
    path = save_nifti(tmp_path / "a.nii", edit=lambda header: header.__setitem__("descrip", "Jane Doe"))
    assert nib.load(saved_mask(tmp_path, LABEL, read_scan(path, "mr"))).header["descrip"] == b""


def test_non_finite_voxels_are_filled_and_reported(tmp_path):
    voxels = VOXELS + np.float32(5)
    voxels[1, 2, :3] = np.nan, np.inf, -np.inf
    expected = np.where(np.isfinite(voxels), voxels, voxels[np.isfinite(voxels)].min())
    for scan in (
        read_scan(save_nifti(tmp_path / "a.nii", voxels), "mr"),
        scan_from_array(voxels, "mr", AFFINE),
    ):
        np.testing.assert_array_equal(scan.pixels[0], expected)
        assert "3 NaN or infinite" in scan.notes[0]
    assert np.isnan(voxels[1, 2, 0])


@pytest.mark.parametrize(
    ("voxels", "kind", "phrase"),
    [
        (np.stack([VOXELS] * 2, -1), "mr", "several volumes"),
        (VOXELS[..., :1], "mr", "single slice"),
        (VOXELS * np.nan, "mr", "no finite voxel"),
        (VOXELS, "ct", "Hounsfield"),
    ],
)
def test_files_and_arrays_are_refused_alike(tmp_path, voxels, kind, phrase):
    with refused("a.nii", phrase):
        read_scan(save_nifti(tmp_path / "a.nii", voxels), kind)
    with refused(phrase):
        scan_from_array(voxels, kind, AFFINE)


@pytest.mark.parametrize("affine", [None, np.eye(3), np.diag([1, 0, 1, 1]), AFFINE[:, [0, 0, 2, 3]]])
def test_an_array_needs_a_real_affine(affine):
    with refused("array" if affine is not None else "affine"):
        scan_from_array(VOXELS, "mr", affine)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha"])
def test_a_file_cut_short_is_refused(tmp_path, name, compressed):
    sitk.WriteImage(sitk.GetImageFromArray(VOXELS), path := tmp_path / name, useCompression=compressed)
    path.write_bytes(path.read_bytes()[:-40])
    with refused(name, "cut short"):
        read_scan(path, "mr")


def test_a_flipped_bit_fails_the_gzip_checksum(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (60, 70, 80), np.uint8)
    data = bytearray(save_nifti(tmp_path / "a.nii.gz", noise).read_bytes())
    data[-500] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(data)
    with refused("a.nii.gz", "damaged"):
        read_scan(tmp_path / "a.nii.gz", "mr")


def test_the_size_limit_needs_only_the_header(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    with refused("a.nii", "over the limit"):
        read_scan(tmp_path / "a.nii", "mr")


def test_scaled_labels_are_whole_numbers_again(tmp_path):
    nib.save(nib.Nifti1Image(np.float32(VOXELS % 3), AFFINE, dtype=np.uint8), tmp_path / "m.nii")
    assert 1 not in nib.load(tmp_path / "m.nii").get_fdata()
    np.testing.assert_array_equal(read_label(tmp_path / "m.nii", IMAGE, {0: 0, 1: 1, 2: 2}).classes, VOXELS % 3)


@pytest.mark.parametrize("value", [3, 0.5, -1, 256, np.nan])
def test_unknown_label_values_are_named(tmp_path, value):
    with refused("m.nii", f"value {value},"):
        read_label(save_nifti(tmp_path / "m.nii", np.where(LABEL, np.float32(value), 0)), IMAGE, BINARY)


def test_a_label_on_another_grid_is_aligned_in_space(tmp_path):
    finer = AFFINE @ nib.affines.from_matvec(np.diag([0.5, 1, 1]), [-0.25, 0, 0])
    for stored, affine in [
        (LABEL[1:, 2:], shifted(1, 2, 0)),
        (np.roll(LABEL, -2, 0), shifted(2, 0, 0)),
        (LABEL.repeat(2, 0), finer),
    ]:
        label = read_label(save_nifti(tmp_path / "m.nii", stored, affine), IMAGE, BINARY)
        np.testing.assert_array_equal(label.classes, stored)
        np.testing.assert_array_equal(regrid(label, IMAGE.shape, AFFINE).classes, LABEL)


@pytest.mark.parametrize(
    ("affine", "phrase"),
    [
        (None, "lost its position"),
        (np.eye(4), "lost its position"),
        (np.diag([-0.5, -0.8, 3, 1]), "lost its position"),
        (ELSEWHERE, "100% of"),
        (shifted(0, 0, 3), "50% of"),
    ],
)
def test_a_label_that_cannot_belong_is_refused(tmp_path, affine, phrase):
    scan = read_scan(save_nifti(tmp_path / "a.nii"), "mr")
    with refused("m.nii", "a.nii", phrase):
        read_label(save_nifti(tmp_path / "m.nii", LABEL, affine), scan, BINARY)


def test_regrid_agrees_with_itk_on_an_oblique_grid(tmp_path):
    labels, target = np.uint8(VOXELS % 5), make_affine((14, -11, 41), (0.7, 0.6, 2.1), (11.3, -22.2, 33.4))
    source = sitk.ReadImage(save_nifti(tmp_path / "a.nii", labels))
    grid = sitk.ReadImage(save_nifti(tmp_path / "b.nii", np.zeros((6, 11, 8), np.uint8), target))
    expected = sitk.GetArrayFromImage(sitk.Resample(source, grid, interpolator=sitk.sitkNearestNeighbor)).T
    assert expected.any()
    np.testing.assert_array_equal(regrid(Mask(labels, AFFINE), (6, 11, 8), target).classes, expected)


def test_regrid_is_free_on_the_same_grid():
    assert np.shares_memory(regrid(Mask(LABEL, AFFINE), LABEL.shape, shifted(1e-3, 0, 0)).classes, LABEL)


def test_a_mask_off_the_grid_is_not_written(tmp_path):
    with refused("5 x 9 x 7", "7 x 9 x 5"):
        saved_mask(tmp_path, LABEL.T, IMAGE)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "phrase"), [("a.nii", "the image itself"), ("a.png", ".nii.gz")])
def test_a_mask_needs_a_name_of_its_own_kind(tmp_path, name, phrase):
    scan = read_scan(save_nifti(tmp_path / "a.nii"), "mr")
    with refused(name, phrase):
        write_mask(tmp_path / name, LABEL, scan, structures={"gland": [1]}, algorithm=("bundle", "1"))


def test_a_ct_given_as_mr_is_doubted():
    assert isinstance(scan_from_array(VOXELS - 1024, "mr", AFFINE).notes[0], Doubt)


def test_nifti_loads_no_heavy_library(tmp_path):
    code = (
        "import sys; from common.io import *; read_scan(find_inputs(sys.argv[1], 'mr')[0], 'mr');"
        "assert not {'torch', 'monai', 'highdicom', 'SimpleITK', 'common.io.dicom'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, save_nifti(tmp_path / "a.nii").parent], check=True)
