import highdicom as hd
import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread

from common.io import read_label, read_scan, regrid
from tests.io.builders import (
    AFFINE,
    PHOTO,
    STORED,
    assert_same_volume,
    enhanced,
    item,
    itk_read,
    make_affine,
    photograph,
    refused,
    save,
    save_series,
    saved_mask,
    seg_frames,
    seg_on_grid,
    slices,
)
from tests.io.reports import saved_report
from tests.programs import assert_valid_dicom

NESTED = {"disc": [1, 2], "cup": [2]}
CLIP = np.stack([PHOTO, PHOTO * 0, PHOTO[::-1], 255 - PHOTO])


def threshold(scan):
    return (scan.pixels[0] > 500).astype(np.uint8)


def source_of(groups):
    return groups.DerivationImageSequence[0].SourceImageSequence[0]


@pytest.mark.parametrize("seed", range(12))
def test_random_geometry_round_trips(tmp_path, seed):
    rng = np.random.default_rng(seed)
    affine = make_affine(rng.uniform(-180, 180, 3), rng.uniform(0.3, 4, 3), rng.uniform(-200, 200, 3))
    affine[:3, 2] *= rng.choice([-1, 1])
    if seed % 3 == 0:
        affine[:3, 2] += 0.3 * affine[:3, 1]
    stored = rng.integers(0, 1000, rng.permutation([4, 7, 9])).astype(np.uint16)
    stored[1] = 0
    series, order = slices(stored, affine), rng.permutation(len(stored))
    series = [series[k] for k in order]
    series = [enhanced(series)] if seed % 2 else series
    scan = read_scan(save_series(tmp_path / "in", series), "mr")

    path = saved_mask(tmp_path, threshold(scan), scan)
    np.testing.assert_array_equal(seg_on_grid(path, stored.T.shape, affine), stored.T > 500)
    sources = {one.SOPInstanceUID: one for one in series}
    for _, groups, plane in seg_frames(path):
        reference = source_of(groups)
        source = sources[reference.ReferencedSOPInstanceUID]
        assert reference.ReferencedSOPClassUID == source.SOPClassUID
        pixels = source.pixel_array[reference.ReferencedFrameNumber - 1] if seed % 2 else source.pixel_array
        np.testing.assert_array_equal(plane, pixels > 500)
    listed = dcmread(path).ReferencedSeriesSequence[0].ReferencedInstanceSequence
    assert sorted(one.ReferencedSOPInstanceUID for one in listed) == sorted(sources)

    nifti = nib.load(saved_mask(tmp_path, threshold(scan), scan, nifti=True))
    assert_same_volume(nifti.get_fdata(), nifti.affine, stored.T > 500, affine)


def test_highdicom_and_itk_see_the_mask_on_its_image(tmp_path):
    scan = read_scan(save_series(tmp_path / "in", slices()), "mr")
    volume = hd.seg.segread(saved_mask(tmp_path, threshold(scan), scan)).get_volume(combine_segments=True)
    assert_same_volume(volume.array, volume.get_affine("RAS"), STORED.T > 500, AFFINE)
    nifti = saved_mask(tmp_path, threshold(scan), scan, nifti=True)
    assert_same_volume(*itk_read(nifti), STORED.T > 500, itk_read(tmp_path / "in")[1])


def test_the_seg_names_its_patient_anatomy_and_algorithm(tmp_path):
    patient = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë", "PatientSex": "F"}
    procedure = item(CodeValue="17", CodingSchemeDesignator="99LOCAL", CodeMeaning="Prostata, Übersicht")
    series = slices(ProcedureCodeSequence=[procedure], **patient)
    scan = read_scan(save_series(tmp_path / "in", series), "mr")
    seg = dcmread(saved_mask(tmp_path, threshold(scan), scan, {"gland": [1], "前列腺": [2]}))
    assert (seg.PatientName, seg.PatientID, seg.PatientSex) == ("Müller^Zoë", "P1", "F")
    assert seg.ProcedureCodeSequence[0].CodeMeaning == "Prostata, Übersicht"
    assert (seg.StudyInstanceUID, seg.FrameOfReferenceUID) == ("1.2.3", "1.2.3.9")
    gland, other = seg.SegmentSequence
    assert gland.SegmentedPropertyTypeCodeSequence[0].CodeValue == "41216001"
    assert other.SegmentLabel == "前列腺"
    algorithm = gland.SegmentationAlgorithmIdentificationSequence[0]
    assert (algorithm.AlgorithmName, algorithm.AlgorithmVersion) == ("bundle", "1.2")
    assert "Müller" not in repr(scan)


def test_an_empty_mask_of_a_de_identified_series(tmp_path):
    series = slices()
    for dataset in series:
        del dataset.PatientName, dataset.PatientID, dataset.FrameOfReferenceUID
    scan = read_scan(save_series(tmp_path / "in", series), "mr")
    seg = dcmread(saved_mask(tmp_path, np.zeros(scan.shape, np.uint8), scan))
    assert not seg.pixel_array.any() and seg["PatientBirthDate"].is_empty and seg["PatientName"].is_empty


