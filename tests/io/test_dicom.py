import io
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from pydicom import FileMetaDataset, dcmread, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import convert_color_space

from common.io import find_inputs, read_scan
from tests.io.builders import (
    AFFINE,
    PHOTO,
    STORED,
    assert_same_volume,
    ct_slices,
    enhanced,
    itk_read,
    make_affine,
    photograph,
    refused,
    save,
    save_nifti,
    save_series,
    saved_mask,
    slices,
)

SAGITTAL = make_affine((0, 90, 0))


def assert_reads(path, expected=STORED, affine=AFFINE, kind="mr"):
    scan = read_scan(path, kind)
    np.testing.assert_array_equal(scan.pixels[0], expected.T)
    np.testing.assert_allclose(scan.affine, affine, atol=1e-4)
    return scan


def test_position_orders_slices_and_stray_files_are_passed_over(tmp_path):
    series = [slices()[k] for k in (0, 2, 4, 1, 5, 3)]
    for number, dataset in enumerate(series):
        dataset.InstanceNumber = number
    save_series(tmp_path, series)
    for name in ("notes.txt", "Thumbs.db", "._IM0.dcm", "VERSION"):
        (tmp_path / name).write_text("not an image")
    scan = assert_reads(tmp_path)
    assert not scan.notes
    assert_same_volume(scan.pixels[0], scan.affine, *itk_read(tmp_path))
    saved_mask(tmp_path, np.ones(scan.shape, np.uint8), scan)
    assert_reads(tmp_path)


def test_each_slice_has_its_own_rescale(tmp_path):
    series, slopes, intercepts = ct_slices(), [1, 1.5, 1, 2, 0.5, 1], [0, 0, -1024, -1000, 7, 0]
    for dataset, slope, intercept in zip(series, slopes, intercepts, strict=True):
        dataset.RescaleSlope, dataset.RescaleIntercept = slope, intercept
    assert_reads(save_series(tmp_path, series), (STORED.T * slopes + intercepts).T, kind="ct")


@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_monochrome1_has_the_polarity_of_itk(tmp_path, dtype):
    save_series(tmp_path, slices(STORED.astype(dtype), PhotometricInterpretation="MONOCHROME1"))
    assert_reads(tmp_path, itk_read(tmp_path)[0].T)


def test_monochrome1_leaves_hounsfield_units_alone(tmp_path):
    save_series(tmp_path, ct_slices(PhotometricInterpretation="MONOCHROME1"))
    assert_reads(tmp_path, STORED - 1024.0, kind="ct")


def test_enhanced_frames_are_sorted_and_rescaled(tmp_path):
    series = slices()
    series[2].RescaleSlope = 2.5
    path = save(tmp_path / "a.dcm", enhanced([series[k] for k in (3, 0, 5, 2, 1, 4)]))
    assert not assert_reads(path, (STORED.T * [1, 1, 2.5, 1, 1, 1]).T).notes


def test_gantry_tilt_keeps_its_shear(tmp_path):
    tilted = make_affine((20, 0, 0))
    tilted[:3, 2] = 0, 0, 3
    scan = assert_reads(save_series(tmp_path / "a", ct_slices(STORED, tilted)), STORED - 1024.0, tilted, "ct")
    assert "20.0 degrees" in scan.notes[0]
    mask = saved_mask(tmp_path, np.ones(scan.shape, np.uint8), scan, nifti=True)
    np.testing.assert_allclose(nib.load(mask).affine, tilted, atol=1e-4)
    np.testing.assert_allclose(itk_read(mask)[1], itk_read(tmp_path / "a")[1], atol=1e-3)


def test_rounded_geometry_is_accepted(tmp_path):
    series = slices(STORED, make_affine((0, 0, 0), (0.5, 0.8, 0.625)))
    for k, dataset in enumerate(series):
        dataset.ImagePositionPatient = [round(value, 1) for value in dataset.ImagePositionPatient]
        dataset.ImageOrientationPatient[2] = 1e-6 * (k % 2)
    assert read_scan(save_series(tmp_path, series), "mr").affine[2, 2] == pytest.approx(0.625, abs=0.01)


