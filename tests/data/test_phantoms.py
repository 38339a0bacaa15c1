import subprocess
import sys

import numpy as np
import pytest
from nibabel import aff2axcodes
from nibabel.affines import voxel_sizes
from scipy import ndimage

from common.data.layouts import prepare
from common.data.phantoms import PHANTOMS, SITES, fundus_photograph
from common.io import list_cases, read_label, read_scan, read_table

STORED = {
    "prostate": ("mr", {0: 0, 1: 1}),
    "covid": ("ct", {0: 0, 1: 1}),
    "fundus": ("picture", {0: 0, 1: 1, 2: 2}),
    "polyp": ("picture", {0: 0, 255: 1}),
    "barrett": ("picture", {0: 0, 255: 1}),
}
every_phantom = pytest.mark.parametrize("task", PHANTOMS)


def drawn(task, cases=1, seed=0):
    return [(scan, mask.classes) for _, _, scan, mask in PHANTOMS[task].generate(cases, seed)]


@every_phantom
def test_files_read_back_as_drawn_and_say_they_are_synthetic(task, tmp_path):
    kind, values = STORED[task]
    summary = prepare(f"phantom-{task}", None, tmp_path, cases=1, seed=3)
    assert "Synthetic" in summary and "4 cases" in summary
    assert "Synthetic" in (tmp_path / "README.txt").read_text()
    assert [row["site"] for row in read_table(tmp_path / "patients.csv")] == list(SITES)
    for site, (expected, classes) in zip(SITES, drawn(task, seed=3), strict=True):
        (image,), (label,) = (list_cases(tmp_path / site / part) for part in ("images", "labels"))
        scan = read_scan(image, kind)
        assert image.name == label.name and not scan.notes
        assert np.array_equal(scan.pixels, expected.pixels)
        assert np.array_equal(read_label(label, scan, values).classes, classes)
        assert set(np.unique(classes)) == set(values.values())
        assert kind == "picture" or np.allclose(scan.affine, expected.affine, atol=1e-4)


@every_phantom
def test_a_case_depends_on_its_seed_and_not_on_the_number_of_cases(task):
    one, two, other = drawn(task), drawn(task, cases=2), drawn(task, seed=1)
    assert np.array_equal(one[1][0].pixels, two[2][0].pixels)
    assert not np.array_equal(two[2][1], two[3][1])
    assert not np.array_equal(one[1][1], other[1][1])


@every_phantom
def test_sites_differ_and_a_flip_or_transpose_would_show(task):
    cases = drawn(task)
    assert len({classes.shape for _, classes in cases}) == len(SITES)
    for _, classes in cases:
        assert classes.shape[0] != classes.shape[1]
        assert all(not np.array_equal(classes, np.flip(classes, axis)) for axis in range(classes.ndim))
    if cases[0][0].affine is not None:
        assert len({aff2axcodes(scan.affine) for scan, _ in cases}) == len(SITES)


@every_phantom
def test_no_threshold_solves_the_task(task):
    cases = drawn(task, cases=2)
    true = np.concatenate([classes.ravel() > 0 for _, classes in cases])
    for channel in np.concatenate([scan.pixels.reshape(len(scan.pixels), -1) for scan, _ in cases], axis=1):
        above = [channel > level for level in np.quantile(channel, np.linspace(0.02, 0.98, 25))]
        guesses = above + [~guess for guess in above]
        assert max(2 * (guess & true).sum() / (guess.sum() + true.sum()) for guess in guesses) < 0.75


def test_the_gland_has_a_real_size_and_lies_to_the_patients_right():
    for scan, classes in drawn("prostate", cases=2):
        sizes = voxel_sizes(scan.affine)
        assert all(110 <= side <= 130 for side in (sizes * classes.shape)[:2]) and 3 <= sizes[2] <= 4
        assert 12 < classes.sum() * sizes.prod() / 1000 < 40
        offset = np.subtract(ndimage.center_of_mass(classes), (np.array(classes.shape) - 1) / 2)
        assert (scan.affine[:3, :3] @ offset)[0] > 1


def test_the_chest_is_in_hounsfield_units():
    for scan, classes in drawn("covid"):
        hu = scan.pixels[0]
        assert -1024 <= np.median(hu[0, 0]) < -950
        assert -650 < np.median(hu[classes == 1]) < -250
        assert np.median(hu[hu > -200]) == pytest.approx(30, abs=40)


def test_the_disc_is_half_the_crop_and_surrounds_the_cup():
    for _, classes in drawn("fundus", cases=4):
        assert 0.38 < classes.any(axis=0).mean() < 0.6
        assert classes[ndimage.binary_dilation(classes == 2)].all()


@pytest.mark.parametrize("task", ["polyp", "barrett"])
def test_frames_have_a_black_border_and_some_no_lesion(task):
    cases = drawn(task, cases=6)
    assert [classes.any() for _, classes in cases] == ([True] * 5 + [False]) * len(SITES)
    for scan, classes in cases:
        assert not scan.pixels[:, :, :3].any() and scan.pixels.max(axis=0)[classes > 0].all()


def test_a_whole_photograph_has_its_disc_where_asked_or_none():
    scan, mask = fundus_photograph((300, 420), (100, 290), disc_diameter=50, site=1)
    assert scan.pixels.shape == (3, 300, 420) and not scan.pixels[:, 0, 0].any()
    assert ndimage.center_of_mass(mask.classes > 0) == pytest.approx((100, 290), abs=2)
    assert mask.classes.any(axis=0).sum() == pytest.approx(50, abs=6)
    assert scan.pixels[1][mask.classes == 2].mean() > 1.5 * scan.pixels[1, 150:250, 100:200].mean()
    assert not fundus_photograph((300, 420), None)[1].classes.any()


def test_preparing_and_scoring_need_no_torch():
    code = "import sys, common.data.layouts, common.metrics; print({'torch', 'monai'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
