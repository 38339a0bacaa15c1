"""``dgseg serve`` between two real Orthancs. The tests share them, and each sends studies of its own."""

import hashlib
import signal
import textwrap

import pytest
from pydicom import dcmread

from common import load_bundle
from common.cli import main
from common.deploy.service.progress import Progress
from tests.deploy.hospital import PASSWORD, STORED, Hospital, wait_for
from tests.deploy.studies import PATIENT, as_photograph, as_series, assert_names_no_patient, numbered, reason_in
from tests.io.builders import ct_slices, photograph, save_series, seg_on_grid, slices
from tests.programs import assert_valid_dicom, need
from tests.support import dice, read_csv

SEGMENTED = ["SEG", "SR", "OT"]


@pytest.fixture(scope="module")
def hospital(offline, tmp_path_factory):
    need("Orthanc", "storescu", "curl")
    hospital = Hospital(offline, tmp_path_factory.mktemp("hospital"))
    try:
        for program in hospital.programs:
            program.start()
        yield hospital
        hospital.service.process.send_signal(signal.SIGTERM)
        assert hospital.service.process.wait() == 0
    finally:
        for program in hospital.programs:
            program.kill()


@pytest.fixture(autouse=True)
def private_log(hospital):
    yield
    assert_names_no_patient(hospital.service.log)
    assert PASSWORD not in hospital.service.log and "Traceback" not in hospital.service.log


def of_study(uid, series=1, **attributes):
    named = {"StudyInstanceUID": uid, "SeriesInstanceUID": f"{uid}.{series}", "SeriesNumber": series}
    return PATIENT | named | attributes


def prostate(uid, **attributes):
    return numbered(as_series(STORED / "organ" / "image.nii.gz", **of_study(uid, **attributes)))


def modalities(results):
    return [series["Modality"] for series in results]


def rows_of(hospital, uid):
    return [row for row in read_csv(hospital.record / "results.csv") if row["series_uid"].startswith(f"{uid}.")]


def test_each_study_goes_to_its_bundle_and_its_results_are_those_of_dgseg_predict(hospital, tmp_path):
    series = prostate("1.1", StudyDate="20250314", StationName="MR2")
    others = slices(**of_study("1.1", 2, SeriesDescription="t1 Okonkwo"))
    form = photograph(**of_study("1.1", 3))
    form.Modality = "OT"
    hospital.orthanc.receive(
        [*series, *others, form, as_photograph(STORED / "picture" / "image.png", **of_study("1.2"))]
    )
    hospital.settle()
    results = hospital.pacs.results()
    assert modalities(results["1.1"]) == modalities(results["1.2"]) == SEGMENTED
    assert "prostate" in results["1.1"][0]["SeriesDescription"] and "polyp" in results["1.2"][0]["SeriesDescription"]

    seg = hospital.pacs.download(results["1.1"][0], tmp_path / "seg.dcm")
    expected = load_bundle(hospital.bundles[0]).segment(save_series(tmp_path / "in", series))
    # A few voxels may depend on the number of threads.
    assert dice(seg_on_grid(seg, expected.mask.shape, expected.scan.affine) > 0, expected.mask > 0) > 0.99

    assert main(["predict", hospital.bundles[0], str(tmp_path / "in"), "-o", str(tmp_path / "out")]) == 0
    (predicted,), (row,) = read_csv(tmp_path / "out" / "results.csv"), rows_of(hospital, "1.1")
    assert row.keys() >= predicted.keys() and (row["date"], row["scanner"]) == ("2025-03-14", "(MR2)")
    assert (row["status"], row["bundle"]) == (predicted["status"], predicted["bundle"])
    assert "Of 3 series" in row["reason"] and (hospital.record / row["preview"]).is_file()
    assert dcmread(hospital.record / row["output"]).SOPInstanceUID == dcmread(seg).SOPInstanceUID
    assert hospital.record.stat().st_mode & 0o077 == 0 and not list(hospital.record.glob(".dgseg/*/scratch"))


