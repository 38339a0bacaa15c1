"""DICOM SEG, RTSTRUCT and Slicer's files as labels."""

import nibabel as nib
import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.pixels import pack_bits

from common.data import Survey, Task
from common.io import regrid, scan_from_array
from common.recipes import BUILT_IN
from common.recipes.planning.subject import find_subject
from tests.io.builders import (
    AFFINE,
    FLIP,
    PHOTO,
    make_affine,
    photograph,
    refused,
    save,
    save_series,
    saved_mask,
    slices,
)
from tests.io.editors import PROSTATE, outlines, rtstruct, save_slicer, seg

MR, CT, FUNDUS, BARRETT = (
    Task(**BUILT_IN[name].task) for name in ("prostate_mri", "covid19_ct", "fundus_cup_disc", "barrett")
)
SHAPE = (15, 11, 8)
STORED = np.random.default_rng(0).integers(0, 800, SHAPE[::-1]).astype(np.uint16)
SCAN = scan_from_array(STORED.T, "mr", AFFINE)


def box(*ranges):
    region = np.zeros(SHAPE, bool)
    region[tuple(slice(*pair) for pair in ranges)] = True
    return region


# Lopsided, with a hole and with a slice left out.
GLAND = box((2, 9), (3, 9), (1, 4)) & ~box((4, 6), (5, 7), (2, 3)) | box((3, 5), (3, 5), (5, 6))
BLADDER = box((11, 14), (1, 3), (0, 7))


def read(tmp_path, dataset, task=MR, scan=SCAN):
    mask = task.read_label(save(tmp_path / "label.dcm", dataset), scan)
    return regrid(mask, scan.shape, scan.affine).classes


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("seed", range(6))
def test_a_seg_is_placed_however_it_is_cropped_and_turned(tmp_path, kind, seed):
    rng = np.random.default_rng(seed)
    turn = np.column_stack([rng.permutation(3) if seed % 2 else range(3), rng.choice([-1, 1], 3)])
    whole = nib.Nifti1Image((BLADDER + 2 * GLAND).astype(np.uint8), AFFINE)
    stored = whole.slicer[1:14, 1:10, :7].as_reoriented(turn)
    values = np.asarray(stored.dataobj)
    label = seg({"bladder": values == 1, "gland": values == 2}, stored.affine, kind=kind)
    if kind != "BINARY" and seed % 2:
        label.compress(uid.RLELossless, encoding_plugin="pydicom")
    np.testing.assert_array_equal(read(tmp_path, label), GLAND)


@pytest.mark.parametrize("stated", [0.7, 2.4, 3.6])
def test_a_thickness_that_is_not_the_slices_distance_does_no_harm(tmp_path, stated):
    np.testing.assert_array_equal(read(tmp_path, seg({"gland": GLAND}, spacing=stated)), GLAND)


def test_a_seg_of_a_tilted_series_or_on_another_grid(tmp_path):
    tilted = AFFINE.copy()
    tilted[:3, 2] += 1.3 * tilted[:3, 1]
    scan = scan_from_array(STORED.T, "mr", tilted)
    np.testing.assert_array_equal(read(tmp_path, seg({"gland": GLAND}, tilted), scan=scan), GLAND)
    finer = AFFINE @ nib.affines.from_matvec(np.diag([1, 1, 1 / 3]), [0, 0, -1 / 3])
    np.testing.assert_array_equal(read(tmp_path, seg({"gland": GLAND.repeat(3, 2)}, finer)), GLAND)
    coarser = AFFINE @ nib.affines.from_matvec(np.diag([1, 1, 3]), [0, 0, 1])
    expected = GLAND[..., [1, 2]].repeat(3, 2)
    np.testing.assert_array_equal(read(tmp_path, seg({"gland": GLAND[..., [1, 2]]}, coarser))[..., :6], expected)


def test_a_fractional_seg_that_holds_only_ones(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, seg({"gland": GLAND}, kind="FRACTIONAL", inside=1)), GLAND)


