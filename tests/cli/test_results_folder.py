"""A results folder loses nothing: not to a stopped run, not to a second one, and nothing that a person changed."""

import copy
import csv
import errno
import logging
import resource
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path
from unittest import mock

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch

import common
from common import DgsegError, Predictor, load_bundle
from common.engines import Segmenter
from common.engines.prediction.results import folder as results_folder
from common.engines.prediction.results.fingerprints import input_digest, outline_digest
from common.engines.prediction.results.table import ResultsTable
from tests.deploy.studies import as_series
from tests.io import builders
from tests.sharing.builders import IMAGE, STORED, contents, dgseg
from tests.support import ROOT, read_csv, run


@pytest.fixture(scope="module")
def model():
    return load_bundle(STORED)


class Desk:
    """Small scans, their results folder, and what a person does to them."""

    def __init__(self, model, home):
        self.model, self.scans, self.out = model, home / "scans", home / "out"
        self.table = self.out / "results.csv"
        self.scans.mkdir()
        for number, name in enumerate("abc"):
            self.scan(name, number)

    def scan(self, name, number):
        voxels = np.zeros((12, 10, 6), np.float32)
        voxels[2 : 5 + number, 3:7, 2:4] = 1
        nib.save(nib.Nifti1Image(voxels, np.diag([2.0, 1.5, 3.1, 1])), self.scans / f"{name}.nii.gz")

    def predict(self, names="abc", **options):
        """A run in which the mask is the scan's bright voxels. Returns the inputs that it segmented."""
        segmented = []

        def segment(predictor, path, **options):
            scan = predictor.task.read_scan(path)
            segmented.append(Path(scan.name).name[0])
            mask = (scan.pixels[0] > 0).astype(np.uint8)
            return mock.Mock(
                mask=mask,
                scan=scan,
                status="ok",
                reason="",
                measurements={"gland_volume_ml": mask.sum() / 7},
                assessment={},
            )

        with mock.patch.object(Predictor, "segment", segment):
            Segmenter(self.model, [self.scans / f"{name}.nii.gz" for name in names], self.out, **options).run()
        return "".join(sorted(segmented))

    def rows(self, name=""):
        return [row for row in read_csv(self.table) if Path(row["input"]).name.startswith(name)]

    def states(self, name):
        return [(row["status"], row["output"]) for row in self.rows(name)]

    def edit(self, name, **cells):
        rows = self.rows()
        for row in rows:
            row |= cells if Path(row["input"]).name.startswith(name) else {}
        with self.table.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in row))
            writer.writeheader()
            writer.writerows(rows)

    def correct(self, name):
        path = self.out / "masks" / f"{name}.nii.gz"
        image = nib.load(path)
        nib.save(nib.Nifti1Image(1 - np.asarray(image.dataobj), image.affine), path)
        return path.read_bytes()

    def require_a_row_for_each_mask(self):
        assert sorted(row["output"] for row in self.rows() if row["output"]) == sorted(
            f"masks/{name}" for name in contents(self.out / "masks")
        )
        for row in self.rows():
            if row["status"] == "ok":
                voxels = np.asarray(nib.load(self.out / row["output"]).dataobj).sum()
                assert float(row["gland_volume_ml"]) == pytest.approx(voxels / 7)


@pytest.fixture
def desk(model, tmp_path):
    return Desk(model, tmp_path)


@pytest.fixture
def done(desk):
    assert desk.predict() == "abc"
    return desk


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


@pytest.mark.parametrize("moment", ["between results", "while the table is written"])
def test_a_save_of_an_older_copy_during_a_run_loses_neither_side(moment, done):
    done.edit("b", note="seen")
    opened = done.table.read_bytes().replace(b"seen", b"seen twice")
    for number, name in enumerate("acde"):
        done.scan(name, 3 + number)
    save, calls = ResultsTable.save, []

    def save_beside_a_person(table):
        is_due = "d.nii.gz" in done.table.read_text() and not calls
        if is_due and moment == "while the table is written":
            calls.append(done.table.write_bytes(opened))
        save(table)
        if is_due and not calls:
            calls.append(done.table.write_bytes(opened))

    with mock.patch.object(ResultsTable, "save", save_beside_a_person):
        done.predict(names="abcde")
    assert calls and [row["note"] for row in done.rows()] == ["", "seen twice", "", "", ""]
    done.require_a_row_for_each_mask()


