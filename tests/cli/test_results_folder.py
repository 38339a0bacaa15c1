"""A rerun skips what is finished, and loses nothing that a person changed."""

import copy
import csv
import logging
import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import common
from common import DgsegError, Predictor
from common.engines.prediction.results.fingerprints import input_digest, outline_digest
from tests.deploy.studies import as_series
from tests.io import builders
from tests.sharing.builders import IMAGE, STORED, contents, dgseg
from tests.support import ROOT, read_csv, run


def test_a_rerun_skips_what_is_finished_and_says_so(done, caplog):
    before = contents(done.out)
    (done.scans / "a.nii.gz").touch()
    with caplog.at_level(logging.INFO, "common"):
        assert done.predict() == ""
    assert contents(done.out) == before
    assert caplog.messages[-1].startswith("3 ok, 0 review, 0 failed; 3 skipped as finished and unchanged; 0 files")


def test_a_rerun_makes_again_what_changed_or_was_deleted(done):
    done.scan("a", 5)
    (done.out / "masks" / "c.nii.gz").unlink()
    done.edit("c", Reviewer="checked")
    assert done.predict() == "ac"
    assert [(row["output"], row["Reviewer"]) for row in done.rows()] == [
        ("masks/a.nii.gz", ""),
        ("masks/b.nii.gz", ""),
        ("masks/c.nii.gz", "checked"),
    ]
    done.require_a_row_for_each_mask()


def test_other_options_weights_or_versions_are_not_skipped(done, monkeypatch):
    assert done.predict(previews=False) == ""
    assert done.predict(series=3) == done.predict() == "abc"
    monkeypatch.setattr(common, "__version__", "99")
    assert done.predict() == "abc"
    done.model = copy.deepcopy(done.model)
    with torch.no_grad():
        next(done.model.network.parameters()).add_(1)
    assert done.predict() == "abc"
    assert len(done.rows()) == 3


def test_an_override_of_the_config_is_not_skipped(tmp_path):
    def segmented(**overrides):
        with mock.patch.object(Predictor, "segment", autospec=True, side_effect=Predictor.segment) as segment:
            run(
                "inference", str(STORED / "configs/inference.json"), dataset_dir=IMAGE, output_dir=tmp_path, **overrides
            )
        return segment.call_count

    assert [segmented(), segmented(), segmented(**{"measurements#0#column": "ml"})] == [1, 0, 1]


def test_a_failure_replaces_the_result_of_content_that_is_gone_and_is_retried(done):
    (done.scans / "b.nii.gz").write_bytes(b"cut short")
    for _ in range(2):
        with pytest.raises(DgsegError, match=r"1 of 3 inputs failed\. 2 ok, 0 review, 1 failed; .* not images"):
            done.predict()
        assert done.states("b") == [("failed", "")] and done.rows("b")[0]["gland_volume_ml"] == ""
        done.require_a_row_for_each_mask()
    done.edit("b", note="asked for it again")
    done.scan("b", 4)
    assert done.predict() == "b"
    assert done.states("b") == [("ok", "masks/b.nii.gz")] and done.rows("b")[0]["note"] == "asked for it again"


def test_an_input_that_is_out_of_reach_keeps_its_mask_until_it_is_back(done):
    before = contents(done.out / "masks")
    away = (done.scans / "b.nii.gz").rename(done.scans / "away")
    with pytest.raises(DgsegError):
        done.predict()
    assert done.states("b") == [("superseded", "masks/b.nii.gz"), ("failed", "")]
    away.rename(done.scans / "b.nii.gz")
    done.predict()
    assert done.states("b") == [("ok", "masks/b.nii.gz")] and contents(done.out / "masks") == before