@pytest.mark.parametrize(
    ("task", "structure", "names", "others"),
    [
        (MR, "gland", ["Gland", "PROSTATE", "Prostate gland", "WholeGland", "gland_corrected"], ["central gland"]),
        (MR, "gland", ["prostate 2"], ["PTV_Prostate", "Prostate bed", "bladder", "Segment_1", "1", ""]),
        (CT, "lesion", ["Lesion 12", "lung lesions"], ["lung", "liver lesion"]),
        (FUNDUS, "disc", ["Optic disk", "optic nerve head"], ["Optic cup", "rim", "optic nerve"]),
        (BARRETT, "barrett", ["Barrett's oesophagus", "Barretts"], ["oesophagus"]),
        (Task("mr", [[0], [1], [2]], {"zone_1": [1], "zone_2": [2]}), "zone_2", ["Zone 2"], ["zone 1", "zone 3"]),
        (Task("mr", [[0], [1]], {"a": [1]}, descriptions={"a": {"synonyms": ["Drüse"]}}), "a", ["DRÜSE"], ["b"]),
    ],
)
def test_names_as_people_type_them(task, structure, names, others):
    assert [name for name in names + others if task._vocabulary.named(name) == [structure]] == names


@pytest.mark.parametrize("code", [PROSTATE, ("T-92000", "SRT", "Prostate")])
def test_a_code_is_enough(tmp_path, code):
    label = seg({"bladder": BLADDER, "Segment_2": GLAND}, codes={"Segment_2": code})
    np.testing.assert_array_equal(read(tmp_path, label), GLAND)


@pytest.mark.parametrize(
    ("regions", "codes", "message"),
    [
        ({"bladder": GLAND}, {}, "no segment that is named or coded as gland. It has 'bladder'"),
        ({"Segment_1": GLAND}, {}, "no segment that is named or coded as gland"),
        ({"bladder": GLAND}, {"bladder": PROSTATE}, "named 'bladder' but coded as gland"),
        ({"gland": GLAND, "Blase": BLADDER}, {"Blase": PROSTATE}, "several outlines of the gland"),
        ({"gland": GLAND, "gland corrected": np.roll(GLAND, 1, 0)}, {}, "several outlines of the gland"),
        ({"gland": GLAND, "Segment 2": BLADDER}, {}, "'Segment 2', whose name does not say"),
    ],
)
def test_a_segment_in_doubt_is_refused(tmp_path, regions, codes, message):
    with refused(message, tmp_path / "label.dcm"):
        read(tmp_path, seg(regions, codes=codes))


def test_lesions_are_joined_and_an_empty_one_is_a_healthy_case(tmp_path):
    label = seg({"Lesion 1": GLAND, "lungs": GLAND | True, "Lesion 2": BLADDER, "Segment 4": GLAND & False})
    np.testing.assert_array_equal(read(tmp_path, label, CT), GLAND | BLADDER)
    lesion = ("52988006", "SCT", "Lesion")
    np.testing.assert_array_equal(read(tmp_path, seg({"Mass": GLAND}, codes={"Mass": lesion}), CT), GLAND)
    with refused("named 'bladder' but coded as lesion"):
        read(tmp_path, seg({"bladder": GLAND}, codes={"bladder": lesion}), CT)
    assert not read(tmp_path, seg({"lungs": GLAND, "lesion": GLAND & False}), CT).any()


def test_structures_within_and_beside_each_other(tmp_path):
    inner = box((3, 8), (3, 5), (1, 3))
    nested = Task("mr", [[0], [1], [2]], {"liver": [1, 2], "tumour": [2]})
    apart = Task("mr", [[0], [1], [2]], {"liver": [1], "tumour": [2]})
    for task in (nested, apart):
        for liver in (GLAND, GLAND & ~inner):
            np.testing.assert_array_equal(
                read(tmp_path, seg({"Tumor": inner, "liver": liver}), task), GLAND + 1 * inner
            )
    with refused("no segment that is named or coded as tumour", "'Herd'"):
        read(tmp_path, seg({"Herd": inner, "liver": GLAND}), nested)
    zones = Task("mr", [[0], [1], [2]], {"gland": [1, 2], "pz": [1], "tz": [2]})
    np.testing.assert_array_equal(read(tmp_path, seg({"tz": inner, "pz": GLAND & ~inner}), zones), GLAND + 1 * inner)
    with refused("does not divide the gland into pz and tz"):
        read(tmp_path, seg({"gland": GLAND}), zones)


