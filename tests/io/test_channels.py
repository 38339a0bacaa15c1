"""Volumes of several channels, and numbered files that are not channels."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from common.io import find_inputs, input_files, input_name, read_label, read_scan, scan_from_array
from tests.io.builders import (
    AFFINE,
    BINARY,
    PHOTO,
    VOXELS,
    make_affine,
    refused,
    save_nifti,
    save_series,
    saved_mask,
    slices,
)

TWO = ("T2", "ADC")
BOTH = np.stack([VOXELS, 2000 - VOXELS[::-1]])


def save_channels(folder, case="a", channels=BOTH):
    folder.mkdir(exist_ok=True)
    return [save_nifti(folder / f"{case}_{number:04}.nii.gz", voxels) for number, voxels in enumerate(channels)]


def names(folder, kind="mr", channels=("image",)):
    return [input_name(path, channels) for path in find_inputs(folder, kind, channels)]


def test_numbered_files_are_one_input(tmp_path):
    files = save_channels(tmp_path)
    save_channels(tmp_path, "b_1")
    assert names(tmp_path, channels=TWO) == ["a", "b_1"]
    for file in files:
        assert input_files(file, TWO) == files and find_inputs(file, "mr", TWO) == files[:1]
        for channels in (TWO, None):
            np.testing.assert_array_equal(read_scan(file, "mr", channels=channels).pixels, BOTH)


@pytest.mark.parametrize("name", ["4d.nii.gz", "5d.nii", "vector.nrrd", "vector.mha", "4d.nrrd", "a_0000.nii.gz"])
def test_a_fourth_axis(tmp_path, name):
    path, last = tmp_path / name, np.moveaxis(BOTH, 0, -1)
    if ".nii" in name:
        save_nifti(path, last[:, :, :, None] if "5d" in name else last)
    else:
        parts = [sitk.ReadImage(save_nifti(tmp_path / "part.nii", voxels)) for voxels in BOTH]
        sitk.WriteImage(sitk.Compose(parts) if "vector" in name else sitk.JoinSeries(parts), path)
    scan = read_scan(path, "mr", channels=TWO)
    np.testing.assert_array_equal(scan.pixels, BOTH)
    np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-4)
    mask = saved_mask(tmp_path, np.uint8(VOXELS > 500), scan)
    np.testing.assert_array_equal(read_label(mask, scan, BINARY).classes, VOXELS > 500)
    with refused(path, "several volumes or channels"):
        read_scan(path, "mr")
    with refused(path, "has 2 channels", "takes 3"):
        read_scan(path, "mr", channels=[*TWO, "DWI"])


def test_an_array_has_its_channels_at_either_end():
    for array in (BOTH, list(BOTH), np.moveaxis(BOTH, 0, -1)):
        np.testing.assert_array_equal(scan_from_array(array, "mr", AFFINE, channels=TWO).pixels, BOTH)
    with refused("has 1 channel,", "T2, ADC"):
        scan_from_array(VOXELS, "mr", AFFINE, channels=TWO)
    assert "channel 1" in scan_from_array([VOXELS, 0 * VOXELS], "mr", AFFINE, channels=TWO).notes[0]


@pytest.mark.parametrize(("kept", "phrase"), [([0], "has 1 channel"), ([1], "_0000 to _0001"), ([0, 1, 2], "a_0002")])
def test_a_missing_or_extra_channel_is_one_failure(tmp_path, kept, phrase):
    for number in kept:
        save_nifti(tmp_path / f"a_{number:04}.nii.gz")
    (found,) = find_inputs(tmp_path, "mr", TWO)
    with refused(found, phrase, "T2, ADC"):
        read_scan(found, "mr", channels=TWO)


def test_a_channel_on_another_grid_is_aligned_by_its_header(tmp_path):
    def ramp(shape, affine):
        return np.float32(nib.affines.apply_affine(affine, np.indices(shape).T).T[0] * 3 + 500)

    first, second = save_channels(tmp_path)
    nib.save(nib.load(second).as_reoriented([[2, -1], [0, 1], [1, -1]]), second)
    np.testing.assert_array_equal(read_scan(first, "mr", channels=TWO).pixels, BOTH)

    coarse = make_affine((0, 0, 0), (2, 2, 2), (-9, -42, 20))
    save_nifti(second, ramp((20, 21, 22), coarse), coarse)
    scan = read_scan(first, "mr", channels=TWO)
    np.testing.assert_allclose(scan.pixels[1], ramp(VOXELS.shape, AFFINE), atol=1e-2)
    assert "resampled" in scan.notes[0]

    for affine, phrase in ((make_affine(origin=(11, -22, 40)), "covers only"), (np.diag([0.5, 0.8, 3, 1]), "headers")):
        save_nifti(second, VOXELS, affine)
        with refused(second, phrase):
            read_scan(first, "mr", channels=TWO)


def test_dicom_is_not_read_as_channels(tmp_path):
    with refused("is DICOM", "T2, ADC", "CASE_0000"):
        read_scan(save_series(tmp_path, slices()), "mr", channels=TWO)


def test_a_bundle_of_one_channel_takes_none_of_several(tmp_path):
    save_channels(tmp_path, "alone", BOTH[:1])
    files = save_channels(tmp_path)
    assert names(tmp_path) == ["a", "alone"]
    assert input_files(mistyped := tmp_path / "alone_0001.nii.gz") == [mistyped]
    for file in files:
        with refused(file, "2 channels", "takes one"):
            read_scan(file, "mr")


def test_numbered_patients_and_frames_stay_apart(tmp_path):
    for folder in ("elsewhere", "frames", "labels"):
        (tmp_path / folder).mkdir()
    for number in range(2):
        save_nifti(tmp_path / f"elsewhere/a_{number:04}.nii", affine=make_affine((10, 5 * number, 0)))
        Image.fromarray(PHOTO).save(tmp_path / f"frames/a_{number:04}.png")
    save_channels(tmp_path / "images")
    save_channels(tmp_path / "labels")
    for folder, kind in (("elsewhere", "mr"), ("frames", "picture"), ("images", "mr")):
        assert names(tmp_path / folder, kind) == ["a_0000", "a_0001"]
    save_channels(tmp_path / "many", channels=[VOXELS] * 6)
    assert len(names(tmp_path / "many")) == 6
    save_channels(tmp_path / "4d", channels=[np.moveaxis(BOTH, 0, -1)] * 2)
    assert names(tmp_path / "4d", channels=TWO) == ["a_0000", "a_0001"]

    (tmp_path / "frames").rename(tmp_path / "imagesTs")
    with refused("several channels of a picture"):
        read_scan(tmp_path / "imagesTs/a_0000.png", "picture")
