"""What earlier releases stored, exactly as they wrote it. Never make these files again.

`format_1` is a bundle of 0.1.0. `0.2.0` holds a small bundle for each inferer, trained on phantoms, with an image and
what that release made of it; a run that it left unfinished; and every component and argument that its configs name.
"""

import inspect
import json
import pydoc
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from PIL import Image
from pydicom import dcmread

import common
from common.cli import main
from common.errors import DgsegError
from common.store.configs import read_config
from common.store.runs import earlier_recipe
from tests.io.builders import photograph, save, save_series, slices
from tests.support import config, dice, read_csv, read_json, run, snapshot, train, weights

HERE = Path(__file__).parent
RELEASED = HERE / "0.2.0"
each_inferer = pytest.mark.parametrize("name", ["organ", "slices", "windows", "disc", "picture"])


def classes_in(path):
    return np.asarray(nib.load(path).dataobj if path.suffix == ".gz" else Image.open(path))


def test_the_first_release_s_bundle_still_predicts_evaluates_and_trains(phantoms, tmp_path):
    bundle, image = HERE / "format_1", HERE / "phantom.nii.gz"
    run("inference", config(bundle, "inference"), dataset_dir=image, output_dir=tmp_path, precision="float32")
    assert dice(classes_in(tmp_path / "masks" / image.name), classes_in(bundle / "phantom_mask.nii.gz")) > 0.999
    data = phantoms("prostate_mri")
    run("evaluating", config(bundle, "evaluate"), dataset_dir=data, output_dir=tmp_path, sites="synthetic_a")
    assert min(float(row["dice"]) for row in read_csv(tmp_path / "cases.csv")) > 0.5
    assert (train(bundle, data, tmp_path / "again") / "bundle").is_dir()


@pytest.mark.parametrize(("name", "arguments"), read_json(RELEASED / "components.json").items())
def test_each_released_name_resolves_with_its_arguments(name, arguments):
    inspect.signature(pydoc.locate(name)).bind_partial(**dict.fromkeys(arguments))


@each_inferer
def test_a_released_network_is_built_from_its_raw_config_as_monai_label_does_it(name):
    root = RELEASED / name / "bundle"
    network = ConfigParser(read_json(config(root, "inference"))).get_parsed_content("network_def")
    assert network.state_dict().keys() == torch.load(root / "models" / "model.pt").keys()


@each_inferer
def test_a_released_bundle_gives_its_mask_figures_and_assessment(name, tmp_path):
    folder, expected = RELEASED / name, read_json(RELEASED / name / "result.json")
    (image,), (mask,) = folder.glob("image.*"), folder.glob("mask.*")
    before = snapshot(folder)
    run(
        "inference", config(folder / "bundle", "inference"), dataset_dir=image, output_dir=tmp_path, precision="float32"
    )
    (row,) = read_csv(tmp_path / "results.csv")
    result = common.load_bundle(folder / "bundle", precision="float32").segment(image)
    assert np.array_equal(result.mask, classes_in(tmp_path / row["output"]))
    assert np.count_nonzero(result.mask != classes_in(mask)) <= 0.001 * np.count_nonzero(classes_in(mask))
    # This mask runs into the scan's first slice, which 0.2.0 did not notice.
    assert row["status"] == result.status == ("review" if name == "organ" else expected["status"])
    assert result.measurements == pytest.approx(expected["measurements"], rel=0.01)
    assert result.assessment["nearest_site"] == expected["assessment"]["nearest_site"]
    for name in ("novelty", "expected_dice"):
        assert result.assessment[name] == pytest.approx(expected["assessment"][name], rel=0.001, abs=1e-4)
    assert all(row[column] for column in expected["measurements"])
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("organ", [("41216001", None)]),
        ("windows", [("52988006", "39607008")]),
        ("disc", [("81016008", "81745001"), ("cup", "81016008")]),
        ("picture", [("68496003", "71854001")]),
    ],
)
def test_a_released_bundle_keeps_its_dicom_codes(name, codes, tmp_path):
    if name in ("disc", "picture"):
        image = save(tmp_path / "in.dcm", photograph())
    else:
        image = save_series(
            tmp_path / "in", slices(Modality="CT", RescaleIntercept=-1024) if name == "windows" else slices()
        )
    assert main(["predict", str(RELEASED / name / "bundle"), str(image), "-o", str(tmp_path / "out")]) == 0
    (seg,) = (tmp_path / "out" / "masks").iterdir()
    found = [
        (
            segment.SegmentedPropertyTypeCodeSequence[0].CodeValue,
            segment.AnatomicRegionSequence[0].CodeValue if "AnatomicRegionSequence" in segment else None,
        )
        for segment in dcmread(seg).SegmentSequence
    ]
    assert found == codes