def test_a_label_that_lies_elsewhere_or_is_cut_short(tmp_path):
    elsewhere = make_affine(origin=(11, -22, 45))
    for label in (seg({"gland": GLAND}, elsewhere), rtstruct({"gland": outlines(GLAND)}, elsewhere)):
        with refused("lies outside"):
            read(tmp_path, label)
    endless = rtstruct({"gland": outlines(GLAND)})
    endless["ROIContourSequence"].is_undefined_length = True
    for label, lost in ((endless, 500), (seg({"gland": GLAND}), 20), (rtstruct({"gland": outlines(GLAND)}), 500)):
        path = save(tmp_path / "cut.dcm", label)
        path.write_bytes(path.read_bytes()[:-lost])
        with refused(path, "cut short"):
            MR.read_label(path, SCAN)


@pytest.mark.parametrize("turn", [[[0, 1], [1, 1], [2, 1]], [[2, -1], [0, 1], [1, -1]]])
def test_contours_with_a_hole_on_an_image_in_any_axis_order(tmp_path, turn):
    image = nib.Nifti1Image(GLAND.astype(np.uint8), AFFINE).as_reoriented(np.array(turn))
    scan = scan_from_array(image.dataobj, "mr", image.affine)
    between = [points + np.array([1, 0, 0.4]) for points in outlines(GLAND)]
    label = rtstruct({"Bladder": outlines(BLADDER), "Prostate": 2 * outlines(GLAND) + between, "PTV": []})
    np.testing.assert_array_equal(read(tmp_path, label, scan=scan), image.dataobj)


def test_contours_through_the_outermost_pixels_include_them(tmp_path):
    corners = np.array([[2, 3, 4], [8, 3, 4], [8, 7, 4], [2, 7, 4]])
    np.testing.assert_array_equal(read(tmp_path, rtstruct({"gland": [corners]})), box((2, 9), (3, 8), (4, 5)))


def test_contours_that_make_no_solid_are_refused(tmp_path):
    for label, message in (
        (rtstruct({"gland": outlines(BLADDER)[::2]}), "only some slices"),
        (rtstruct({"gland": outlines(GLAND)}, make_affine((30, -20, 30))), "do not lie in the slices"),
        (rtstruct({"gland": outlines(GLAND)}, shape="OPEN_PLANAR"), "enclose nothing"),
    ):
        with refused(message):
            read(tmp_path, label)


def test_slicers_files_flat_layered_old_and_cropped(tmp_path):
    tags = "Segmentation.Status:inprogress|TerminologyEntry:List~SCT^1^Anatomy~SCT^41216001^Prostate~^^~List~^^~^^|"
    body = GLAND | True
    cropped = AFFINE @ nib.affines.from_matvec(np.eye(3), [2, 3, 1])
    for layers, segments, affine in (
        ([BLADDER + 7 * GLAND], [("bladder", 0, 1), ("gland", 0, 7)], AFFINE),
        ([body, BLADDER + 2 * GLAND], [("body", 0, 1), ("bladder", 1, 1), ("Segment_3", 1, 2, tags)], AFFINE),
        ([body, GLAND], [("body",), ("Prostate",)], AFFINE),
        ([GLAND[2:9, 3:9, 1:6]], [("gland", 0, 1)], cropped),
    ):
        mask = MR.read_label(save_slicer(tmp_path / "a.seg.nrrd", layers, segments, affine), SCAN)
        np.testing.assert_array_equal(mask.classes, GLAND)
    for segments, message in (([("bladder", 0, 1)], "It has 'bladder'"), ([("gland", 0, 2)], "gives to no segment")):
        with refused(message):
            MR.read_label(save_slicer(tmp_path / "a.nrrd", [GLAND], segments), SCAN)


def test_slicers_file_of_a_picture(tmp_path):
    scan, classes = scan_from_array(PHOTO, "picture"), np.zeros(PHOTO.shape[:2], np.uint8)
    classes[1:4, 3:8], classes[2, 4:6] = 1, 2
    layers = np.stack([classes == 2, classes > 0]).swapaxes(1, 2)[..., None]
    segments = [("optic cup", 0, 1), ("optic disc", 1, 1)]
    for part, offset in ((layers, "0 0 0"), (layers[:, 3:8, 1:4], "3 1 0")):
        path = save_slicer(tmp_path / "a.seg.nrrd", part, segments, FLIP, offset)
        np.testing.assert_array_equal(FUNDUS.read_label(path, scan).classes, classes)
    with refused("not on the grid"):
        FUNDUS.read_label(save_slicer(tmp_path / "a.seg.nrrd", layers[:, :5], segments, FLIP), scan)