@pytest.mark.parametrize("step", ["Journal.add", "ResultsTable.save", "ResultsFolder._apply"])
def test_a_run_that_dies_at_any_step_is_completed_by_the_next(step, done):
    done.scan("a", 5)
    done.scan("d", 6)
    for names in ("a", "d"):
        with mock.patch(f"{results_folder.__name__}.{step}", side_effect=SystemExit), pytest.raises(SystemExit):
            done.predict(names=names)
    assert done.predict(names="abcd") == "ad"
    assert [row["output"] for row in done.rows()] == [f"masks/{name}.nii.gz" for name in "abcd"]
    done.require_a_row_for_each_mask()


def test_a_killed_command_leaves_a_row_for_each_mask(desk):
    script = """
import os, signal, sys
from common.cli import main
from common.engines import Segmenter
process = Segmenter.process
Segmenter.process = lambda self, case: os.kill(os.getpid(), signal.SIGKILL) if self.rows[1:] else process(self, case)
main(sys.argv[1:])
"""
    arguments = ["predict", STORED, desk.scans, "-o", desk.out]
    assert subprocess.run([sys.executable, "-c", script, *arguments], check=False).returncode == -signal.SIGKILL
    assert [row["output"] for row in desk.rows()] == [f"masks/{name}" for name in sorted(contents(desk.out / "masks"))]
    assert len(desk.rows()) == 2 and dgseg(*arguments) == 0
    assert sorted(contents(desk.out / "masks")) == [Path(row["input"]).name for row in desk.rows()]
    assert len(desk.rows()) == 3


def test_a_row_that_does_not_fit_on_the_disk_leaves_neither_half_a_row_nor_a_mask(done):
    done.edit("a", note="long " * 4000)
    done.scan("d", 5)
    before, limits = done.table.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(DgsegError, match=r"results\.csv cannot be written"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 20, limits[1]))
        try:
            with mock.patch("common.engines.prediction.case_engine.progress_bar"):
                done.predict(names="d")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert done.table.read_bytes() == before
    done.require_a_row_for_each_mask()
    done.predict(names="d")
    assert done.states("d") == [("ok", "masks/d.nii.gz")]


def test_a_full_disk_stops_the_run_and_fails_no_input(done):
    done.scan("b", 5)
    before = done.rows()
    full = mock.patch("common.io.write.write_nifti", side_effect=OSError(errno.ENOSPC, "No space left on device"))
    with full, pytest.raises(DgsegError, match=r"the disk is full.* 1 ok, 0 review, 0 failed"):
        done.predict()
    assert done.rows() == before


def test_a_second_run_waits_for_the_first(desk, monkeypatch):
    other = Desk(desk.model, desk.scans.parent / "scans")
    other.out, other.table = desk.out, desk.table
    other.scan("a", 5)
    second, is_waiting = threading.Thread(target=other.predict), threading.Event()
    monkeypatch.setattr(results_folder.logger, "warning", lambda message: is_waiting.set())

    with results_folder.open_results(desk.out, ["input", "output", "status", "bundle"], ()):
        second.start()
        assert is_waiting.wait(30) and not desk.table.exists()
    second.join()
    desk.predict()
    assert len(desk.rows()) == 6
    desk.require_a_row_for_each_mask()


def test_new_results_are_appended_and_changed_ones_are_gathered(done, monkeypatch):
    monkeypatch.setattr(results_folder, "_REWRITING_SHARE", 1e-9)
    for number, name in enumerate("abcdefg"):
        done.scan(name, 1 + number)
    with mock.patch("common.engines.prediction.results.table.atomic_path", wraps=common.io.atomic_path) as rewrite:
        assert done.predict(names="defg") == "defg" and rewrite.call_count == 0
        assert done.predict(names="abcdefg", series=1) == "abcdefg" and rewrite.call_count <= 2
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
