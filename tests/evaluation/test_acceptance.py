"""``dgseg evaluate``, against what the masks of ``dgseg predict`` give by other means."""

import shutil
from unittest import mock

import nibabel as nib
import numpy as np
import pytest
from medpy.metric import dc
from scipy import stats

from common import DgsegError, Predictor
from common.evaluation.acceptance.findings import Findings, mean_score
from common.evaluation.acceptance.requirements import Requirement
from tests.sharing.builders import STORED, dgseg
from tests.support import ROOT, read_csv

DISC = ROOT / "tests" / "stored" / "0.2.0" / "disc" / "bundle"


def findings(dice, *required, **columns):
    """Of one structure, with a patient for each case unless ``columns`` say otherwise."""
    same = {"site": "a", "structure": "gland", "status": "ok", "site_unseen": True, "empty": "", "unit": "mm"}
    columns = {"dice": dice, "case": range(len(dice)), "patient": range(len(dice))} | columns
    rows = [same | dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return Findings(rows, ["ml"], list(map(Requirement.parse, required)))


def test_the_cases_are_those_of_predict_and_the_page_states_them(phantoms, tmp_path):
    site = shutil.copytree(phantoms("prostate_mri") / "synthetic_d", tmp_path / "<i>&d")
    for part in ("images", "labels"):
        shutil.copy(min((site / part).iterdir()), site / part / "twin.nii.gz")
    assert dgseg("evaluate", STORED, site, "-o", tmp_path / "out", "--require", "dice=0.1") == 0
    assert dgseg("predict", STORED, site / "images", "-o", tmp_path / "predicted", "--no-previews") == 0
    rows, dice, differences = read_csv(tmp_path / "out" / "cases.csv"), [], []
    for row, result in zip(rows, read_csv(tmp_path / "predicted" / "results.csv"), strict=True):
        mask = nib.load(tmp_path / "predicted" / result["output"]).get_fdata() > 0
        label = nib.load(site / "labels" / f"{row['case']}.nii.gz")
        true, voxel = label.get_fdata() > 0, np.prod(label.header.get_zooms()) / 1000
        dice.append(dc(mask, true))
        differences.append((mask.sum() - true.sum()) * voxel)
        assert (row["status"], row["reason"]) == (result["status"], result["reason"])
        stated = [float(row[name]) for name in ("dice", "gland_volume_ml", "label_gland_volume_ml")]
        assert stated == pytest.approx([dice[-1], mask.sum() * voxel, true.sum() * voxel], rel=1e-3)
    page = (tmp_path / "out" / "report.html").read_text()
    assert f"the mean Dice for gland is {np.mean(dice):.3f}" in page and "<i>" not in page
    assert f'"mean">{np.mean(differences):#.3g}<' in page and "Bland-Altman plot of gland_volume_ml" in page
    assert page.count("data:image/jpeg") == 5 and "are the same image" in page
    assert dgseg("evaluate", STORED, site, "-o", tmp_path / "out") == 1


def test_a_missed_requirement_or_a_failed_case_sets_the_exit_status(phantoms, tmp_path, capsys):
    def evaluate(name, *options):
        data = phantoms("fundus_cup_disc")
        return dgseg("evaluate", DISC, data, "--sites", "synthetic_a", "-o", tmp_path / name, *options)

    assert evaluate("a", "--require", "dice=0", "--require", "cup.dice=0.999") == 1
    said = capsys.readouterr().out
    assert said.count("Met: ") == 2 and "Not met: the mean Dice for cup" in said and "was trained on data of" in said
    with mock.patch.object(Predictor, "segment", side_effect=DgsegError("It is not finite.")):
        assert evaluate("b") == 1
    assert {(row["status"], row["dice"]) for row in read_csv(tmp_path / "b" / "cases.csv")} == {("failed", "0.0")}
    assert "12 cases could not be segmented" in (tmp_path / "b" / "report.html").read_text()
    assert evaluate("c", "--require", "gland.dice=0.5") == 1 and not (tmp_path / "c").exists()


@pytest.mark.parametrize("text", ["dice", "dice=85", "dice=0,85", "dice>=0.85", "dise=0.8", "dice=nan", "asd=-1"])
def test_a_requirement_that_is_not_understood_is_refused(text):
    with pytest.raises(DgsegError, match="--require"):
        Requirement.parse(text)


def test_requirements_are_judged_on_the_unrounded_mean():
    ((is_met, sentence),) = findings([0.8496] * 3, "Dice = 0.85").checks
    assert not is_met and "is 0.8496," in sentence
    checks = findings([0.9] * 3, "hd95=3", "hd95=1", "asd=9", hd95=[1, 3, np.nan], asd=[np.nan] * 3).checks
    assert [is_met for is_met, _ in checks] == [True, False, False] and "leaves out 1 case" in checks[0][1]
    assert "not met at b alone" in findings([0.95, 0.95, 0.7], "dice=0.85", site="aab").checks[0][1]


def test_the_interval_is_student_s_and_counts_patients():
    dice = np.random.default_rng(0).uniform(0.6, 0.9, 15)
    reference = stats.ttest_1samp(dice, 0).confidence_interval()
    for result in (findings(dice), findings(dice.repeat(4), patient=np.arange(15).repeat(4))):
        assert mean_score(result.rows, "dice") == pytest.approx((dice.mean(), *reference), abs=0.001)


def test_bias_and_limits_are_those_of_the_pairs():
    model, label = [31.0, 44.0, None, 58.0, 20.0], [30.0, 40.0, 35.0, 60.0, 15.0]
    (agreement,) = findings([0.9, 0.7, 0.1, 0.8, 0.6], ml=model, label_ml=label).agreements
    # The differences are 1, 4, -2 and 5: their mean is 2 and their variance 10.
    assert (agreement.bias.value, *agreement.limits) == pytest.approx((2, 2 - 1.96 * 10**0.5, 2 + 1.96 * 10**0.5))


def test_a_case_fails_by_its_worst_structure():
    statuses = np.repeat(["ok", "review", "ok"], 2)
    columns = {"case": "aabbcc", "patient": "aabbcc", "structure": ["disc", "cup"] * 3, "status": statuses}
    bands = findings([0.9, 0.2, 0.4, 0.9, 0.9, 0.5], "dice=0.8", **columns).bands()
    assert [list(band["is_flagged"]) for band in bands.values()] == [[False, True], [False], []]
