"""The review flag."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import mahalanobis

import common
from common.cli import main
from common.engines.prediction.evidence import Evidence
from common.engines.prediction.review import UNCALIBRATED, FeatureSpread
from common.engines.training.calibrator import Observations, fit_calibration
from common.errors import DgsegError
from tests.support import ROOT, read_csv, train

WIDTH = 40


def observed(random, count, shifts=(0,), empty_dice=None):
    sites = np.arange(count) % len(shifts)
    features = random.normal(size=(count, WIDTH))
    features[np.arange(count), sites] += np.array(shifts)[sites]
    certainty = 1 / (1 + np.exp(-random.normal(1.5, 0.5, count)))
    dice, is_empty = certainty**0.4, np.zeros(count, bool)
    if empty_dice is not None:
        is_empty[:4], certainty[:4], dice[:4] = True, 0, empty_dice
    return Observations(np.array(list("abcd"))[sites], features, certainty, dice, is_empty)


def assess(calibration, features, certainty=0.85, is_empty=False, code=None):
    return calibration.assess(SimpleNamespace(features=features, certainty=certainty, domain_code=code), is_empty)


def test_the_distance_is_mahalanobis_under_a_low_rank_covariance():
    random = np.random.default_rng(0)
    features = random.normal(size=(30, 4)) @ random.normal(size=(4, WIDTH)) + 0.1 * random.normal(size=(30, WIDTH))
    spread, point = FeatureSpread.fit(features), random.normal(size=WIDTH)
    scale = spread.scale.numpy()
    variances, axes = np.linalg.eigh(np.cov((features / scale).T, bias=True))
    covariance = np.eye(WIDTH) + (axes[:, -10:] * variances[-10:] / (variances[:-10].sum() / WIDTH)) @ axes[:, -10:].T
    expected = mahalanobis(point / scale, features.mean(axis=0) / scale, np.linalg.inv(covariance))
    assert spread.distance(point) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("validation_cases", [2, 6, 200])
def test_few_source_cases_are_flagged_however_few_calibrate(validation_cases):
    random, flags = np.random.default_rng(0), []
    for _ in range(25):
        calibration = fit_calibration(observed(random, 60), observed(random, validation_cases))
        fresh = observed(random, 40)
        flags += [bool(assess(calibration, *case)[1]) for case in zip(fresh.features, fresh.certainty, strict=True)]
    assert 0.005 < np.mean(flags) < 0.07


def test_the_estimate_recovers_dice_and_each_doubt_has_its_reason():
    random = np.random.default_rng(1)
    calibration = fit_calibration(observed(random, 90, (8, 8)), observed(random, 40, (8, 8)))
    of_b = observed(random, 2, (8, 8)).features[1]
    assessment, doubts = assess(calibration, of_b, 0.8)
    assert assessment["expected_dice"] == pytest.approx(0.8**0.4, abs=1e-3)
    assert (assessment["nearest_site"], doubts) == ("b", [])
    assert assess(calibration, of_b, code=np.array([0.7, 0.3]))[0]["nearest_site"] == "a"
    assert "unsure of this mask" in assess(calibration, of_b, 0.4)[1][0]
    assert "unlike the training data" in assess(calibration, of_b + 3)[1][0]


def test_a_site_as_different_as_the_sources_are_from_each_other_is_not_flagged():
    random, shifts = np.random.default_rng(2), (12, 12, 12, 12)
    calibration = fit_calibration(observed(random, 90, shifts[:3]), observed(random, 30, shifts[:3]))
    new_site = observed(random, 80, shifts).features[3::4]
    assert np.median([assess(calibration, features)[0]["novelty"] for features in new_site]) > 1.5
    assert np.mean([bool(assess(calibration, features)[1]) for features in new_site]) < 0.4


@pytest.mark.parametrize(("empty_dice", "flagged"), [(None, True), (0.0, True), (1.0, False)])
def test_an_empty_mask_is_trusted_only_if_empty_validation_masks_were_right(empty_dice, flagged):
    random = np.random.default_rng(3)
    calibration = fit_calibration(observed(random, 60), observed(random, 20, empty_dice=empty_dice))
    assert bool(assess(calibration, random.normal(size=WIDTH), 0.0, is_empty=True)[1]) == flagged


def test_certainty_is_the_dice_of_the_sure_and_the_possible_parts():
    evidence = Evidence([[1, 2], [2]])
    rim, cup = torch.tensor([[0.0, 0.3, 0.95, 0.5, 0.0], [0.05, 0.0, 0.0, 0.45, 1.0]])
    evidence.count(torch.stack([1 - rim - cup, rim, cup]))
    assert evidence.certainty == pytest.approx((2 * 3 / (3 + 4) + 2 * 1 / (1 + 2)) / 2)


@pytest.mark.parametrize(("bundle", "other"), [("polyp", "fundus_cup_disc"), ("prostate_mri", "covid19_ct")])
def test_another_anatomy_is_for_review(bundle, other, trained, phantoms, tmp_path):
    images = phantoms(other) / "synthetic_a" / "images"
    assert main(["predict", str(trained(bundle) / "bundle"), str(images), "-o", str(tmp_path)]) == 0
    rows = read_csv(tmp_path / "results.csv")
    assert rows and all(row["status"] == "review" and "unlike the training data" in row["reason"] for row in rows)


def test_the_flag_leaves_the_mask_alone(trained, phantoms):
    model = common.load_bundle(trained("polyp") / "bundle")
    scan = model.task.read_scan(min((phantoms("polyp") / "synthetic_a" / "images").iterdir()))
    assert np.array_equal(model.segment(scan).mask, model.classify(scan))


def test_held_out_sites_do_not_touch_the_calibration(phantoms, tmp_path):
    stored = []
    for held_out in ("synthetic_c", "synthetic_d"):
        for site in ("synthetic_a", held_out):
            shutil.copytree(phantoms("polyp") / site, tmp_path / held_out / site)
        run = train(
            "polyp", tmp_path / held_out, tmp_path / f"{held_out}-run", holdout=held_out, validation_fraction=0.2
        )
        stored.append((run / "bundle" / "models" / "review.pth").read_bytes())
    assert stored[0] == stored[1]


def test_a_bundle_with_no_calibration_for_its_weights_says_so(trained, phantoms, tmp_path):
    root = shutil.copytree(trained("polyp") / "bundle", tmp_path / "bundle")
    image = min((phantoms("polyp") / "synthetic_a" / "images").iterdir())
    assert UNCALIBRATED not in common.load_bundle(root).segment(image).reason
    weights = torch.load(root / "models" / "model.pt")
    torch.save({name: tensor * 1 for name, tensor in reversed(weights.items())}, root / "models" / "model.pt")
    result = common.load_bundle(root).segment(image)
    assert UNCALIBRATED in result.reason
    assert set(result.assessment.values()) == {None}
    torch.save([1], root / "models" / "review.pth")
    with pytest.raises(DgsegError, match=r"review\.pth is not a calibration"):
        common.load_bundle(root)


def test_a_bundle_of_the_first_release_says_that_it_has_no_calibration():
    model = common.load_bundle(ROOT / "tests" / "stored" / "format_1")
    picture = np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8)
    affine = None if model.task.kind == "picture" else np.diag([2.0, 2, 4, 1])
    assert UNCALIBRATED in model.segment(picture, affine).reason
