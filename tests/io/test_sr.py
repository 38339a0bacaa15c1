import highdicom as hd
import numpy as np
import pytest
from pydicom import dcmread

from common.io import read_scan
from tests.io.builders import PHOTO, photograph, save, save_series, saved_mask, slices
from tests.io.reports import ASSESSMENT, groups_of, needs_review, numbers_of, saved_report
from tests.programs import assert_valid_dicom


def report_on_a_picture(folder, structures, **content):
    scan = read_scan(save(folder / "a.dcm", photograph(ImageLaterality="L")), "picture")
    return saved_report(saved_mask(folder, PHOTO[..., 0] % 3, scan, structures), scan, **content)


def test_the_report_refers_to_its_segment_and_its_series(tmp_path):
    series = slices()
    scan = read_scan(save_series(tmp_path / "in", series), "mr")
    seg_path = saved_mask(tmp_path, np.ones(scan.shape, np.uint8), scan, {"gland": [1], "central_gland": [2]})
    path = saved_report(seg_path, scan, measurements={"central_gland_volume_ml": 0.0, "gland_volume_ml": 41.5})
    seg, report = dcmread(seg_path), hd.sr.srread(path)
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert (report.PatientID, report.PatientName, report.StudyInstanceUID) == ("P1", "Doe^Jane", "1.2.3")
    groups = report.content.get_volumetric_roi_measurement_groups()
    assert [[one.value for one in group.get_measurements()] for group in groups] == [[41.5], [0]]
    for group, segment in zip(groups, seg.SegmentSequence, strict=True):
        assert group.tracking_uid == segment.TrackingUID
        assert group.referenced_segment.referenced_sop_instance_uid == seg.SOPInstanceUID
        assert group.referenced_segment.referenced_segment_numbers == [segment.SegmentNumber]
    gland = groups_of(path)["gland"]
    assert gland["Source Series for Segmentation"].UID == "1.2.3.1"
    assert (gland["Algorithm Name"].TextValue, gland["Algorithm Version"].TextValue) == ("bundle", "1.2")
    assert {one[2] for one in report.get_evidence()} == {one.SOPInstanceUID for one in [seg, *series]}


@pytest.mark.parametrize(
    ("structures", "column", "group", "name", "unit"),
    [
        ({"lesion": [1]}, "lesion_volume_ml", "lesion", "118565006", "cm3"),
        ({"polyp": [1]}, "polyp_count", "polyp", "246206008", "1"),
        ({"barrett": [1]}, "barrett_area_share", "barrett", "area_share", "{ratio}"),
        ({"cup": [2], "disc": [1, 2]}, "vertical_cup_to_disc_ratio", "disc", "vertical_cdr", "{ratio}"),
        ({"polyp": [1]}, "girth", "case", "girth", "[arb'U]"),
    ],
)
def test_a_measurement_is_coded_with_its_unit(tmp_path, structures, column, group, name, unit):
    path = report_on_a_picture(tmp_path, structures, measurements={column: 1 / 3}, assessment={})
    (item,) = [item for item in groups_of(path)[group].values() if item.ValueType == "NUM"]
    assert item.ConceptNameCodeSequence[0].CodeValue == name
    coded_unit = item.MeasuredValueSequence[0].MeasurementUnitsCodeSequence[0]
    assert (coded_unit.CodeValue, coded_unit.CodingSchemeDesignator) == (unit, "UCUM")
    assert numbers_of(path) == {column: 0.333}
    assert_valid_dicom(path)


def test_the_review_flag_comes_with_its_reason_and_the_assessment(tmp_path):
    path = report_on_a_picture(tmp_path, {"disc": [1]}, measurements={}, reason="No disc was found.")
    case = groups_of(path)["case"]
    assert needs_review(path) and dcmread(path).SeriesDescription.startswith("REVIEW")
    assert (case["Reason"].TextValue, case["Nearest training site"].TextValue) == ("No disc was found.", "Zürich")
    assert numbers_of(path) == {"novelty": 1.25, "expected_dice": 0.812}
    assert groups_of(path)["disc"]["Finding Site"].ContentSequence[0].ConceptCodeSequence[0].CodeMeaning == "Left"


def test_what_is_unknown_is_left_out(tmp_path):
    unknown = {"measurements": {"vertical_cup_to_disc_ratio": None}, "assessment": dict.fromkeys(ASSESSMENT)}
    path = report_on_a_picture(tmp_path, {"disc": [1]}, needs_review=False, reason="", **unknown)
    assert not needs_review(path) and "REVIEW" not in dcmread(path).SeriesDescription
    assert numbers_of(path) == {} and "Reason" not in groups_of(path)["case"]
    assert_valid_dicom(path)


def test_no_warning_quotes_a_name_of_one_word(tmp_path, recwarn):
    scan = read_scan(save(tmp_path / "a.dcm", photograph(PatientName="Okonkwo")), "picture")
    path = saved_report(saved_mask(tmp_path, PHOTO[..., 0] % 2, scan), scan)
    assert dcmread(path).PatientName == "Okonkwo"
    assert [warning for warning in recwarn if "Okonkwo" in str(warning.message)] == []
