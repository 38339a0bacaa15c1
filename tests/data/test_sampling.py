import nibabel as nib
import numpy as np
import pytest

from common.data import CaseCache, PatchSampler, Split, Survey, Task, ct_window, median_spacing

SHAPE = (6, 20, 30)


def numbered_case(case):
    """Each voxel holds its slice and column, and one voxel is labelled."""
    depth, _, column = np.indices(SHAPE)
    label = np.zeros((1, *SHAPE), np.uint8)
    label[0, 4, 15, 22] = 1
    return {"image": (100 * depth + column + 1 + case["offset"])[None], "label": label}


def cache(sites="aaaaaab", **options):
    return CaseCache([{"site": site, "offset": 0} for site in sites], numbered_case, **options)


def draw(dataset, patch, seed=0, **options):
    return PatchSampler(dataset, 40, patch, **options).draw(np.random.default_rng(seed))


def test_sites_are_balanced_or_pooled():
    assert np.bincount(draw(cache(), (8, 8))["site"]).tolist() == [20, 20]
    assert np.bincount(draw(cache(), (8, 8), balance_sites=False)["site"])[0] > 28


@pytest.mark.parametrize("patch", [(4, 6), (2, 4, 6)])
def test_foreground_patches_hold_the_label_on_its_own_voxel(patch):
    batch = draw(cache(), patch, foreground_share=0.5, margin=0.25)
    assert batch["image"].shape[-2:] == (6, 10)
    assert 20 <= batch["label"].sum() < 30
    assert set(batch["image"][batch["label"] > 0]) == {423}


def test_slices_come_with_their_neighbours():
    stacks = draw(cache(), (4, 6), context_slices=3)["image"][:, :, 0, 0] // 100
    assert {tuple(stack) for stack in stacks} == {(max(z - 1, 0), z, min(z + 1, 5)) for z in range(6)}


def test_a_patch_larger_than_the_image_holds_all_of_it():
    batch = draw(cache(), (8, 32, 32))
    assert all(np.count_nonzero(image) == np.prod(SHAPE) for image in batch["image"])


def test_cases_past_the_limit_are_the_same_but_not_in_memory(tmp_path):
    data = [{"site": "a", "offset": offset} for offset in range(20)]
    limited, whole = CaseCache(data, numbered_case, 4e-5, tmp_path), CaseCache(data, numbered_case)
    for seed in range(3):
        first, second = (draw(dataset, (8, 8), seed, foreground_share=0.5) for dataset in (limited, whole))
        assert all(np.array_equal(first[key], second[key]) for key in first)
    assert 0 < limited.bytes_in_memory <= 40_000 < whole.bytes_in_memory / 4
    assert list(tmp_path.iterdir()) == []


def test_the_paper_s_statistics_come_from_training_cases_alone(phantoms):
    survey = Survey(phantoms("covid19_ct"), Task("ct", [[0], [1]], {"lesion": [1]}))
    split = Split(survey, "synthetic_b,synthetic_c,synthetic_d", validation_fraction=0)
    images = [nib.as_closest_canonical(nib.load(case["image"])) for case in split.train]
    assert median_spacing(split) == pytest.approx(
        np.median([image.header.get_zooms() for image in images], 0)[::-1], abs=1e-3
    )
    lesions = np.concatenate(
        [nib.load(case["image"]).get_fdata()[nib.load(case["label"]).get_fdata() > 0] for case in split.train]
    )
    window = ct_window(split)
    assert (window["mean"], window["deviation"]) == pytest.approx((lesions.mean(), lesions.std()), abs=15)
    assert lesions.min() <= window["low"] < window["mean"] < window["high"] <= lesions.max()


def test_slices_beyond_the_label_are_drawn_up_to_the_volumes_end():
    batch = draw(cache(), (4, 6), foreground_share=1, slices_beyond=2)
    assert set(batch["image"][:, 0, 0, 0] // 100) == {2, 3, 4, 5}
    assert set(batch["image"][batch["label"] > 0]) == {423}
