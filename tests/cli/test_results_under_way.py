"""A results folder loses nothing to a stopped run, a full disk, a second run or a save during a run."""

import errno
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import pytest

import common
from common import DgsegError
from common.engines.prediction.results import folder as results_folder
from common.engines.prediction.results.table import ResultsTable
from tests.cli.desk import Desk
from tests.sharing.builders import STORED, contents, dgseg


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
