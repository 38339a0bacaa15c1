"""What is particular to one bundle."""

import shutil

import numpy as np
import pytest
from PIL import Image

import common
from common.data.phantoms import fundus_photograph
from tests.support import dice, read_csv, train, weights


@pytest.fixture(scope="module")
def fundus(trained):
    return common.load_bundle(trained("fundus_cup_disc") / "bundle")


@pytest.mark.parametrize(
    ("shape", "centre"),
    [
        ((2000, 2600), (700, 1900)),
        ((600, 800), (420, 200)),
        ((600, 800), (300, 400)),
        ((800, 600), (130, 330)),
    ],
)
def test_a_bundle_trained_on_crops_finds_the_disc_in_a_photograph(fundus, shape, centre):
    scan, label = fundus_photograph(shape, centre, seed=3)
    prediction = fundus.segment(scan)
    # Three validation phantoms set this bundle's novelty limit, so real photographs test that doubt below.
    assert [doubt for doubt in prediction.doubts if "novelty" not in doubt] == []
    assert dice(prediction.mask > 0, label.classes > 0) > 0.88
    assert dice(prediction.mask == 2, label.classes == 2) > 0.7
    heights = [np.count_nonzero((label.classes >= number).any(axis=1)) for number in (2, 1)]
    assert prediction.measurements["vertical_cup_to_disc_ratio"] == pytest.approx(heights[0] / heights[1], abs=0.12)


def test_whole_photographs_from_a_camera_that_was_trained_on_are_mostly_ok(real_data):
    model = common.load_bundle("fundus_cup_disc")
    paths = sorted((real_data / "fundus_whole" / "refuge_canon" / "images").iterdir())[:20]
    assert [model.segment(path).status for path in paths].count("ok") >= 17


@pytest.mark.parametrize("black", [False, True])
def test_a_photograph_with_no_disc_is_for_review_and_has_no_ratio(fundus, black):
    scan, _ = fundus_photograph((600, 800), None, seed=1)
    prediction = fundus.segment(np.zeros((60, 80, 3), np.uint8) if black else scan)
    assert prediction.status == "review"
    assert "No disc was found" in prediction.reason
    assert not prediction.mask.any()
    assert prediction.measurements == {"vertical_cup_to_disc_ratio": None}


def test_endoscopy_takes_frames_of_any_shape(trained, phantoms):
    model = common.load_bundle(trained("polyp") / "bundle")
    frame = Image.open(min((phantoms("polyp") / "synthetic_a" / "images").iterdir()))
    expected = Image.fromarray(model.segment(np.asarray(frame)).mask)
    for size in ((1281, 1023), (97, 301)):
        mask = model.segment(np.asarray(frame.resize(size, Image.Resampling.BICUBIC))).mask
        assert dice(mask > 0, np.asarray(expected.resize(size, Image.Resampling.NEAREST)) > 0) > 0.9


def test_a_clip_is_segmented_frame_by_frame(trained, phantoms):
    model = common.load_bundle(trained("polyp") / "bundle")
    frames = [model.task.read_scan(path) for path in sorted((phantoms("polyp") / "synthetic_a/images").iterdir())[:2]]
    clip = model.segment(common.io.Scan(np.stack([frame.pixels for frame in frames], axis=1)))
    assert np.array_equal(clip.mask, np.stack([model.segment(frame).mask for frame in frames]))
    assert not np.array_equal(*clip.mask)


def test_srw_stores_and_draws_its_masks(trained):
    masks = [tensor for name, tensor in weights(trained("barrett")).items() if name.endswith(".mask")]
    assert len(masks) == 3
    assert all(0 < mask.sum() < mask.numel() / 2 for mask in masks)
    assert np.asarray(Image.open(trained("barrett") / "whitening_masks.png")).min() < 50


def test_one_source_light_is_scored_beside_the_unseen_one(phantoms, tmp_path):
    for site in ("synthetic_a", "synthetic_b"):
        shutil.copytree(phantoms("barrett") / site, tmp_path / "data" / site)
    run = train(
        "barrett",
        tmp_path / "data",
        tmp_path / "run",
        holdout="synthetic_b",
        test_fraction=0.25,
        method="ibn",
    )
    tested = {row["case"] for row in read_csv(run / "split.csv") if row["role"] == "source_test"}
    rows = read_csv(run / "cases.csv")
    assert len(tested) == 3
    assert {row["case"] for row in rows if row["site"] == "synthetic_a"} == tested
    assert {(row["site"], row["site_unseen"]) for row in rows} == {
        ("synthetic_a", "False"),
        ("synthetic_b", "True"),
    }
    assert any(row["empty"] in ("label", "both") for row in rows)
