"""What the operators do, which needs no SDK."""

import logging

import pytest
from PIL import Image
from pydicom import dcmread

from common import DgsegError, load_bundle
from common.deploy.inbox import numbered_inputs
from common.deploy.job import Job
from common.deploy.status import status_of
from tests.deploy.studies import PATIENT, assert_names_no_patient, numbered, reason_in, results
from tests.io.builders import PHOTO, ct_slices, photograph, save, save_series, slices
from tests.programs import assert_valid_dicom
from tests.support import snapshot


@pytest.fixture
def run(tmp_path_factory, tmp_path, caplog):
    """Takes ``tmp_path``'s inputs through the steps, and gives the status and the log."""

    def run(bundle, output=tmp_path / "Okonkwo out", **options):
        caplog.set_level(logging.INFO, "common.deploy")
        predictor, scratch = load_bundle(bundle), tmp_path_factory.mktemp("scratch")
        inputs = numbered_inputs(tmp_path, predictor.task.kind, scratch / "input")
        job = Job(predictor, inputs, output, scratch, **options)
        for path in inputs:
            job.run(path)
        log = "\n".join(record.message for record in caplog.records if record.name.startswith("common.deploy"))
        assert_names_no_patient(log + str(status_of(job)))
        return status_of(job), log

    return run


def test_bad_studies_fail_alone_and_unnamed(run, tmp_path):
    def study(number, **attributes):
        return slices(**PATIENT | {"StudyInstanceUID": f"1.2.{number}"} | attributes)

    gap = numbered(study(1, SeriesNumber=5))
    save_series(tmp_path / "1 Okonkwo", gap[:2] + gap[3:], "Ngozi")
    for number in (1, 2):
        twin = study(2, SeriesInstanceUID=f"1.2.2.{number}", SeriesDescription="t2 'Ngozi' (Okonkwo)")
        save_series(tmp_path / "2 Okonkwo" / f"MRN774411-{number}", twin)
    cut = save_series(tmp_path / "3 Okonkwo", study(3), "Ngozi") / "Ngozi2"
    cut.write_bytes(cut.read_bytes()[:-20])
    save_series(tmp_path / "4 Okonkwo", study(4, SeriesDescription="t1 Ngozi"))
    status, log = run("prostate_mri")
    assert "Slices are missing between input/1/2.dcm and input/1/3.dcm" in log
    assert "several series that look like an axial T2" in log
    assert "input/3/3.dcm cannot be read as DICOM (ValueError)" in log
    assert "input/4: review" in log and "does not look like an axial T2" in log
    assert len(results(tmp_path / "Okonkwo out")) == 1
    assert status["status"] == "failed" and "3 of 4" in status["reason"]
    assert [entry["status"] for entry in status["inputs"]] == ["failed", "failed", "failed", "review"]

    reports = [tmp_path / "Okonkwo out" / name for entry in status["inputs"][:3] for name in entry["files"]]
    assert [dcmread(report).StudyInstanceUID for report in reports] == ["1.2.1", "1.2.2", "1.2.3"]
    assert "between image 2 of series 5 and image 4 of series 5" in reason_in(reports[0])
    assert reason_in(reports[1]).startswith("The study holds several series")
    assert dcmread(reports[0]).PatientName == PATIENT["PatientName"]
    assert_valid_dicom(*reports)


def test_no_suitable_series_is_told_from_a_failure_and_reported_once(run, tmp_path):
    save_series(tmp_path / "a", ct_slices(**PATIENT))
    first, again = (run("prostate_mri")[0] for _ in range(2))
    assert first["status"] == first["inputs"][0]["status"] == "no_suitable_series"
    (report,) = (tmp_path / "Okonkwo out").iterdir()
    assert again["inputs"][0]["files"] == [report.name]
    assert "no series that looks like an axial T2" in reason_in(report)
    assert run("polyp")[0]["status"] == "no_suitable_series"


