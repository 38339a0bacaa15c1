"""Faults of a data set that no single file shows."""

import hashlib
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from common.data import Survey, Task, find_cases
from tests.io.builders import PHOTO, VOXELS, make_affine, save_nifti

TASK = Task(kind="picture", label_values=[[0], [255]], structures={"lesion": [1]})
LEAK = "site,case,patient,split\nnorth,a,P1,train\nnorth,b,P1,test\n"


@pytest.fixture
def data(tmp_path):
    for part in ("images", "labels"):
        (tmp_path / "data" / "north" / part).mkdir(parents=True)
    for number, name in enumerate("ab"):
        Image.fromarray(PHOTO + np.uint8(number)).save(tmp_path / f"data/north/images/{name}.jfif", "JPEG")
        Image.fromarray(np.pad(np.full((4, 7), 255, np.uint8), 1)).save(tmp_path / f"data/north/labels/{name}.png")
    return tmp_path / "data"


@pytest.mark.parametrize(
    "name", ["Patients.csv", "PATIENTS.CSV", "patients.csv.csv", "patient.txt", "north/patients.csv"]
)
def test_the_table_is_read_under_the_names_that_it_gets(data, name):
    (data / name).write_text(LEAK)
    for folder in (data, data / "north"):
        (error,) = Survey(folder, TASK).errors
        assert "'P1' is in the official splits" in error


@pytest.mark.parametrize("names", [["patients.xlsx"], ["patients (1).csv"], ["patients.csv", "patients.csv.csv"]])
def test_what_only_may_be_the_table_is_an_error(data, names):
    for name in names:
        (data / name).write_text(LEAK)
    (problem,) = find_cases(data)[1]
    assert all(name in problem for name in names)


def test_other_files_beside_the_table_do_no_harm(data):
    (data / "patient ages.csv").write_text("patient,age\nP1,50\n")
    assert not find_cases(data)[1]
    for name in ("patients.csv", "patients.xlsx", "patients_old.csv"):
        (data / name).write_text(LEAK)
    cases, problems = find_cases(data)
    assert not problems and [case["patient"] for case in cases] == ["P1", "P1"]


@pytest.mark.parametrize("bundle", ["polyp", "barrett"])
def test_a_site_with_inverted_labels(phantoms, tmp_path, bundle):
    data = shutil.copytree(phantoms(bundle), tmp_path / "data")
    first, *others = sorted((data / "synthetic_b" / "labels").iterdir())
    ImageOps.invert(Image.open(first)).save(first)
    survey = Survey(data, TASK)
    assert not survey.errors and [text for text in survey.warnings if "inverted" in text and str(first) in text]
    for label in others:
        ImageOps.invert(Image.open(label)).save(label)
    for folder in (data, data / "synthetic_b"):
        (error,) = Survey(folder, TASK).errors
        assert "site synthetic_b seem inverted" in error


def test_findings_are_recorded_as_earlier_runs_have_them(tmp_path):
    label = np.uint8(VOXELS > 900)
    for part, voxels in (("images", VOXELS), ("labels", label)):
        (tmp_path / part).mkdir()
        save_nifti(tmp_path / part / "a.nii", voxels, make_affine((0, 0, 180)))
    (found,) = Survey(tmp_path, Task(kind="mr", label_values=[[0], [1]], structures={"a": [1]})).findings.values()
    image, marked = (hashlib.sha256(array.T.tobytes()).hexdigest() for array in (np.float32(VOXELS), label))
    assert repr(found) == (
        f"Findings(image_digest='{image}', label_digest='{marked}', shape=(5, 9, 7), spacing=(3.0, 0.8, 0.5), "
        f"foreground_share={np.count_nonzero(label) / label.size!r})"
    )
