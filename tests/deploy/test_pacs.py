"""From a PACS to the application and back, by the commands in docs/deploy.md."""

import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
from pydicom import dcmread

from common.cli import main
from tests.deploy.studies import as_series, first_image
from tests.io.builders import assert_same_volume, itk_read, save_series, seg_on_grid
from tests.io.reports import needs_review, numbers_of
from tests.programs import assert_valid_dicom, need
from tests.support import dice, read_csv, shell

PACS = ["-aet", "DGSEG", "-aec", "ORTHANC", "127.0.0.1", "4242"]


@pytest.fixture(scope="module")
def pacs(offline, tmp_path_factory):
    """Runs a DCMTK command against Orthanc, which listens on every interface and so is given only loopback."""
    need("Orthanc", "storescu", "findscu", "movescu")
    folder = tmp_path_factory.mktemp("orthanc")
    settings = {"StorageDirectory": str(folder), "IndexDirectory": str(folder), "HttpServerEnabled": False}
    settings |= {"DicomAet": "ORTHANC", "DicomPort": 4242, "DicomModalities": {"dgseg": ["DGSEG", "127.0.0.1", 11113]}}
    (folder / "orthanc.json").write_text(json.dumps(settings))

    def ask(program, *arguments):
        result = shell([*offline, program, *PACS, *arguments], folder, env=os.environ | {"TCP_NODELAY": "1"})
        assert result.returncode == 0, result.stderr

    with subprocess.Popen([*offline, "Orthanc", folder / "orthanc.json"], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Orthanc has started" in line for line in server.stderr)
            yield ask
        finally:
            server.kill()


@pytest.fixture(scope="module")
def trip(pacs, offline, deploy_python, phantoms, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trip")
    if "DGSEG_DATA" in os.environ:
        source = Path(os.environ["DGSEG_DATA"]) / "dicom" / "prostate_oblique"
    else:
        source = save_series(folder / "source", as_series(first_image(phantoms("prostate_mri"))))
    study = ["-k", f"StudyInstanceUID={dcmread(min(source.iterdir())).StudyInstanceUID}"]

    def retrieve(name):
        (folder / name).mkdir()
        pacs("movescu", "-S", "--port", "11113", "+xa", "-od", folder / name, "-k", "QueryRetrieveLevel=STUDY", *study)
        return folder / name

    pacs("storescu", "-R", "+sd", source)
    command = [deploy_python, "-m", "common.deploy", "-i", retrieve("in"), "-o", folder / "out", "-m", "prostate_mri"]
    run = shell([*offline, *command], None)
    assert run.returncode == 0, run.stderr
    pacs("storescu", "-R", "+sd", folder / "out")
    stored = {dcmread(path).Modality: path for path in retrieve("after").iterdir()}
    return SimpleNamespace(folder=folder, source=source, seg=stored["SEG"], report=stored["SR"])


def test_the_results_are_found_in_the_same_study(pacs, trip, tmp_path):
    keys = ["QueryRetrieveLevel=STUDY", "StudyInstanceUID", "ModalitiesInStudy", "NumberOfStudyRelatedInstances"]
    pacs("findscu", "-S", "--extract", "-od", tmp_path, *(word for key in keys for word in ("-k", key)))
    (study,) = map(dcmread, tmp_path.iterdir())
    images = list(trip.source.iterdir())
    assert study.StudyInstanceUID == dcmread(images[0]).StudyInstanceUID
    assert sorted(study.ModalitiesInStudy) == ["MR", "OT", "SEG", "SR"]
    assert study.NumberOfStudyRelatedInstances == len(images) + len(list((trip.folder / "out").iterdir()))
    assert_valid_dicom(trip.seg, trip.report)


def test_the_results_are_those_of_dgseg_predict(trip, tmp_path):
    assert main(["predict", "prostate_mri", str(trip.source), "-o", str(tmp_path), "--nifti", "--no-previews"]) == 0
    (row,) = read_csv(tmp_path / "results.csv")
    expected = nib.load(tmp_path / row["output"])
    voxels, affine = itk_read(trip.source)
    mask = seg_on_grid(trip.seg, voxels.shape, affine)
    assert mask.any()
    assert_same_volume(mask, affine, expected.get_fdata(), expected.affine)
    millilitres = mask.sum() * abs(np.linalg.det(affine)) / 1000
    assert numbers_of(trip.report)["gland_volume_ml"] == pytest.approx(millilitres, abs=0.051)
    assert needs_review(trip.report) == (row["status"] == "review")


@pytest.fixture
def mask_and_label(real_data, trip):
    label = nib.load(real_data / "dicom" / "prostate_oblique_label.nii.gz")
    return seg_on_grid(trip.seg, label.shape, label.affine) > 0, label.get_fdata() > 0


def test_the_seg_of_a_real_oblique_series_lands_on_its_label(mask_and_label):
    mask, label = mask_and_label
    shared = mask.any(axis=(0, 1)) & label.any(axis=(0, 1))
    mask, label = mask[..., shared], label[..., shared]
    assert shared.sum() >= 10
    for axis, step in [(0, 4), (0, -4), (1, 4), (1, -4)]:
        assert dice(mask, label) > max(dice(np.roll(mask, step, axis), label), 0.85)


def test_the_seg_of_a_real_oblique_series_matches_its_label(mask_and_label):
    assert dice(*mask_and_label) >= 0.8