def test_a_released_bundle_with_other_structures_measures_those(tmp_path):
    root = shutil.copytree(RELEASED / "organ" / "bundle", tmp_path / "bundle")
    stored = read_json(config(root, "inference"))
    stored["task"] |= {"structures": {"kidney": [1]}, "always_present": []}
    stored["measurements"].append({"_target_": "common.metrics.ComponentCount", "column": "parts", "classes": [1]})
    Path(config(root, "inference")).write_text(json.dumps(stored))
    measurements = common.load_bundle(root).segment(RELEASED / "organ" / "image.nii.gz").measurements
    expected = read_json(RELEASED / "organ" / "result.json")["measurements"]["gland_volume_ml"]
    assert measurements == {"kidney_volume_ml": pytest.approx(expected, rel=0.02), "parts": 1}


def test_a_released_bundle_trains_into_the_current_format_and_can_be_fine_tuned(phantoms, tmp_path):
    root = RELEASED / "picture" / "bundle"
    folder = train(root, phantoms("polyp"), tmp_path, patch_size=[48, 48], init_from=root) / "bundle"
    assert read_json(config(folder, "metadata"))["dgseg"]["format"] == 2
    assert read_json(config(folder, "inference")) == read_config(folder, "inference.json")
    assert list(common.load_bundle(folder).segment(RELEASED / "picture" / "image.png").measurements) == [
        "polyp_count",
        "polyp_area_share",
    ]


@pytest.fixture
def resume(tmp_path):
    """Repeats, with today's polyp bundle, the command of the run that stopped after five of its eight steps."""
    shutil.copytree(RELEASED / "unfinished" / "run", tmp_path / "run")
    settings = read_json(RELEASED / "unfinished" / "settings.json")
    folders = {"dataset_dir": RELEASED / "unfinished" / "data", "output_dir": tmp_path / "run"}
    return lambda **changes: run("training", config("polyp"), **folders, **settings | changes)


def test_an_unfinished_run_ends_with_the_weights_that_its_release_gave(resume, tmp_path):
    resume()
    expected = torch.load(RELEASED / "unfinished" / "final_weights.pt")
    torch.testing.assert_close(weights(tmp_path / "run"), expected, atol=1e-3, rtol=1e-3)
    assert "Resuming from step 5" in (tmp_path / "run" / "train.log").read_text()
    finished = snapshot(tmp_path / "run")
    resume()
    assert snapshot(tmp_path / "run") == finished
    assert common.load_bundle(tmp_path / "run" / "bundle").task.described["polyp"].code[0] == "68496003"


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"holdout": None}, {"network_def#options": {"pairs": 8}}, {"network_def#options": {}}]
)
def test_an_unfinished_run_is_not_resumed_by_another_command(resume, change):
    with pytest.raises(DgsegError, match="holds a run made with other"):
        resume(**change)


@pytest.mark.parametrize("bundle", ["barrett", "covid19_ct", "fundus_cup_disc", "polyp", "prostate_mri"])
def test_a_run_keeps_its_recipe_after_the_built_in_one_has_changed(bundle, tmp_path):
    released, today = read_json(RELEASED / "recipes" / f"{bundle}.json"), read_json(config(bundle))
    (tmp_path / "run.json").write_text(json.dumps({"settings": released, "data": "", "finished": False}))
    resumed = earlier_recipe(today | {"output_dir": tmp_path}, today)
    for name in ("augmentation", "encoder_weights", "max_steps", "patch_size"):
        assert resumed[name] == released[name]
    assert resumed["inferer"].keys() == released["inferer"].keys()
    assert resumed["network_def"]["backbone"]["encoder"] == released["network_def"]["backbone"]["encoder"]


def test_a_checkpoint_of_the_first_release_is_refused_with_what_to_do(resume, tmp_path):
    checkpoint = torch.load(tmp_path / "run" / "checkpoint.pt")
    for key in ("phases", "seconds", "method"):
        del checkpoint["trainer"][key]
    torch.save(checkpoint, tmp_path / "run" / "checkpoint.pt")
    with pytest.raises(DgsegError, match=r"unfinished by dgseg 0\.1\.0\. Finish the run with"):
        resume()
