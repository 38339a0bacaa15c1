import shutil

import numpy as np
import pytest

import common
from common.cli import main
from common.data.cases import find_cases
from tests.support import ROOT, dice, in_both_precisions, read_csv, read_json

DATA_SETS = {
    "prostate_mri": "prostate",
    "fundus_cup_disc": "fundus",
    "polyp": "polyp",
    "barrett": "barrett",
    "covid19_ct": "covid19",
}
each_bundle = pytest.mark.parametrize("bundle", DATA_SETS)


def some_cases(folder, count):
    cases = find_cases(folder)[0]
    return cases[:: len(cases) // count][:count]


def test_the_weights_are_within_their_limits():
    sizes = [sum(path.stat().st_size for path in (ROOT / "bundles" / name).glob("models/*")) for name in DATA_SETS]
    assert min(sizes) > 1e6 and max(sizes) <= 12e6


@each_bundle
def test_a_built_in_name_predicts_and_assesses(bundle, phantoms, tmp_path):
    image = min((phantoms(bundle) / "synthetic_a" / "images").iterdir())
    assert main(["predict", bundle, str(image), "-o", str(tmp_path)]) == 0
    (row,) = read_csv(tmp_path / "results.csv")
    record = read_json(ROOT / "bundles" / bundle / "configs" / "metadata.json")["dgseg"]
    assert (tmp_path / row["output"]).is_file() and record["model"] in row["bundle"]
    assert row["nearest_site"] in record["training"]["sites"] and float(row["novelty"]) > 0


def test_a_bundle_with_no_weights_says_how_to_get_them(phantoms, tmp_path, capsys):
    root = shutil.copytree(ROOT / "bundles" / "covid19_ct", tmp_path / "ct", ignore=shutil.ignore_patterns("models"))
    assert main(["predict", str(root), str(phantoms("covid19_ct")), "-o", str(tmp_path / "out")]) == 1
    assert "monai.bundle run training" in capsys.readouterr().err


@each_bundle
def test_the_fast_path_moves_dice_by_at_most_two_thousandths(bundle, real_data):
    models = in_both_precisions(bundle)
    scores = []
    for case in some_cases(real_data / DATA_SETS[bundle], {"prostate_mri": 3, "covid19_ct": 2}.get(bundle, 12)):
        scan, label = models[0].task.read_case(case)
        scores.append([dice(model.segment(scan).mask > 0, label > 0) for model in models])
    fast, exact = np.mean(scores, axis=0)
    assert exact > (0.7 if bundle == "covid19_ct" else 0.8) and fast == pytest.approx(exact, abs=0.002)


@pytest.mark.parametrize(
    ("bundle", "other"), [("prostate_mri", "covid19"), ("polyp", "fundus"), ("fundus_cup_disc", "polyp")]
)
def test_another_anatomy_is_flagged(bundle, other, real_data):
    model = common.load_bundle(bundle)
    for case in some_cases(real_data / other, 2 if bundle == "prostate_mri" else 8):
        assert "unlike the training data" in model.segment(case["image"]).reason
