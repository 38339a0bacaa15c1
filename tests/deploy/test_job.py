"""What the operators do, which needs no SDK."""

import logging

import pytest
from PIL import Image

from common import DgsegError, load_bundle
from common.deploy.inbox import numbered_inputs
from common.deploy.job import Job
from tests.deploy.studies import PATIENT, assert_names_no_patient, results
from tests.io.builders import PHOTO, ct_slices, photograph, refused, save, save_series, slices
from tests.support import snapshot


@pytest.fixture
def run(tmp_path_factory, tmp_path, caplog):
    """Takes ``tmp_path``'s inputs through the steps, and gives the log."""

    def run(bundle, output=tmp_path / "Okonkwo out", **options):
        caplog.set_level(logging.INFO, "common.deploy")
        job = Job(load_bundle(bundle), tmp_path, output, tmp_path_factory.mktemp("scratch"), **options)
        for path in job.inputs:
            with job.attempt(path):
                job.write(job.predictor.segment(job.read(path)))
        log = "\n".join(record.message for record in caplog.records if record.name.startswith("common.deploy"))
        assert_names_no_patient(log)
        return job, log

    return run


def test_bad_studies_fail_alone_and_unnamed(run, tmp_path):
    def study(number, **attributes):
        return slices(**PATIENT | {"StudyInstanceUID": f"1.2.{number}"} | attributes)

    gap = study(1)
    save_series(tmp_path / "1 Okonkwo", gap[:2] + gap[3:], "Ngozi")
    for number in (1, 2):
        twin = study(2, SeriesInstanceUID=f"1.2.2.{number}", SeriesDescription="t2 'Ngozi' (Okonkwo)")
        save_series(tmp_path / "2 Okonkwo" / f"MRN774411-{number}", twin)
    cut = save_series(tmp_path / "3 Okonkwo", study(3), "Ngozi") / "Ngozi2"
    cut.write_bytes(cut.read_bytes()[:-20])
    save_series(tmp_path / "4 Okonkwo", study(4, SeriesDescription="t1 Ngozi"))
    job, log = run("prostate_mri")
    assert "Slices are missing between input/1/2.dcm and input/1/3.dcm" in log
    assert "several series that look like an axial T2" in log
    assert "input/3/3.dcm cannot be read as DICOM (ValueError)" in log
    assert "input/4: review" in log and "does not look like an axial T2" in log
    assert len(results(tmp_path / "Okonkwo out")) == 1
    with refused("3 of 4"):
        job.conclude()


def test_the_series_is_chosen_or_named_and_a_dead_link_fails_alone(run, tmp_path):
    for number in (4, 7):
        attributes = {"SeriesInstanceUID": f"1.2.{number}", "SeriesNumber": number, "BodyPartExamined": "NGOZI HEAD"}
        save_series(tmp_path / "study" / str(number), slices(**PATIENT, **attributes, SeriesDescription="t2 Okonkwo"))
    (tmp_path / "study" / "Okonkwo.dcm").symlink_to(tmp_path / "Ngozi")
    for series, number in ((None, 7), ("4", 4)):
        job, log = run("prostate_mri", tmp_path / f"out{number}", series=series)
        assert list(results(tmp_path / f"out{number}")) == [f"1.2.{number}"]
        with refused("1 of 2"):
            job.conclude()
    assert "preferred to series 4 (MR, axial, 6 images) because it is the later" in log
    assert "another body part: the head" in log and "input/1/3.dcm is a dead link" in log
    assert "no series that matches" in run("prostate_mri", series="Ngozi")[1]


def test_a_second_run_adds_and_changes_nothing(run, tmp_path):
    save(tmp_path / "a.dcm", photograph())
    run("polyp")
    before = snapshot(tmp_path)
    run("polyp")[0].conclude()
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
    assert "failed with KeyError" in run("polyp")[1]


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