def test_a_study_that_grows_is_done_again_and_results_start_no_work(hospital, tmp_path):
    series = prostate("2.1")
    hospital.orthanc.receive(series[:4] + series[5:])
    hospital.settle()
    (report,) = hospital.pacs.results()["2.1"]
    path = hospital.pacs.download(report, tmp_path / "report.dcm")
    assert_valid_dicom(path)
    assert "image 4 of series 1" in reason_in(path) and "Slices are missing" in reason_in(path)
    assert report["SeriesDescription"].startswith("REVIEW")
    assert [row["status"] for row in rows_of(hospital, "2.1")] == ["failed"]

    hospital.orthanc.receive(series[4:5])
    hospital.settle()
    results = hospital.orthanc.results()["2.1"]
    assert modalities(results) == SEGMENTED and hospital.pacs.results()["2.1"] == [*results, report]
    (row,) = rows_of(hospital, "2.1")
    assert row["status"] != "failed"

    done = hospital.metric("dgseg_study_seconds_count")
    corrected = dcmread(hospital.orthanc.download(results[0], tmp_path / "seg.dcm"))
    corrected.SOPInstanceUID, corrected.SeriesInstanceUID, corrected.SeriesNumber = "2.1.9.1", "2.1.9", 9999
    hospital.orthanc.receive([corrected])
    hospital.settle()
    assert hospital.metric("dgseg_study_seconds_count") == done

    table = hospital.record / "results.csv"
    cells = f"{row['output']},{row['status']},"
    table.write_text(table.read_text().replace(cells, f"{row['output']},accepted,"))
    hospital.orthanc.receive(slices(**of_study("2.1", 2, SeriesDescription="t1")))
    hospital.settle()
    assert hospital.metric("dgseg_study_seconds_count") == done + 1
    assert [row["status"] for row in rows_of(hospital, "2.1")] == ["accepted"]
    *ours, theirs = hospital.orthanc.results()["2.1"]
    assert ours == results and theirs["SeriesInstanceUID"] == "2.1.9"


def test_a_report_for_an_unsuitable_study_waits_for_a_pacs_that_is_down(hospital, tmp_path):
    hospital.pacs.kill()
    hospital.orthanc.receive(ct_slices(**of_study("3.1", SeriesDescription="Ngozi")))
    wait_for(lambda: hospital.health()[0] == 503)
    assert hospital.metric("dgseg_retried_studies") == 1 and "did not reach pacs" in hospital.service.log
    hospital.pacs.start()
    hospital.settle()
    (report,) = hospital.pacs.results()["3.1"]
    reason = reason_in(hospital.pacs.download(report, tmp_path / "report.dcm"))
    assert "an axial T2 of the prostate" in reason and "a photograph of the colon" in reason
    assert "REVIEW" not in report["SeriesDescription"]
    assert hospital.metric('dgseg_studies_total{outcome="no_suitable_series"}') == 1


def test_a_study_on_which_the_service_has_died_three_times_gets_a_report(hospital, tmp_path):
    digits = hashlib.sha1(f"{PATIENT['PatientID']}|5.1".encode()).hexdigest()
    study = "-".join(textwrap.wrap(digits, 8))
    Progress(starts=3).save(hospital.record / ".dgseg" / "service" / "studies" / f"{study}.json")
    hospital.orthanc.receive(slices(**of_study("5.1")))
    hospital.settle()
    (report,) = hospital.pacs.results()["5.1"]
    assert "ended 3 times" in reason_in(hospital.pacs.download(report, tmp_path / "report.dcm"))


def test_fifty_studies_have_one_set_of_results_each_after_both_programs_are_killed(hospital):
    uids = [f"4.{number}" for number in range(1, 51)]
    studies = [numbered(slices(**of_study(uid)))[:3] for uid in uids]
    images = [image for study in studies for image in study]
    hospital.orthanc.receive(images[:60])
    wait_for(lambda: hospital.pacs.results().keys() & set(uids))
    hospital.service.kill()
    hospital.orthanc.receive(images[60:120])
    hospital.service.start()

    # Orthanc never announces these as stable.
    hospital.orthanc.receive(images[120:])
    hospital.orthanc.kill()
    wait_for(lambda: "does not answer" in " ".join(hospital.health()[1]))
    hospital.orthanc.start()
    hospital.settle()

    stored, sent = hospital.orthanc.results(), hospital.pacs.results()
    rows = read_csv(hospital.record / "results.csv")
    for uid in uids:
        assert modalities(stored[uid]) == SEGMENTED and sent[uid] == stored[uid]
        (row,) = [row for row in rows if row["series_uid"] == f"{uid}.1"]
        assert (hospital.record / row["output"]).is_file()
