"""A confidence for each lesion, each structure judged alone, and intervals."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import special
from sklearn.linear_model import LogisticRegression

import common
from common import io
from common.data import Task, find_cases
from common.engines.prediction.candidates import DOUBTFUL, Regions, Sieve
from common.engines.training.calibrator import fit_calibration, fit_error_limit
from common.engines.training.sieve_fitting import Sighted, fit_sieve, lesion_free_part
from common.io.dicom.codes import quantity_of
from common.metrics import VerticalCupToDiscRatio, VolumeMl
from common.transforms.grids import placed
from tests.engines.test_review import WIDTH, assess, observed
from tests.support import config, read_csv, run

LESIONS = Task("picture", [[0], [1]], {"spot": [1]})
# With a slope of one and no offset but this, a peak of 0.9 has a confidence of 0.2.
SIEVE = Sieve(1.0, special.logit(0.2) - special.logit(0.9), trusts_none=True, counts=True)
PLACES = [np.s_[32:64, 160:224], np.s_[160:176, 32:48], np.s_[200:232, 128:160]]


def judged(peaks, sieve=SIEVE):
    """The polyp bundle's result for a frame of 384 x 512, had its network given a region of each of these peaks."""
    model = common.load_bundle("polyp")
    limits = {"novelty_limit": np.inf, "certainty_limit": 0.0, "exponent": 0.0, "empty_dice": 0.0}
    model.calibration = replace(model.calibration, sieve=sieve, **limits)
    foreground = torch.zeros(256, 256)
    for place, peak in zip(PLACES, peaks, strict=False):
        foreground[place] = peak

    def inferer(images, network):
        network(images[..., :32, :32])
        return torch.stack([1 - foreground, foreground])[None]

    model.inferer = inferer
    return model.segment(np.random.default_rng(0).integers(60, 200, (384, 512, 3), dtype=np.uint8))


def test_a_sure_candidate_is_counted_a_doubtful_one_is_shown_and_an_unlikely_one_is_dropped():
    result = judged([0.999, 0.9, 0.6])
    assert (result.measurements["polyp_count"], result.doubts) == (1, (DOUBTFUL,))
    assert [round(each.confidence, 2) for each in result.candidates] == [0.97, 0.2]
    assert np.abs(np.array([each.centre for each in result.candidates]) - [[72, 384], [252, 80]]).max() <= 1
    assert [result.mask[centre] for centre in [(72, 384), (252, 80), (324, 288)]] == [1, 1, 0]


@pytest.mark.parametrize(
    ("peaks", "count", "status"),
    [([], 0, "ok"), ([0.6, 0.7], 0, "ok"), ([0.9], 0, "review"), ([0.999, 0.6, 0.99], 2, "ok")],
)
def test_the_count_and_the_status_follow_the_confidence(peaks, count, status):
    result = judged(peaks)
    assert (result.measurements["polyp_count"], result.status) == (count, status)
    assert result.mask.any() == (max(peaks, default=0) > 0.8)


def test_an_empty_mask_is_for_review_where_validation_missed_lesions_or_there_is_no_sieve():
    assert "mask is empty" in judged([0.6], replace(SIEVE, trusts_none=False)).reason
    assert "mask is empty" in judged([], None).reason
    assert judged([0.6], None).measurements["polyp_count"] == 1


def test_a_small_doubtful_part_of_a_size_that_is_not_counted_is_no_doubt():
    sieve = replace(SIEVE, counts=False)
    assert judged([0.999, 0.9], sieve).status == "ok"
    assert judged([0.9, 0.999], sieve).doubts == (DOUBTFUL,)


def test_regions_are_matched_with_a_label_on_another_grid():
    foreground, label = torch.zeros(10, 20), np.zeros((40, 30), np.uint8)
    foreground[1:3, 12:16], foreground[6:9, 2:4] = 0.8, 0.7
    label[24:28, 3:9] = 1
    turned = np.array([[0, 2, 0, 0.5], [3, 0, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]])
    scan, scores = io.Scan(label[None]), torch.stack([1 - foreground, foreground])
    regions = Regions({"image": placed(scores, turned), "scan": scan, "pred": scores})
    assert regions.shares_within(label).tolist() == [0.5, 0]
    assert special.expit(regions.peaks) == pytest.approx([0.8, 0.7])


def sightings(random, count, true_peak=6.0):
    is_true = np.array([True, False])
    return [Sighted(random.normal([true_peak, 2], 2), is_true, True) for _ in range(count)]


def test_the_sieve_is_a_balanced_logistic_regression():
    random = np.random.default_rng(0)
    cases = sightings(random, 100) + [Sighted(random.normal(2, 2, 3), np.zeros(3, bool), False) for _ in range(50)]
    peaks, is_true = (np.concatenate([getattr(case, name) for case in cases]) for name in ("peaks", "is_true"))
    reference = LogisticRegression(class_weight="balanced").fit(peaks[:, None], is_true)
    sieve = fit_sieve(cases[20:], cases[:20], LESIONS)
    assert sieve.confidence(peaks) == pytest.approx(reference.predict_proba(peaks[:, None])[:, 1], abs=0.03)
    assert sieve.trusts_none


def test_a_sieve_needs_both_kinds_and_trusts_no_empty_mask_after_misses():
    random = np.random.default_rng(1)
    assert fit_sieve(sightings(random, 2), sightings(random, 2), LESIONS) is None
    assert fit_sieve(sightings(random, 50, true_peak=0.0), [], LESIONS) is None
    missed = [Sighted(np.zeros(0), np.zeros(0, bool), True)] * 3
    assert not fit_sieve(sightings(random, 50), sightings(random, 17) + missed, LESIONS).trusts_none