def test_a_series_that_cannot_be_referred_to(tmp_path):
    scan = read_scan(save_series(tmp_path / "in", slices(StudyInstanceUID=None)), "mr")
    with refused("StudyInstanceUID", "NIfTI"):
        saved_mask(tmp_path, threshold(scan), scan)
    assert [entry.name for entry in tmp_path.iterdir()] == ["in"]


def test_the_cup_overlaps_the_disc_in_a_picture(tmp_path):
    source, classes = photograph(), PHOTO[..., 0] % 3
    scan = read_scan(save(tmp_path / "a.dcm", source), "picture")
    seg = hd.seg.segread(saved_mask(tmp_path, classes, scan, NESTED))
    assert seg.SegmentsOverlap == "YES" and "FrameOfReferenceUID" not in seg
    (segments,) = seg.get_pixels_by_source_instance([source.SOPInstanceUID])
    np.testing.assert_array_equal(segments, np.dstack([classes > 0, classes == 2]))
    with Image.open(saved_mask(tmp_path, classes, scan, nifti=True)) as png:
        np.testing.assert_array_equal(png, classes)


def test_a_clip_is_segmented_frame_by_frame(tmp_path):
    scan = read_scan(save(tmp_path / "a.dcm", photograph(CLIP)), "picture")
    classes = CLIP[..., 0] % 3
    assert scan.is_clip
    found = np.zeros_like(classes)
    for _, groups, plane in seg_frames(saved_mask(tmp_path, classes, scan, NESTED)):
        found[source_of(groups).ReferencedFrameNumber - 1] += plane
    np.testing.assert_array_equal(found, classes)
    np.testing.assert_array_equal(nib.load(saved_mask(tmp_path, classes, scan, nifti=True)).dataobj, classes.T)


@pytest.mark.parametrize("structures", [{"lesion": [1]}, {"barrett": [2]}, {"absent": [7]}, NESTED])
@pytest.mark.parametrize("source", ["series", "enhanced", "picture", "clip"])
def test_dciodvfy_finds_no_error(tmp_path, source, structures):
    kind, files = {
        "series": ("mr", slices()),
        "enhanced": ("mr", [enhanced(slices())]),
        "picture": ("picture", [photograph(LossyImageCompression="01")]),
        "clip": ("picture", [photograph(CLIP)]),
    }[source]
    scan = read_scan(save_series(tmp_path / "in", files), kind)
    path = saved_mask(tmp_path, (scan.pixels[0] % 3).astype(np.uint8), scan, structures)
    assert_valid_dicom(path, saved_report(path, scan))


@pytest.mark.filterwarnings("ignore:.*(Invalid value|value length)")
@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("PatientSex", "U"),
        ("PatientBirthDate", "00000000"),
        ("StudyTime", "10:20:30"),
        ("PatientAge", "65"),
        ("StudyDescription", "long " * 20),
        ("StudyDescription", "chest\\abdomen"),
        ("ReferencedStudySequence", []),
        ("ProcedureCodeSequence", [item(CodeMeaning="no code")]),
    ],
)
def test_an_invalid_detail_is_left_out(tmp_path, keyword, value):
    series = slices(PatientWeight="70", PatientIdentityRemoved="YES", **{keyword: value})
    scan = read_scan(save_series(tmp_path / "in", series), "mr")
    path = saved_mask(tmp_path, threshold(scan), scan)
    paths = path, saved_report(path, scan)
    for written in map(dcmread, paths):
        assert not written.get(keyword)
        assert (written.PatientWeight, written.PatientIdentityRemoved) == (70, "YES")
    assert_valid_dicom(*paths)


@pytest.mark.filterwarnings("ignore:.*(Invalid value|value length)")
def test_identifiers_are_copied_even_if_invalid(tmp_path):
    identifiers = {"PatientID": "7" * 70, "AccessionNumber": "A" * 20, "StudyInstanceUID": "1.2.03"}
    scan = read_scan(save_series(tmp_path / "in", slices(**identifiers)), "mr")
    path = saved_mask(tmp_path, threshold(scan), scan)
    for written in map(dcmread, (path, saved_report(path, scan))):
        assert {keyword: written.get(keyword) for keyword in identifiers} == identifiers


def test_a_real_label_comes_back_through_a_seg(real_dicom, tmp_path):
    scan = read_scan(real_dicom / "prostate_oblique", "mr")
    path = real_dicom / "prostate_oblique_label.nii.gz"
    classes = regrid(read_label(path, scan, {0: 0, 1: 1, 2: 1}), scan.shape, scan.affine).classes
    label = nib.load(path)
    placed = seg_on_grid(saved_mask(tmp_path, classes, scan), label.shape, label.affine)
    np.testing.assert_array_equal(placed, label.get_fdata() > 0)
