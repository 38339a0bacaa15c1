"""Headers that lost their geometry, and CTs that lost their units."""

import numpy as np
import pytest
import SimpleITK as sitk

from common.data.phantoms import chest
from common.io import Doubt, SeriesRule, read_scan, scan_from_array
from tests.io.builders import VOXELS, make_affine, refused, save_nifti

CHEST = SeriesRule(body_parts=["chest"])


def doubts(scan):
    return " ".join(note for note in scan.notes if isinstance(note, Doubt))


@pytest.mark.parametrize(
    ("shape", "affine", "doubted"),
    [
        ((9, 7, 5), np.diag([0.5, 0.5, 3, 1]), "orientation"),
        ((9, 7, 5), np.diag([-0.5, -0.5, 3, 1]), ""),
        ((9, 7, 5), make_affine((0, 0, 0)), ""),
        ((90, 80, 24), make_affine(spacing=(2, 2, 1)), "slice spacing"),
        ((24, 90, 80), make_affine(spacing=(1, 2, 2)), "slice spacing"),
        ((90, 80, 24), make_affine(spacing=(2, 2, 1.25)), ""),
        ((100, 100, 64), make_affine(spacing=(2, 2, 1)), ""),
        ((35, 50, 30), make_affine(spacing=(1, 1, 1)), ""),
    ],
)
def test_a_made_up_affine_is_a_doubt(tmp_path, shape, affine, doubted):
    voxels = np.ones(shape, np.uint8)
    for scan in (
        scan_from_array(voxels, "mr", affine),
        read_scan(save_nifti(tmp_path / "a.nii", voxels, affine), "mr"),
    ):
        assert doubted in doubts(scan) if doubted else not doubts(scan)


@pytest.mark.parametrize(
    ("name", "header"),
    [
        (
            "a.nrrd",
            "NRRD0004\ntype: short\ndimension: 3\nsizes: 7 9 5\nspacings: 1 1 3\nendian: little\nencoding: raw\n\n",
        ),
        (
            "a.mha",
            "NDims = 3\nDimSize = 7 9 5\nElementSpacing = 1 1 3\nElementType = MET_SHORT\nElementDataFile = LOCAL\n",
        ),
    ],
    ids=["nrrd", "metaimage"],
)
def test_a_text_header_without_orientation_is_a_doubt(tmp_path, name, header):
    (tmp_path / name).write_bytes(header.encode() + VOXELS.astype("<i2").tobytes("F"))
    assert "no orientation" in doubts(read_scan(tmp_path / name, "mr"))
    sitk.WriteImage(sitk.ReadImage(save_nifti(tmp_path / "a.nii")), tmp_path / name)
    assert not doubts(read_scan(tmp_path / name, "mr"))


@pytest.mark.parametrize("padding", [None, -1024, -2000])
def test_a_ct_whose_intercept_was_lost_is_refused(padding):
    scan, _ = chest.draw(np.random.default_rng(0), 1, 0)
    rows, columns = np.indices(scan.shape[:2]) / np.reshape(scan.shape[:2], (2, 1, 1)) - 0.5
    true, shifted = scan.pixels[0].copy(), scan.pixels[0] + 1024
    if padding:
        outside = np.hypot(rows, columns) > 0.5
        true[outside], shifted[outside] = padding - 1024, padding
    assert not scan_from_array(true, "ct", scan.affine, rule=CHEST).notes
    with refused("intercept was lost"):
        scan_from_array(shifted, "ct", scan.affine, rule=CHEST)


def test_only_a_ct_of_the_chest_must_show_air():
    random = np.random.default_rng(0)
    bone = random.uniform(-100, 1400, (20, 22, 9))
    assert not scan_from_array(bone, "ct", make_affine()).notes
    for voxels, rule in ((bone, CHEST), (random.normal(size=bone.shape), None)):
        with refused("not a CT in Hounsfield units"):
            scan_from_array(voxels, "ct", make_affine(), rule=rule)
