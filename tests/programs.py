"""Programs besides Python that tests run."""

import os
import shutil
import subprocess

import pytest


def unavailable(reason):
    (pytest.fail if os.environ.get("DGSEG_REQUIRE_PROGRAMS") else pytest.skip)(reason)


def need(*programs):
    if missing := [str(program) for program in programs if not shutil.which(program)]:
        unavailable(f"{', '.join(missing)} is missing; .ci/run installs it")


def assert_valid_dicom(*paths):
    need("dciodvfy")
    for path in paths:
        report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
        assert report.returncode == 0 and "Error" not in report.stderr, report.stderr
