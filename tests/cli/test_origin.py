"""The date, the scanner and the series in results.csv."""

from datetime import date

import pytest

from common.engines import Segmenter
from common.evaluation.monitoring.record import read_record
from tests.deploy.studies import as_series
from tests.io import builders
from tests.sharing.builders import IMAGE
from tests.support import read_csv


def test_a_dicom_row_says_when_and_where_its_series_was_made(model, tmp_path):
    made = {"Manufacturer": "=ACME", "ManufacturerModelName": "Skyline 3T", "StationName": "MR2"}
    slices = as_series(IMAGE, StudyDate="", SeriesDate="20240229", **made)
    before = date.today().isoformat()
    Segmenter(model, [builders.save_series(tmp_path / "study", slices), IMAGE], tmp_path / "out").run()
    dicom, nifti = read_csv(tmp_path / "out" / "results.csv")
    assert (dicom["date"], dicom["scanner"]) == ("2024-02-29", "'=ACME Skyline 3T (MR2)")
    assert dicom["series_uid"] == slices[0].SeriesInstanceUID
    assert nifti["date"] >= before and nifti["scanner"] == nifti["series_uid"] == ""


@pytest.mark.parametrize("spelling", ["%d.%m.%Y", "%-m/%-d/%y", "%d/%m/%Y"])
def test_a_date_in_a_spreadsheet_s_spelling_is_not_a_person_s_work(done, spelling):
    done.edit("a", date=date.fromisoformat(done.rows("a")[0]["date"]).strftime(spelling))
    done.edit("b", date="24.03.1998")
    done.scan("a", 5)
    done.scan("b", 5)
    done.predict()
    assert [status for status, _ in done.states("a") + done.states("b")] == ["ok", "superseded", "ok"]


def test_a_report_counts_the_flag_and_the_date_as_they_were_written(done):
    today = done.rows("a")[0]["date"]
    done.edit("", date=date.fromisoformat(today).strftime("%d/%m/%Y"))
    done.edit("a", status="review")
    done.edit("b", status="Accepted")
    record = read_record(done.out)
    assert list(record["status"]) == ["review", "accepted", "ok"]
    assert set(record["flagged"]) == {0} and set(record["date"]) == {today}


def test_a_date_that_a_person_fills_in_is_never_taken_for_the_day_of_the_run(done):
    for name, typed in zip("abc", ("20260324", "46105", "last March"), strict=True):
        done.edit(name, date=typed)
    assert list(read_record(done.out)["date"]) == ["2026-03-24", "2026-03-24", ""]
