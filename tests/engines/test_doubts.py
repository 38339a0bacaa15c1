"""Inputs whose figures would be wrong, and that must therefore not be `ok`."""

import dataclasses

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

import common
from common.data import Split, Survey, Task
from common.data.phantoms import PHANTOMS, fundus_photograph
from common.engines.inferers.organ import surest_region
from common.engines.prediction.plausibility import cut_doubts, implausible_shapes, shapes_of
from common.engines.training.calibrator import fit_shape_limits
from common.io import Scan
from common.transforms import KeepNearLungsd
from common.transforms.grids import placed
from tests.support import dice, train

ORGAN = Task("mr", [[0], [1]], {"gland": [1]}, ["gland"])


def ball(half_axes=(20, 16, 9), shape=(56, 48, 26)):
    points = np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) / 2
    return (np.linalg.norm(points / half_axes, axis=-1) < 1).astype(np.uint8)


def scan_of(classes, spacing=(1, 1, 2)):
    pixels = np.random.default_rng(0).random((1, *classes.shape), np.float32)
    return Scan(pixels, np.diag([*spacing, 1.0]))


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(("lost", "is_cut"), [(0.01, False), (0.15, True), (0.5, True), (0.8, True)])
def test_any_face_that_cuts_the_organ_is_a_doubt_and_a_small_section_is_not(axis, direction, lost, is_cut):
    planes = np.moveaxis(ball(), axis, 0)[::direction]
    first = np.searchsorted(np.cumsum(planes.sum(axis=(1, 2))), lost * planes.sum())
    classes = np.moveaxis(planes[first:][::direction], 0, axis)
    assert bool(cut_doubts(classes, scan_of(classes), ORGAN)) == is_cut


def test_slices_that_were_filled_with_zeros_are_missing_too():
    classes, scan = ball(), scan_of(ball())
    classes[..., 13:], scan.pixels[..., 13:] = 0, 0
    assert "volume is incomplete" in cut_doubts(classes, scan, ORGAN)[0]
    assert not cut_doubts(classes, scan, dataclasses.replace(ORGAN, descriptions={"gland": {"may_be_cut": True}}))


def test_size_and_proportions_are_those_of_the_ellipsoid_in_millimetres():
    size, *proportions = shapes_of(ball(), scan_of(ball()), ORGAN)["gland"]
    # A solid ellipsoid's deviation along an axis is that half-axis over the root of five. Head, back, left.
    assert np.exp(size + np.array(proportions)) == pytest.approx(np.array([18, 16, 20]) / np.sqrt(5), rel=0.02)


@pytest.mark.parametrize(
    ("spacing", "word"),
    [
        ((1.1, 1.1, 2), None),
        ((1, 1, 0.6), "proportions"),
        ((3, 3, 6), "size"),
        ((1.001, 1.001, 1.45), None),
        ((1, 1, 1.45), "proportions"),
    ],
)
def test_a_shape_unlike_the_training_labels_is_a_doubt(spacing, word):
    random = np.random.default_rng(0)
    labels = [ball(random.uniform(0.85, 1.15, 3) * (20, 16, 9)) for _ in range(20)]
    limits = fit_shape_limits([shapes_of(label, scan_of(label), ORGAN) for label in labels])
    doubts = implausible_shapes(ball(), scan_of(ball(), spacing), ORGAN, limits)
    assert [word in doubt for doubt in doubts] == ([True] if word else [])


def test_a_trained_bundle_flags_a_cut_gland_and_one_of_an_impossible_shape(trained, phantoms):
    model = common.load_bundle(trained("prostate_mri") / "bundle")
    image = nib.load(min((phantoms("prostate_mri") / "synthetic_a" / "images").iterdir()))
    assert model.segment(image.get_fdata(), image.affine).status == "ok"
    assert "edge cuts the gland" in model.segment(image.get_fdata()[..., :6], image.affine).reason
    assert "unlike the training labels" in model.segment(image.get_fdata(), image.affine @ np.diag([1, 1, 3, 1])).reason


@pytest.mark.parametrize(("rival_odds", "is_close"), [(2.5, False), (3.6, True)])
def test_the_search_prefers_a_sure_region_to_a_large_one_and_notes_a_close_runner_up(rival_odds, is_close):
    odds = np.full((8, 60, 80), -6.0)
    odds[2:6, 25:37, 34:46], odds[:, :20, :30] = 9, rival_odds
    region, has_rival = surest_region(1 / (1 + np.exp(-odds)))
    assert np.array_equal(region, odds == 9) and has_rival == is_close