@pytest.mark.parametrize(
    "syntax",
    [
        uid.RLELossless,
        uid.JPEGLSLossless,
        uid.DeflatedExplicitVRLittleEndian,
        uid.ImplicitVRLittleEndian,
        None,
    ],
)
def test_transfer_syntaxes_and_bare_files(tmp_path, syntax):
    for k, dataset in enumerate(slices()):
        if syntax is None:
            dataset.file_meta = FileMetaDataset()
        elif syntax.is_compressed:
            dataset.compress(syntax)
        else:
            dataset.file_meta.TransferSyntaxUID = syntax
        options = {"enforce_file_format": True} if syntax else {"implicit_vr": True}
        dataset.save_as(tmp_path / f"IM{k}", **options)
    assert_reads(tmp_path)


@pytest.mark.parametrize(
    ("change", "phrases"),
    [
        (lambda s: s[:2] + s[3:], ("missing between", "IM1", "IM2", "6 mm")),
        (lambda s: [*s, slices()[2]], ("duplicate", "IM2", "IM6")),
        (lambda s: s + slices(STORED[:1], SAGITTAL), ("IM6", "localiser")),
        (lambda s: s + slices(STORED[:1, :4]), ("IM6", "size")),
        (lambda s: s[:5] + slices(STORED, make_affine(spacing=(0.5, 0.8, 3.2)))[5:], ("evenly spaced",)),
        (lambda s: s[:1], ("single DICOM slice",)),
        (lambda s: slices(PixelSpacing=None), ("IM0", "PixelSpacing")),
        (lambda s: slices(Rows=40000, Columns=40000), ("over the limit",)),
        (lambda s: slices(ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), ("no series",)),
        (lambda s: ct_slices(), ("an MR volume", "(CT, axial, 6 images)")),
        (lambda s: s + slices(PatientID="P2"), ("2 DICOM studies or patients",)),
    ],
)
def test_what_is_not_one_volume_is_refused(tmp_path, change, phrases):
    with refused(tmp_path, *phrases):
        read_scan(save_series(tmp_path, change(slices())), "mr")


@pytest.mark.parametrize("keep", [0, 140, 420, -20])
def test_a_damaged_end_slice_is_not_dropped(tmp_path, keep):
    last = save_series(tmp_path, slices()) / "IM5"
    last.rename(last := last.with_suffix(".dcm"))
    last.write_bytes(last.read_bytes()[:keep])
    assert find_inputs(tmp_path, "mr") == [tmp_path]
    with refused("IM5.dcm"):
        read_scan(tmp_path, "mr")


def test_a_volume_is_held_in_memory_once(tmp_path):
    stored = np.zeros((60, 200, 256), np.uint16)
    paths = save_series(tmp_path / "a", ct_slices(stored)), save_nifti(tmp_path / "a.nii.gz", stored.T - 1e3)
    for path in paths:
        read_scan(path, "ct")  # imports are not counted
        tracemalloc.start()
        size = read_scan(path, "ct").pixels.nbytes
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < 1.3 * size


def colours(tmp_path, dataset):
    return np.moveaxis(read_scan(save(tmp_path / "a", dataset), "picture").pixels, 0, -1)