def test_a_corrected_mask_is_never_replaced(done):
    corrected = done.correct("a")
    assert done.predict() == "" and done.predict(series=1) == "abc"
    assert done.states("a") == [("ok", "masks/a.nii.gz")]
    for number in (4, 5):
        done.scan("a", number)
        done.predict()
        assert done.states("a") == [("superseded", "masks/a.nii.gz"), ("ok", "masks/a-2.nii.gz")]
    assert (done.out / "masks" / "a.nii.gz").read_bytes() == corrected
    done.require_a_row_for_each_mask()


def test_a_verdict_stays_with_the_mask_that_it_was_given_for(done):
    done.edit("a", status="accepted", Reviewer="first")
    done.edit("b", status="review")
    done.predict(series=1)
    assert [row["status"] for row in done.rows()] == ["accepted", "review", "ok"]
    done.scan("a", 5)
    (done.scans / "b.nii.gz").write_bytes(b"cut short")
    with pytest.raises(DgsegError):
        done.predict()
    old, new = done.rows("a")
    assert (old["status"], old["Reviewer"], new["status"], new["Reviewer"]) == ("accepted", "first", "ok", "")
    assert old["superseded"] and not new["superseded"]
    assert done.states("b") == [("superseded", "masks/b.nii.gz"), ("failed", "")]
    assert "'review'" in done.rows("b")[0]["superseded"]


def test_another_model_s_row_does_not_hold_once_the_input_has_changed(done):
    done.model = copy.copy(done.model)
    done.model.name = ("other", "1")
    done.scan("a", 5)
    done.predict()
    assert [status for status, _ in done.states("a") + done.states("b")] == ["superseded", "ok", "ok", "ok"]


def test_an_input_is_known_however_its_folder_is_spelled(done):
    done.scan("a", 5)
    done.scans = done.scans / ".." / done.scans.name
    done.predict()
    assert len(done.rows()) == 3
    done.require_a_row_for_each_mask()


def test_a_mask_that_a_person_s_own_row_names_is_not_replaced(done):
    before = (done.out / "masks" / "a.nii.gz").read_bytes()
    done.table.write_text(done.table.read_text() + "teaching case,masks/a.nii.gz")
    done.scan("a", 5)
    done.predict()
    assert done.states("a") == [("ok", "masks/a-2.nii.gz")] and (done.out / "masks" / "a.nii.gz").read_bytes() == before
    done.require_a_row_for_each_mask()


def test_a_table_saved_by_a_spreadsheet_keeps_its_form(done):
    header, *rows = csv.reader(done.table.read_text().splitlines())
    for row in rows:
        row[6] = f"{float(row[6]):.9f}".replace(".", ",")
    header[2] = "Status"
    added = [["", "Mean", *[""] * 6, "=AVERAGE(H3:H5)", "", "", "", "beside the table"]]
    saved = [["Audit"], ["Geprüft von", *header], ["", *rows[2]], ['Ü; "x"\ny', *rows[1]], ["", *rows[0]], [], *added]
    with done.table.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows(saved)
    done.scan("a", 5)
    done.scan("d", 6)
    assert done.predict(names="abcd") == "ad"
    assert done.table.read_bytes().startswith(b"\xef\xbb\xbf")
    with done.table.open(newline="", encoding="utf-8-sig") as file:
        *kept, new = ([cell for cell in enumerate(row) if cell[1]] for row in csv.reader(file, delimiter=";"))
    saved[4][7] = str(64 / 7).replace(".", ",")
    assert kept == [[cell for cell in enumerate(row) if cell[1]] for row in saved]
    assert (2, "masks/d.nii.gz") in new and (7, str(72 / 7).replace(".", ",")) in new


def test_a_table_that_cannot_be_read_is_left_as_it_is(done):
    done.table.write_bytes(done.table.read_bytes() + "geprüft".encode("cp1252"))
    before = contents(done.out)
    with pytest.raises(DgsegError, match="CSV UTF-8"):
        done.predict()
    assert contents(done.out) == before


def test_a_deleted_table_comes_back_and_a_pseudonym_stays(done):
    before = done.rows()
    done.table.unlink()
    assert done.predict() == "" and done.rows() == before
    done.edit("a", input="case 1")
    done.predict()
    assert len(done.rows()) == 3 and done.rows()[0]["input"] == "case 1"


