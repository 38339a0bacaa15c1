"""The application under the SDK. Each start takes seconds, so tests share them."""

import json
import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread

from common import load_bundle
from tests.deploy.studies import (
    PATIENT,
    as_photograph,
    as_series,
    assert_names_no_patient,
    classes_in_picture,
    first_image,
    results,
)
from tests.io import builders
from tests.io.reports import groups_of, needs_review, numbers_of
from tests.programs import assert_valid_dicom, need
from tests.support import ROOT, shell, train

PICTURES = ["fundus_cup_disc", "polyp", "barrett"]
RUN_EACH = """
import json, sys
from common.deploy.command import main
runs = {}
for name, arguments in json.loads(sys.argv[1]).items():
    print(f"== {name}", file=sys.stderr, flush=True)
    runs[name] = main(arguments)
print(json.dumps({"statuses": runs, "libraries": open("/proc/self/maps").read()}))
"""


@pytest.fixture(scope="module")
def runs(offline, deploy_python, phantoms, tmp_path_factory):
    """Several runs in one traced process with no network, in folders that are named after the patient."""
    need("strace")
    top = tmp_path_factory.mktemp("runs")
    folder = top / "Okonkwo, Ngozi (19570312)"
    for name in PICTURES:
        photograph = as_photograph(first_image(phantoms(name)))
        builders.save(folder / name / "MRN774411" / "Okonkwo.dcm", photograph)
        black = builders.photograph(photograph.pixel_array * 0, SeriesInstanceUID="1.2.3.2", **PATIENT)
        builders.save(folder / name / "black", black)
    # A damaged file comes first, and a header that makes pydicom warn with its value.
    (folder / "polyp" / "A Okonkwo.dcm").write_bytes(b"Okonkwo^Ngozi" * 20)
    with pytest.warns(UserWarning, match="Okonkwo"):
        chest = as_series(first_image(phantoms("covid19_ct")), IrradiationEventUID="Okonkwo")
    builders.save_series(folder / "covid19_ct", chest, "Ngozi")
    builders.save_series(folder / "unsuitable" / "Okonkwo", builders.ct_slices(SeriesDescription="Ngozi's", **PATIENT))
    bundles = {name: name for name in PICTURES} | {"unsuitable": "prostate_mri"}
    bundles["covid19_ct"] = train("covid19_ct", phantoms("covid19_ct") / "synthetic_a", top / "run") / "bundle"

    arguments = {
        name: ["-i", str(folder / name), "-o", str(folder / f"{name} out"), "-m", str(bundle)]
        for name, bundle in bundles.items()
    }
    trace = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=%network", "--output", top / "trace"]
    # As on a hospital's machine, where nobody has set these.
    unset = ("LD_LIBRARY_PATH", "HF_HUB_OFFLINE", "ORT_DISABLE_TELEMETRY")
    environment = {key: value for key, value in os.environ.items() if key not in unset}
    process = shell([*offline, *trace, deploy_python, "-c", RUN_EACH, json.dumps(arguments)], None, env=environment)
    assert process.returncode == 0, process.stderr
    logs = dict(part.split("\n", 1) for part in process.stderr.split("== ")[1:])
    printed = process.stdout + process.stderr
    *statuses, last = map(json.loads, process.stdout.splitlines())
    last["printed_statuses"] = dict(zip(bundles, statuses, strict=True))
    return SimpleNamespace(**last, folder=folder, bundles=bundles, logs=logs, printed=printed, trace=top / "trace")


@pytest.mark.parametrize("name", PICTURES)
def test_a_photograph_gets_the_mask_of_the_same_pixels_in_a_png(runs, name, tmp_path):
    Image.fromarray(dcmread(runs.folder / name / "MRN774411" / "Okonkwo.dcm").pixel_array).save(tmp_path / "a.png")
    expected = load_bundle(name).segment(tmp_path / "a.png")
    seg, report = results(runs.folder / f"{name} out")["1.2.3.1"]
    assert expected.mask.any() and not expected.mask.all()
    np.testing.assert_array_equal(classes_in_picture(seg), expected.mask)
    figures = expected.measurements | expected.assessment
    assert numbers_of(report) == pytest.approx(
        {k: v for k, v in figures.items() if isinstance(v, int | float)}, rel=5e-3
    )
    assert needs_review(report) == (expected.status == "review")