@pytest.mark.parametrize(
    ("kept", "step", "words"), [(48, 1, ""), (24, 1, "cuts through the lungs"), (48, 0.4, "mm high")]
)
def test_lungs_that_are_cut_or_impossibly_short_are_a_doubt(kept, step, words):
    scan, _ = PHANTOMS["covid"].draw(np.random.default_rng(0), 0, 0)
    image = placed(scan.pixels[..., :kept], scan.affine @ np.diag([1, 1, step, 1]))
    doubts = KeepNearLungsd()({"image": image, "pred": image.as_tensor().new_ones(2, *image.shape[1:])})["doubts"]
    assert [words in doubt for doubt in doubts] == ([True] if words else [])


def pixels_of(scan):
    return np.moveaxis(scan.pixels, 0, -1)


@pytest.fixture(scope="module")
def fundus(trained):
    return common.load_bundle(trained("fundus_cup_disc") / "bundle")


@pytest.mark.parametrize(("colour", "width"), [(0, 6), (255, 3), (255, 90)])
def test_a_disc_is_found_inside_a_border_or_on_a_page(fundus, colour, width):
    crop = PHANTOMS["fundus"].draw(np.random.default_rng(5), 0, 0)
    for scan, label in (crop, fundus_photograph((500, 500), (250, 360))):
        margins = [(width, 2 * width), (width, width)]
        result = fundus.segment(np.pad(pixels_of(scan), [*margins, (0, 0)], constant_values=colour))
        assert dice(result.mask > 0, np.pad(label.classes, margins) > 0) > 0.85
        assert "cuts" not in result.reason and "more than one" not in result.reason


@pytest.mark.parametrize(("axis", "gap"), [(1, 0), (1, 40), (0, 0)])
def test_two_eyes_are_a_doubt(fundus, axis, gap):
    eyes = [pixels_of(fundus_photograph((400, 400), (200, column), seed=column)[0]) for column in (110, 290)]
    between = np.zeros((400, gap, 3) if axis else (gap, 400, 3), np.uint8)
    assert "more than one optic disc" in fundus.segment(np.concatenate([eyes[0], between, eyes[1]], axis)).reason


def test_a_cut_disc_is_a_doubt(fundus):
    scan, label = PHANTOMS["fundus"].draw(np.random.default_rng(5), 0, 0)
    top, bottom = np.flatnonzero(label.classes.any(axis=1))[[0, -1]]
    kept = slice(top + (bottom - top) // 5, None)
    assert fundus.segment(pixels_of(scan)[kept]).status == "review"
    assert "edge cuts the disc" in cut_doubts(label.classes[kept], Scan(scan.pixels[:, kept]), fundus.task)[0]
    assert not cut_doubts(label.classes[top:], Scan(scan.pixels[:, top:]), fundus.task)


def test_a_screen_gives_the_figures_and_the_status_of_its_live_picture(trained, phantoms):
    model = common.load_bundle(trained("polyp") / "bundle")
    picture = Image.open(min((phantoms("polyp") / "synthetic_b" / "images").iterdir()))
    picture = picture.crop(picture.getbbox())
    screen = Image.new("RGB", (360, 170))
    screen.paste(picture, (200, 20))
    screen.paste(picture.resize((80, 72)), (10, 90))
    screen.paste((40, 60, 160), (0, 0, 140, 70))
    plain, result = model.segment(np.asarray(picture)), model.segment(np.asarray(screen))
    expected = np.zeros((170, 360), np.uint8)
    expected[20 : 20 + picture.height, 200 : 200 + picture.width] = plain.mask
    assert dice(result.mask > 0, expected > 0) > 0.98 and plain.measurements["polyp_count"]
    assert result.measurements == pytest.approx(plain.measurements, rel=0.03)
    assert result.assessment["novelty"] == pytest.approx(plain.assessment["novelty"], rel=0.05)


def test_one_validation_patient_is_no_calibration_and_that_is_a_reason_for_review(phantoms, tmp_path):
    site = phantoms("prostate_mri") / "synthetic_a"
    model = common.load_bundle(train("prostate_mri", site, tmp_path, validation_fraction=0.1) / "bundle")
    assert model.calibration is None
    result = model.segment(min((site / "images").iterdir()))
    assert result.status == "review" and any("no calibration" in doubt for doubt in result.doubts)


def test_a_stored_calibration_of_one_case_is_a_reason_for_review(trained, phantoms):
    model = common.load_bundle(trained("prostate_mri") / "bundle")
    model.calibration = dataclasses.replace(model.calibration, validation_cases=1)
    assert (
        "rests on one validation case"
        in model.segment(min((phantoms("prostate_mri") / "synthetic_a" / "images").iterdir())).reason
    )


def test_a_small_data_set_still_gives_two_patients_to_validation(phantoms):
    survey = Survey(phantoms("polyp") / "synthetic_a", Task("picture", [[0], [255]], {"polyp": [1]}))
    sizes = [len(Split(survey, validation_fraction=share, fewest_validation=2).validation) for share in (0, 0.1, 0.25)]
    assert sizes == [0, 2, 3]