def test_colour_pictures(tmp_path):
    np.testing.assert_array_equal(colours(tmp_path, photograph()), PHOTO)
    planar = photograph(PlanarConfiguration=1, PixelData=np.moveaxis(PHOTO, 2, 0).tobytes())
    np.testing.assert_array_equal(colours(tmp_path, planar), PHOTO)
    ybr = photograph(convert_color_space(PHOTO, "RGB", "YBR_FULL"), "YBR_FULL")
    np.testing.assert_allclose(colours(tmp_path, ybr).astype(int), PHOTO, atol=1)
    inverse = colours(tmp_path, photograph(PHOTO[..., 0], "MONOCHROME1"))
    np.testing.assert_array_equal(inverse, 255 - PHOTO[..., [0, 0, 0]])
    clip = np.stack([PHOTO, PHOTO[::-1], 255 - PHOTO])
    np.testing.assert_array_equal(colours(tmp_path, photograph(clip)), clip)


def test_a_palette_picture(tmp_path):
    dataset, palette = photograph(PHOTO[..., 0] % 9, "PALETTE COLOR"), PHOTO[0].astype(np.uint16)
    for channel, name in enumerate(("Red", "Green", "Blue")):
        dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [9, 0, 16])
        dataset.add_new(f"{name}PaletteColorLookupTableData", "OW", (palette[:, channel] * 257).tobytes())
    np.testing.assert_array_equal(colours(tmp_path, dataset), palette[PHOTO[..., 0] % 9])


def encapsulated(stream, syntax):
    dataset = photograph(PhotometricInterpretation="YBR_FULL_422", PixelData=encapsulate([stream]))
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def test_jpeg_in_dicom_has_the_colours_of_the_jpeg(tmp_path):
    Image.fromarray(PHOTO).save(stream := io.BytesIO(), "JPEG", subsampling="4:2:2")
    read = colours(tmp_path, encapsulated(stream.getvalue(), uid.JPEGBaseline8Bit))
    np.testing.assert_allclose(read.astype(int), Image.open(stream), atol=1)


def test_what_is_not_a_photograph_is_refused(tmp_path):
    with refused("cannot be read as a video"):
        colours(tmp_path, encapsulated(bytes(8), uid.MPEG4HP41))
    with refused("is CT"):
        colours(tmp_path, ct_slices()[0])
    with refused("several DICOM pictures"):
        read_scan(save_series(tmp_path / "b", [photograph(), photograph()]), "picture")


@pytest.mark.parametrize(
    ("name", "kind", "reference"),
    [
        ("prostate_oblique", "mr", None),
        ("prostate_three_series", "mr", "prostate_three_series/4"),
        ("prostate_three_series/3", "mr", None),
        ("prostate_three_series/5", "mr", None),
        ("covid_ct_jpeg_lossless", "ct", None),
        ("enhanced/IM-0001-0170-0001.dcm", "mr", None),
        ("enhanced/eCT_Supplemental.dcm", "ct", None),
        *((f"codecs/compressed{codec}", "mr", None) for codec in ("", "_j2k", "_jpeg", "_jpegls", "_rle")),
    ],
)
def test_real_series_agree_with_itk(real_dicom, name, kind, reference):
    scan = read_scan(real_dicom / name, kind)
    assert_same_volume(scan.pixels[0], scan.affine, *itk_read(real_dicom / (reference or name)))


def test_a_real_tilted_series(real_dicom):
    folder = real_dicom / "ct_gantry_tilt"
    scan = read_scan(folder, "ct")
    np.testing.assert_array_equal(scan.pixels[0], itk_read(folder)[0])
    for k, file in enumerate(sorted(folder.iterdir())):
        corner = (scan.affine @ [0, 0, k, 1])[:3] * [-1, -1, 1]
        np.testing.assert_allclose(corner, dcmread(file).ImagePositionPatient, atol=1e-4)


@pytest.mark.parametrize("codec", ["", "_RLE", "_jpeg_2k_lossless", "_jpeg_ls_lossless"])
def test_real_files_without_geometry_are_refused(real_dicom, codec):
    path = real_dicom / f"enhanced/emri_small{codec}.dcm"
    assert not any(element.keyword == "ImageOrientationPatient" for element in dcmread(path).iterall())
    with refused(path, "ImageOrientationPatient"):
        read_scan(path, "mr")