def test_the_cup_overlaps_the_disc(runs):
    seg, _ = results(runs.folder / "fundus_cup_disc out")["1.2.3.1"]
    planes = {number: plane for number, _, plane in builders.seg_frames(seg)}
    assert [segment.SegmentLabel for segment in dcmread(seg).SegmentSequence] == ["disc", "cup"]
    assert dcmread(seg).SegmentsOverlap == "YES" and planes[2].any() and (planes[1] >= planes[2]).all()


def test_a_ct_gets_the_predictors_mask(runs):
    expected = load_bundle(runs.bundles["covid19_ct"]).segment(runs.folder / "covid19_ct")
    seg, report = results(runs.folder / "covid19_ct out")["1.2.3.1"]
    np.testing.assert_array_equal(builders.seg_on_grid(seg, expected.mask.shape, expected.scan.affine), expected.mask)
    assert numbers_of(report)["lesion_volume_ml"] == pytest.approx(expected.measurements["lesion_volume_ml"], rel=5e-3)


@pytest.mark.parametrize("name", [*PICTURES, "covid19_ct"])
def test_the_results_are_valid_dicom(runs, name):
    found = results(runs.folder / f"{name} out")
    assert len(found) == (2 if name in PICTURES else 1)
    assert_valid_dicom(*(path for pair in found.values() for path in pair))


def test_a_blank_photograph_is_flagged_for_review(runs):
    _, report = results(runs.folder / "barrett out")["1.2.3.2"]
    assert needs_review(report) and "blank" in groups_of(report)["case"]["Reason"].TextValue
    assert "review" in runs.logs["barrett"]


def test_the_statuses_tell_a_failure_from_no_suitable_series(runs):
    assert runs.statuses == {"fundus_cup_disc": 0, "barrett": 0, "covid19_ct": 0, "polyp": 1, "unsuitable": 3}
    assert "input/1.dcm is not DICOM" in runs.logs["polyp"] and "1 of 3 inputs" in runs.logs["polyp"]
    assert "no series that looks like an axial T2" in runs.logs["unsuitable"]
    assert "(CT, axial, 6 images)" in runs.logs["unsuitable"] and "Traceback" not in runs.printed
    for name, status in {"barrett": "segmented", "polyp": "failed", "unsuitable": "no_suitable_series"}.items():
        assert runs.printed_statuses[name]["status"] == status
        listed = [file for entry in runs.printed_statuses[name]["inputs"] for file in entry["files"]]
        assert listed and sorted(listed) == sorted(path.name for path in (runs.folder / f"{name} out").iterdir())


def test_logs_name_no_patient(runs):
    assert_names_no_patient(runs.printed)


def test_nothing_tries_the_network(runs):
    calls = runs.trace.read_text().splitlines()
    assert any("exited with 0" in call for call in calls)
    # urllib3 learns whether there is IPv6 by binding to ::1, which sends nothing.
    assert [call for call in calls if re.search(r"(connect|send\w*)\(.*AF_INET|listen\(", call)] == []


def cuda_libraries(maps):
    return {Path(path) for path in re.findall(r"/\S*/lib(?:cu(?!rl|rses)|nv|npp)[^/\s]*\.so\S*", maps)}


def test_no_library_comes_from_a_cuda_toolkit(runs, deploy_python):
    # Also without torch, whose CUDA build would load the runtime for us and whose CPU build would not.
    script = "from common.deploy.command import load_cuda_runtime as load; load(); import holoscan.core"
    alone = shell([deploy_python, "-c", f"{script}; print(open('/proc/self/maps').read())"], ROOT)
    for libraries in map(cuda_libraries, (runs.libraries, alone.stdout)):
        assert any(path.name == "libcudart.so.13" for path in libraries), alone.stderr
        assert [path for path in libraries if not path.is_relative_to(deploy_python.parents[1].resolve())] == []


def test_the_training_environment_has_no_sdk_and_says_what_to_do(tmp_path):
    result = shell([sys.executable, "-m", "common.deploy", "-i", tmp_path, "-o", tmp_path, "-m", "polyp"], ROOT)
    assert result.returncode == 1 and "make deploy" in result.stderr and "Traceback" not in result.stderr
    assert json.loads(result.stdout)["status"] == "failed"


def test_a_mistake_in_the_arguments_is_not_echoed_and_imports_no_torch():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "common.deploy",
        "-i",
        "Ngozi",
        "Okonkwo",
        "-o",
        "o",
        "-m",
        "m",
    ]
    result = shell(command, ROOT)
    assert result.returncode == 2 and "quotes" in result.stderr and "torch" not in result.stderr
    assert_names_no_patient(result.stderr)