def test_a_row_is_not_given_the_mask_of_another_input_that_took_its_name(done):
    for name in ("masks", "previews"):
        shutil.rmtree(done.out / name)
    done.table.unlink()
    first, done.scans = done.scans, done.scans.with_name("others")
    done.scans.mkdir()
    done.scan("a", 5)
    done.predict(names="a")
    done.scans = first
    assert done.predict() == "abc"
    done.require_a_row_for_each_mask()


def test_a_folder_of_0_2_0_keeps_what_a_person_did_and_doubles_nothing_else(desk):
    shutil.copytree(ROOT / "tests" / "stored" / "results_0.2.0", desk.out)
    desk.table.write_text(desk.table.read_text().replace("/scans", str(desk.scans)))
    for name in "abcde":
        shutil.copy(IMAGE, desk.scans / f"{name}.nii.gz")
    # The stored masks may differ by a voxel from this machine's, and would then be kept as a person's.
    fresh = desk.model.segment(IMAGE)
    for name in "abce":
        desk.model.save(fresh, desk.out / "masks" / f"{name}.nii.gz")
        desk.edit(name, gland_volume_ml=fresh.measurements["gland_volume_ml"])
    corrected = desk.correct("a")
    desk.edit("b", status="accepted", Reviewer="first")
    desk.edit("c", gland_volume_ml="41")
    for _ in range(2):
        assert dgseg("predict", STORED, desk.scans, "-o", desk.out) == 0
        assert (desk.out / "masks" / "a.nii.gz").read_bytes() == corrected
        assert desk.states("a") == [("superseded", "masks/a.nii.gz"), (fresh.status, "masks/a-2.nii.gz")]
        assert desk.states("b") == [("accepted", "masks/b.nii.gz")] and desk.rows("b")[0]["Reviewer"] == "first"
        assert desk.rows("c")[0]["gland_volume_ml"] == "41"
        assert [status for status, _ in desk.states("d")] == ["superseded", fresh.status]
        assert desk.states("e") == [(fresh.status, "masks/e.nii.gz")]  # A killed run had left it with no row.


@pytest.mark.parametrize(("header", "data"), [("a.mhd", "a.raw"), ("a.nhdr", "a.raw"), ("a.hdr", "a.img")])
def test_an_input_changes_with_the_data_file_beside_its_header(header, data, tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(np.zeros((3, 4, 5), np.uint8)), tmp_path / header)
    before = input_digest(tmp_path / header)
    (tmp_path / data).write_bytes(bytes(range(60)))
    assert "" != before != input_digest(tmp_path / header) != ""


def test_a_dicom_study_is_skipped_with_its_results_inside_it_until_a_slice_changes(tmp_path, caplog):
    def is_skipped():
        assert dgseg("predict", STORED, study, "-o", study / "out") == 0
        return "1 skipped" in caplog.messages[-1]

    slices = as_series(IMAGE)
    study = builders.save_series(tmp_path / "study", slices)
    assert [is_skipped(), is_skipped()] == [False, True]
    slices[0].PixelData = slices[1].PixelData
    builders.save_series(study, slices)
    assert not is_skipped() and len(read_csv(study / "out" / "results.csv")) == 1


def test_two_segs_of_one_mask_have_one_outline(model, tmp_path):
    prediction = model.segment(builders.save_series(tmp_path / "study", as_series(IMAGE)))
    moved = replace(prediction, mask=np.roll(prediction.mask, 1, axis=2))
    for name, each in {"a.dcm": prediction, "b.dcm": prediction, "c.dcm": moved}.items():
        model.save(each, tmp_path / name)
    assert (
        outline_digest(tmp_path / "a.dcm") == outline_digest(tmp_path / "b.dcm") != outline_digest(tmp_path / "c.dcm")
    )
