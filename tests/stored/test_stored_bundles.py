"""A bundle of each format, exactly as its release wrote it: a small DCAC network trained on phantoms."""

from pathlib import Path

import nibabel as nib
import pytest

from tests.support import config, dice, read_csv, run, train

HERE = Path(__file__).parent


@pytest.mark.parametrize("bundle", [HERE / "format_1"])
def test_it_still_predicts_evaluates_and_trains(bundle, phantoms, tmp_path):
    image = HERE / "phantom.nii.gz"
    run("inference", config(bundle, "inference"), dataset_dir=image, output_dir=tmp_path, precision="float32")
    masks = [
        nib.load(path).get_fdata() > 0 for path in (tmp_path / "masks" / image.name, bundle / "phantom_mask.nii.gz")
    ]
    assert dice(*masks) > 0.999
    data = phantoms("prostate_mri")
    run("evaluating", config(bundle, "evaluate"), dataset_dir=data, output_dir=tmp_path, sites="synthetic_a")
    assert min(float(row["dice"]) for row in read_csv(tmp_path / "cases.csv")) > 0.5
    assert (train(bundle, data, tmp_path / "again") / "bundle").is_dir()