def test_a_folder_that_mixes_patients_gives_each_a_report_of_their_own_images(run, tmp_path):
    for patient in "AB":
        save_series(tmp_path, slices(PatientID=patient, SeriesInstanceUID=f"1.{ord(patient)}"), patient)
    save_series(tmp_path / "whole", slices(PatientID="C"))
    run("prostate_mri")
    reports = {report.PatientID: report for report in map(dcmread, tmp_path.glob("*/*.unsegmented.dcm"))}
    assert reports.keys() == {"A", "B"}
    (series,) = reports["B"].CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert series.SeriesInstanceUID == "1.66"


def test_the_series_is_chosen_or_named_and_a_dead_link_fails_alone(run, tmp_path):
    for number in (4, 7):
        attributes = {"SeriesInstanceUID": f"1.2.{number}", "SeriesNumber": number, "BodyPartExamined": "NGOZI HEAD"}
        save_series(tmp_path / "study" / str(number), slices(**PATIENT, **attributes, SeriesDescription="t2 Okonkwo"))
    (tmp_path / "study" / "Okonkwo.dcm").symlink_to(tmp_path / "Ngozi")
    for series, number in ((None, 7), ("4", 4)):
        status, log = run("prostate_mri", tmp_path / f"out{number}", series=series)
        assert list(results(tmp_path / f"out{number}")) == [f"1.2.{number}"]
        assert "1 of 2" in status["reason"]
    assert "preferred to series 4 (MR, axial, 6 images) because it is the later" in log
    assert "another body part: the head" in log and "input/1/3.dcm is a dead link" in log
    assert "no series that matches" in run("prostate_mri", series="Ngozi")[1]


def test_a_second_run_adds_and_changes_nothing(run, tmp_path):
    save(tmp_path / "a.dcm", photograph())
    run("polyp")
    before = snapshot(tmp_path)
    assert run("polyp")[0]["status"] == "segmented"
    assert snapshot(tmp_path) == before


def test_an_output_that_cannot_be_written(run, tmp_path):
    save(tmp_path / "a.dcm", photograph())
    (tmp_path / "Okonkwo").write_text("a file")
    assert "cannot be written" in run("polyp", tmp_path / "Okonkwo" / "out")[1]


def test_a_picture_that_is_only_named_dcm(run, tmp_path):
    Image.fromarray(PHOTO).save(tmp_path / "Okonkwo.dcm", "PNG")
    assert "is not DICOM" in run("polyp")[1]


def test_an_unforeseen_error_is_logged_without_its_message(run, tmp_path, monkeypatch):
    def fail(predictor, prediction, **options):
        raise KeyError(prediction.scan.header.frames[0].dataset.PatientName)

    monkeypatch.setattr("common.deploy.job.dicom_results", fail)
    save(tmp_path / "a.dcm", photograph(**PATIENT))
    assert "unforeseen KeyError" in run("polyp")[1]


def test_other_images_in_a_study_of_photographs_are_passed_over(tmp_path):
    wanted = save(tmp_path / "in" / "a" / "photograph", photograph())
    save_series(tmp_path / "in" / "a", ct_slices())
    other = save_series(tmp_path / "in" / "b", ct_slices(StudyInstanceUID="1.2.4"))
    inputs = numbered_inputs(tmp_path / "in", "picture", tmp_path / "alias")
    assert [path.resolve() for path in inputs] == [wanted, other / "IM0"]
    assert [path.resolve() for path in numbered_inputs(wanted, "picture", tmp_path / "one")] == [wanted]


@pytest.mark.parametrize(("name", "reason"), [("Okonkwo", "no DICOM image"), ("Ngozi", "does not exist")])
def test_an_input_without_dicom(tmp_path, name, reason):
    (tmp_path / "Okonkwo").mkdir()
    Image.fromarray(PHOTO).save(tmp_path / "Okonkwo" / "a.png")
    with pytest.raises(DgsegError, match=reason) as caught:
        numbered_inputs(tmp_path / name, "picture", tmp_path / "alias")
    assert_names_no_patient(str(caught.value))