def test_a_network_that_is_always_sure_of_its_own_lesions_drops_no_more_than_it_must():
    lesions = [Sighted(np.array([9.2]), np.array([True]), True)] * 50
    clean = [Sighted(np.array([peak]), np.array([False]), False) for peak in np.linspace(0, 5, 51)]
    sieve = fit_sieve(lesions + clean, lesions, LESIONS)
    assert sieve.confidence(np.array(5.0)) < 0.1
    assert (sieve.confidence(np.array([2.9, 3.1])) >= sieve.least).tolist() == [False, True]


def test_the_lesion_free_part_is_the_widest_strip_beside_the_lesions():
    pixels, label = np.random.default_rng(0).integers(256, size=(3, 50, 100), dtype=np.uint8), np.zeros((50, 100))
    label[15:40, 60:70] = label[20, 80] = 1
    assert np.array_equal(lesion_free_part(io.Scan(pixels), label).pixels, pixels[:, :, :58])
    label[10, 10] = 1
    assert lesion_free_part(io.Scan(pixels), label) is None


def test_an_empty_result_may_be_like_the_lesion_free_parts_in_place_of_the_whole_pictures():
    random = np.random.default_rng(0)
    training, validation = (
        replace(observed(random, count), clean_features=random.normal(3, 2, (count, 1, WIDTH))) for count in (90, 30)
    )
    calibration = fit_calibration(training, validation)

    def novelty(centre, deviation, is_empty):
        cases = random.normal(centre, deviation, (50, WIDTH))
        return np.median([assess(calibration, case, is_empty=is_empty)[0]["novelty"] for case in cases])

    assert [novelty(3, 2, True), novelty(0, 1, True)] == pytest.approx([1, 1], abs=0.1)
    assert min(novelty(3, 2, False), novelty(-3, 1, True)) > calibration.novelty_limit


def test_scores_are_of_the_masks_that_prediction_gives(real_data, tmp_path):
    model, site = common.load_bundle("polyp"), tmp_path / "data" / "site"
    for part in ("images", "labels"):
        (site / part).mkdir(parents=True)
    plain = common.load_bundle("polyp")
    plain.calibration = None
    parts = (lesion_free_part(*model.task.read_case(case)) for case in find_cases(real_data / "polyp")[0][:30])
    alarm = next(part for part in parts if part and not model.segment(part).mask.any() and plain.classify(part).any())
    Image.fromarray(alarm.pixels.transpose(1, 2, 0)).save(site / "images" / "a.png")
    Image.fromarray(np.zeros(alarm.shape, np.uint8)).save(site / "labels" / "a.png")
    run("evaluating", config("polyp", "evaluate"), dataset_dir=site.parent, output_dir=tmp_path / "out")
    assert float(read_csv(tmp_path / "out" / "cases.csv")[0]["dice"]) == 1


def test_a_sure_disc_does_not_hide_an_unsure_cup():
    random = np.random.default_rng(0)
    structures = [
        {"disc": (random.uniform(0.9, 0.95), 0.95), "cup": (random.uniform(0.7, 0.9), 0.85)} for _ in range(40)
    ]
    calibration = fit_calibration(observed(random, 60), replace(observed(random, 40), structures=structures))

    def doubts(*certainties):
        seen = {"features": np.zeros(WIDTH), "domain_code": None, "certainties": np.array(certainties)}
        return calibration.assess(SimpleNamespace(certainty=np.mean(certainties), **seen), False)[1]

    assert doubts(0.93, 0.8) == doubts(0.93, np.nan) == []
    assert [doubt[:30] for doubt in doubts(0.99, 0.5)] == ["The model is unsure of the cup"]
    assert calibration.certainty_limit < np.mean([0.99, 0.5])


@pytest.mark.parametrize("measure", [VolumeMl("x", [1]), VerticalCupToDiscRatio("x")])
def test_an_interval_holds_nine_in_ten_of_errors_as_large_as_at_a_new_site(measure):
    random = np.random.default_rng(0)

    def truths(count, factor=1.0):
        steps = random.normal(0, 0.04 * factor, count)
        return 0.5 * np.exp(steps) if isinstance(measure, VolumeMl) else 0.5 + steps

    errors = [{"x": measure.error(0.5, truth, 0.1)} for truth in truths(2000)]
    low, high = measure.interval(0.5, fit_error_limit(replace(observed(random, 2), errors=errors), measure), 0.1)
    new = truths(5000, measure.new_site_factor)
    assert np.mean((low <= new) & (new <= high)) == pytest.approx(0.9, abs=0.02)


def test_a_result_carries_its_interval(phantoms):
    model = common.load_bundle("prostate_mri")
    result = model.segment(min((phantoms("prostate_mri") / "synthetic_a" / "images").iterdir()))
    assert tuple(result.assessment) == model.assessed
    low, high = (result.assessment[f"gland_volume_ml_{end}"] for end in ("low", "high"))
    assert 0 < low < result.measurements["gland_volume_ml"] < high
    text = model.findings(result).text("gland_volume_ml")
    assert [float(end) for end in text.partition("(")[2].rstrip(")").split(" to ")] == pytest.approx(
        [low, high], rel=0.01
    )
    assert quantity_of("gland_volume_ml_low", model.task.described)[1].value == "cm3"