def exported(folder, stored=STORED, **attributes):
    """A study with our own result in it, which marks the bladder."""
    save_series(folder / "T2", slices(stored, **attributes))
    saved_mask(folder, BLADDER.astype(np.uint8), MR.read_scan(folder))
    return folder


def test_the_correction_in_a_study_is_taken_and_never_our_own_result(tmp_path):
    study = exported(tmp_path / "images" / "a")
    assert "only dgseg's own result" in Survey(tmp_path, MR).errors[0]
    save(study / "organs", seg({"rectum": BLADDER}))
    save(study / "SEG" / "1", seg({"gland": GLAND}, kind="LABELMAP"))
    save(study / "RS", rtstruct({"Prostate": outlines(GLAND)}))
    (case,) = Survey(tmp_path, MR).usable_cases()
    np.testing.assert_array_equal(MR.read_case(case)[1], GLAND)
    save(study / "SEG" / "2", seg({"gland": np.roll(GLAND, 1, 0)}))
    assert "both labels of this image, and they differ" in Survey(tmp_path, MR).errors[0]


def test_a_correction_that_is_saved_under_our_name(tmp_path):
    study = exported(tmp_path / "a")
    edited = dcmread(study / "mask.dcm")
    edited.PixelData = pack_bits(np.roll(edited.pixel_array, 2, axis=1))
    save(study / "edited.dcm", edited)
    scan, classes = MR.read_case({"image": study, "label": study})
    np.testing.assert_array_equal(classes, np.roll(BLADDER, 2, axis=1))
    assert "own result" in MR.read_label(study / "mask.dcm", scan).notes[0]


def test_the_series_that_was_drawn_on_is_read_and_other_patients_are_refused(tmp_path):
    study = exported(tmp_path / "a", SeriesNumber=3)
    save_series(study / "repeat", slices(STORED + 1, SeriesInstanceUID="1.2.3.2", SeriesNumber=4))
    label = save(tmp_path / "a.dcm", seg({"gland": GLAND}))
    assert MR.read_scan(study).pixels.min() == STORED.min() + 1
    scan, _ = MR.read_case({"image": study, "label": label})
    np.testing.assert_array_equal(scan.pixels[0], STORED.T)
    assert "another series" in MR.read_label(save(label, seg({"gland": GLAND}, series="1.7")), scan).notes[0]
    for other in ({"PatientID": "P2"}, {"series": "1.7", "FrameOfReferenceUID": "1.8"}):
        with refused("was not drawn on"):
            read(tmp_path, seg({"gland": GLAND}, **other), scan=scan)


def test_labels_pair_by_name_and_one_patients_studies_stay_together(tmp_path):
    for number, (name, patient) in enumerate({"a": "P1", "b": "P2", "c": "P1", "d": "P3"}.items()):
        exported(tmp_path / "images" / name, STORED + number, PatientID=patient)
        if name != "d":
            save(tmp_path / "labels" / f"{name}.seg.dcm", seg({"gland": GLAND}, PatientID=patient))
    save_slicer(tmp_path / "labels" / "d.seg.nrrd", [GLAND], [("gland", 0, 1)])
    cases = Survey(tmp_path, MR).usable_cases()
    assert [case["patient"].rpartition("/")[2] for case in cases] == ["a", "b", "a", "d"]
    with refused("has named segments", "--classes"):
        find_subject(tmp_path, cases, kind=None, classes=None)
    planned = Task(**find_subject(tmp_path, cases, kind=None, classes="gland").task)
    np.testing.assert_array_equal(planned.read_case(cases[3])[1], GLAND)


def test_each_corrected_photograph_of_a_study_is_a_case(tmp_path):
    study = tmp_path / "images" / "visit"
    for number in range(3):
        scan = FUNDUS.read_scan(save(study / f"{number}.dcm", photograph(PHOTO + number)))
        ours = dcmread(saved_mask(tmp_path, (PHOTO[..., number] % 3), scan, FUNDUS.structures))
        ours.Manufacturer = "Other" if number else ours.Manufacturer
        save(study / f"seg{number}", ours)
    cases = Survey(tmp_path, FUNDUS).cases
    assert [case["case"] for case in cases] == ["visit_1", "visit_2"]
    for number, case in enumerate(cases, 1):
        np.testing.assert_array_equal(FUNDUS.read_case(case)[1], PHOTO[..., number] % 3)
    with refused("was not drawn on"):
        FUNDUS.read_case({"image": study / "0.dcm", "label": study / "seg1"})
