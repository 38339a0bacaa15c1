"""The files that hospitals have, through training and prediction as a whole."""

import sys

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from common.cli import main
from tests.io import builders
from tests.support import read_csv, same_tensors, shell, train, weights


def predict(run, inputs, out, *options):
    assert main(["predict", str(run / "bundle"), *map(str, inputs), "-o", str(out), *options]) == 0
    return [out / row["output"] for row in read_csv(out / "results.csv")]


def whole_numbers(path):
    image = nib.load(path)
    return np.round(image.get_fdata()).clip(0).astype(np.uint16), image.affine


def test_one_scan_in_every_format_gives_one_mask(trained, phantoms, tmp_path):
    voxels, affine = whole_numbers(min((phantoms("prostate_mri") / "synthetic_b" / "images").iterdir()))
    nifti = builders.save_nifti(tmp_path / "scan.nii", voxels, affine)
    for name in ("scan.nrrd", "scan.MHA"):
        sitk.WriteImage(sitk.ReadImage(nifti), tmp_path / name.lower())
        (tmp_path / name.lower()).rename(tmp_path / name)
    series = builders.save_series(tmp_path / "1.2.840.7.1", builders.slices(voxels.T.copy(), affine)[::-1])
    run = trained("prostate_mri")
    *volumes, seg = predict(run, [nifti, tmp_path / "scan.nrrd", tmp_path / "scan.MHA", series], tmp_path / "out")
    expected = np.asarray(nib.load(volumes[0]).dataobj)
    assert expected.any()
    assert np.array_equal(builders.seg_on_grid(seg, voxels.shape, affine), expected)
    for path in volumes + predict(run, [series], tmp_path / "on_request", "--nifti"):
        builders.assert_same_volume(*builders.itk_read(path), expected, affine)


def test_one_frame_as_a_turned_file_or_as_dicom_gives_one_mask(trained, phantoms, tmp_path):
    png = min((phantoms("polyp") / "synthetic_b" / "images").iterdir())
    frame, exif = Image.open(png), Image.Exif()
    exif[0x0112] = 6
    frame.transpose(Image.Transpose.ROTATE_90).convert("RGBA").save(tmp_path / "turned.JPG", "PNG", exif=exif)
    dicom = builders.save(tmp_path / "IM0001", builders.photograph(np.asarray(frame)))
    plain, turned, seg = predict(trained("polyp"), [png, tmp_path / "turned.JPG", dicom], tmp_path / "out")
    expected = np.asarray(Image.open(plain))
    assert expected.any() and expected.shape[0] != expected.shape[1]
    assert np.array_equal(Image.open(turned), expected)
    assert np.array_equal(next(builders.seg_frames(seg))[2], expected)


def test_training_on_dicom_with_labels_on_another_grid_gives_the_same_weights(phantoms, tmp_path):
    for kind in ("nifti", "dicom"):
        for part in ("images", "labels"):
            (tmp_path / kind / part).mkdir(parents=True)
    for path in (phantoms("prostate_mri") / "synthetic_a" / "images").iterdir():
        (voxels, affine), label = whole_numbers(path), nib.load(path.parents[1] / "labels" / path.name)
        builders.save_nifti(tmp_path / "nifti" / "images" / path.name, voxels, affine)
        nib.save(label, tmp_path / "nifti" / "labels" / path.name)
        series = builders.slices(voxels.T.copy(), affine)
        builders.save_series(tmp_path / "dicom" / "images" / path.name.split(".")[0], series)
        turned = label.slicer[3:, 2:-4].as_reoriented([[1, -1], [2, 1], [0, -1]])
        nib.save(turned, tmp_path / "dicom" / "labels" / path.name)
    runs = [train("prostate_mri", tmp_path / kind, tmp_path / f"{kind}_run") for kind in ("nifti", "dicom")]
    assert same_tensors(*map(weights, runs))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_large_ct_is_segmented_in_under_4_gb(trained, phantoms, tmp_path):
    small = nib.load(min((phantoms("covid19_ct") / "synthetic_a" / "images").iterdir()))
    shape = (512, 512, 600)
    picks = np.ix_(*(np.arange(new) * old // new for old, new in zip(small.shape, shape, strict=True)))
    affine = small.affine @ np.diag([*np.divide(small.shape, shape), 1])
    large = builders.save_nifti(tmp_path / "large.nii", small.get_fdata().astype(np.int16)[picks], affine)
    script = "from common.cli import main; assert main() == 0; print(open('/proc/self/status').read())"
    bundle = trained("covid19_ct") / "bundle"
    result = shell([sys.executable, "-c", script, "predict", bundle, large, "-o", "large"], tmp_path)
    large.unlink()
    assert int(result.stdout.split("VmHWM:")[1].split()[0]) * 1024 < 4e9
    predict(trained("covid19_ct"), [small.get_filename()], tmp_path / "small")
    volumes = [float(read_csv(tmp_path / name / "results.csv")[0]["lesion_volume_ml"]) for name in ("large", "small")]
    assert volumes[1] > 0
    assert volumes[0] == pytest.approx(volumes[1], rel=0.25)
