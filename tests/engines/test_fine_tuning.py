"""--init_from."""

import shutil

import nibabel as nib
import pytest
import torch

import common
from common.data.layouts import prepare
from common.errors import DgsegError
from tests.support import config, dice, read_csv, read_json, run, train, weights

STILL = {"learning_rate": 0.0, "max_steps": 2}


def fine_tune(bundle, trained, phantoms, folder, **settings):
    start = str(trained(bundle) / "bundle")
    return train(bundle, phantoms(bundle) / "synthetic_d", folder, init_from=start, **settings)


def kernels(folder):
    return {name: tensor for name, tensor in weights(folder).items() if tensor.dim() > 1}


@pytest.mark.parametrize(("method", "new_heads"), [("deepall", False), ("dcac", True), ("snr", False)])
def test_what_fits_is_loaded_and_reported(method, new_heads, trained, phantoms, tmp_path):
    fine_tune("prostate_mri", trained, phantoms, tmp_path, method=method, **STILL)
    before, after = kernels(trained("prostate_mri")), kernels(tmp_path)
    kept = {name for name in before if name in after and torch.equal(before[name], after[name])}
    assert kept == {name for name in before if not (new_heads and name.startswith("heads"))}
    log = (tmp_path / "train.log").read_text()
    assert "Started from prostate_mri 0." in log
    assert ("tensors (backbone)." if new_heads else "tensors (backbone, heads).") in log


def test_dcac_from_three_sites_adapts_to_one_and_recalibrates(trained, phantoms, tmp_path, monkeypatch):
    monkeypatch.setattr("timm.models.load_state_dict_from_hf", lambda *_: pytest.fail("went to the hub"))
    settings = {"max_steps": 80, "batch_size": 8, "validation_fraction": 0.1, "test_fraction": 0.25}
    fine_tune("fundus_cup_disc", trained, phantoms, tmp_path, encoder_weights="timm/resnet18.tv_in1k", **settings)
    root = tmp_path / "bundle"
    assert min(float(row["dice"]) for row in read_csv(tmp_path / "cases.csv") if row["structure"] == "disc") > 0.8
    assert common.load_bundle(root).calibration.sites == ["synthetic_d"]
    training = read_json(config(root, "metadata"))["dgseg"]["training"]
    assert training["source_sites"] == [f"synthetic_{letter}" for letter in "abcd"]
    secret = str(trained("fundus_cup_disc")).encode()
    assert not [path for path in root.rglob("*") if path.is_file() and secret in path.read_bytes()]


@pytest.mark.parametrize("patients", [1, 3])
def test_fine_tuning_on_a_few_patients_keeps_a_working_flag(patients, trained, phantoms, tmp_path):
    prepare("phantom-prostate", None, tmp_path / "all", cases=8, seed=1)
    site = tmp_path / "all" / "synthetic_d"
    images = sorted((site / "images").iterdir())
    for image in images[:patients]:
        for part in ("images", "labels"):
            (tmp_path / "few" / part).mkdir(parents=True, exist_ok=True)
            shutil.copy(site / part / image.name, tmp_path / "few" / part)
    settings = {"max_steps": 20, "batch_size": 8, "patch_size": [96, 96], "validation_fraction": 0.1}
    start = trained("prostate_mri") / "bundle"
    model = common.load_bundle(
        train("prostate_mri", tmp_path / "few", tmp_path / "run", init_from=start, **settings) / "bundle"
    )
    results = [model.segment(image) for image in images[3:]]
    assert sum(result.status == "ok" for result in results) >= 4
    assert {result.assessment["nearest_site"] for result in results} == {"few"}
    chest = min((phantoms("covid19_ct") / "synthetic_a" / "images").iterdir())
    assert "unlike the training data" in model.segment(chest).reason


def test_a_site_that_the_weights_have_seen_cannot_be_held_out(trained, phantoms, tmp_path):
    start = str(trained("prostate_mri") / "bundle")
    with pytest.raises(DgsegError, match="was trained on synthetic_a, which would then not be unseen"):
        train("prostate_mri", phantoms("prostate_mri"), tmp_path, init_from=start, holdout="synthetic_a")


def test_weights_that_do_not_fit_are_refused_before_anything_is_written(trained, phantoms, tmp_path):
    untrained = shutil.copytree(trained("polyp") / "bundle", tmp_path / "empty", ignore=shutil.ignore_patterns("*.pt"))
    for start, message in (
        (trained("polyp") / "bundle", "has another backbone"),
        (untrained, "has no trained weights"),
        (tmp_path / "nowhere", "is neither a bundle"),
    ):
        with pytest.raises(DgsegError, match=message):
            data = phantoms("prostate_mri") / "synthetic_d"
            run("training", config("prostate_mri"), dataset_dir=data, output_dir=tmp_path / "run", init_from=start)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("patients", [3, 4])
def test_the_dice_before_and_after_is_of_a_case_that_was_spared(patients, phantoms, tmp_path):
    site = shutil.copytree(phantoms("prostate_mri") / "synthetic_d", tmp_path / "site")
    for part in ("images", "labels"):
        for path in sorted((site / part).iterdir())[patients:]:
            path.unlink()
    settings = {"init_from": "prostate_mri", "validation_fraction": 0.1, "learning_rate": 0.01, "precision": "float32"}
    folder = train("prostate_mri", site, tmp_path / "run", patch_size=[96, 96], **settings)
    log = (folder / "train.log").read_text()
    if patients == 3:
        assert "not known whether fine-tuning helped" in log and not (folder / "fine_tuning.csv").exists()
        return
    (row,) = read_csv(folder / "fine_tuning.csv")
    assert [one["role"] for one in read_csv(folder / "split.csv") if one["case"] == row["case"]] == ["validation"]
    image, label = (site / part / f"{row['case']}.nii.gz" for part in ("images", "labels"))
    before, after = (
        dice(common.load_bundle(bundle, precision="float32").segment(image).mask > 0, nib.load(label).get_fdata() > 0)
        for bundle in ("prostate_mri", folder / "bundle")
    )
    assert (float(row["dice_before"]), float(row["dice_after"])) == pytest.approx((before, after), abs=1e-3)
    assert abs(before - after) > 0.005 and f"{before:.3f} before fine-tuning and {after:.3f} after" in log
    assert ("The first model did better" in log) == (after < before)
