import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from common import transforms
from common.errors import DgsegError
from common.io import Scan
from common.transforms import resize
from common.transforms.disc import Circle, Square
from common.transforms.grids import placed

# Towards the head, the back and the left.
WORKING = np.array([[0, 0, -2, 0], [0, -2, 0, 0], [20, 0, 0, 0], [0, 0, 0, 1]])


def test_shrinking_averages_as_pillow_does():
    picture = np.random.default_rng(0).random((90, 140), np.float32)
    expected = Image.fromarray(picture).resize((33, 50), Image.Resampling.BILINEAR)
    assert np.allclose(resize.resize(picture[None], (50, 33))[0], expected, atol=1e-5)


@pytest.mark.parametrize("slab_voxels", [2**23, 500])
def test_the_mask_is_the_argmax_of_interpolated_scores_in_any_number_of_slabs(monkeypatch, slab_voxels):
    monkeypatch.setattr(resize, "_SLAB_VOXELS", slab_voxels)
    scores, shape = np.random.default_rng(0).random((3, 4, 5, 7), np.float32), (9, 16, 15)
    expected = ndimage.zoom(scores, (1, 9 / 4, 16 / 5, 15 / 7), order=1, grid_mode=True, mode="nearest")
    assert np.allclose(resize.resize(scores, shape), expected, atol=1e-5)
    assert np.array_equal(resize.most_likely_class(torch.from_numpy(scores), shape), expected.argmax(axis=0))


def test_a_resized_label_holds_only_its_own_classes():
    label = np.zeros((1, 20, 30), np.uint8)
    label[0, 4:10, 6:24] = 2
    resized = resize.resize_classes(label, (50, 15))
    assert resized.unique().tolist() == [0, 2]
    assert (resized == 2).float().mean() == pytest.approx((label == 2).mean(), rel=0.02)


def resample(spacing, affine):
    pixels = np.zeros((1, 10, 20, 6), np.float32)
    pixels[0, -1, -1, -1] = 1
    return transforms.ResampleVolumed(spacing)({"image": placed(pixels, affine), "scan": Scan(pixels, affine)})[
        "image"
    ][0]


def test_volumes_become_axial_slices_in_radiological_view():
    affine = np.diag([1.0, 2.0, 4.0, 1.0])
    # The marked voxel is furthest right, forward and up: top left of the last slice.
    assert resample([4, 2, 1], affine).nonzero().tolist() == [[5, 0, 0]]
    assert resample([[2, 5], 1, 0.5], affine).shape == (6, 40, 20)
    assert resample([[2, 3], 4, 2], affine).shape == (8, 10, 5)
    with pytest.raises(DgsegError, match="spacing or the units"):
        resample([4, 2, 1], np.diag([1e3, 2e3, 4e3, 1]))


def test_intensity_scaling():
    image = torch.arange(101.0).view(1, 1, 101)
    standardised = transforms.Standardised((10, 90))({"image": image})["image"]
    clipped = np.arange(101).clip(10, 90)
    assert np.allclose(standardised.flatten(), (clipped - 50) / clipped.std(), atol=1e-5)
    assert not transforms.Standardised()({"image": torch.ones(1, 2, 3)})["image"].any()
    window = transforms.WindowCTd({"low": -1000, "high": 200, "mean": -400, "deviation": 600})
    assert window({"image": torch.tensor([-3024.0, -100, 900])})["image"].tolist() == [-1, 0.5, 1]


def test_cropping_to_the_labelled_slices():
    label = torch.zeros(1, 7, 2, 3, dtype=torch.uint8)
    label[0, (2, 4), 1, 1] = 1
    image = torch.arange(7.0).view(1, 7, 1, 1).expand(1, 7, 2, 3)
    assert transforms.CropToLabelledSlicesd()({"image": image, "label": label})["image"][0, :, 0, 0].tolist() == [
        2,
        3,
        4,
    ]


def test_only_the_largest_part_is_kept():
    mask = np.array([[1, 1, 0, 0, 1], [1, 0, 0, 0, 1], [0, 0, 1, 0, 0]], np.uint8)
    assert transforms.KeepLargestd()({"pred": mask})["pred"].tolist() == [
        [1, 1, 0, 0, 0],
        [1, 0, 0, 0, 0],
        [0] * 5,
    ]


def test_the_cup_is_one_solid_region_inside_one_solid_disc():
    expected = np.zeros((14, 20), np.uint8)
    expected[1:12, 2:14] = 1
    expected[3:8, 4:9] = 2
    found = expected.copy()
    found[5, 6] = found[9, 11] = 0
    found[10, 4] = found[2:9, 16:20] = 2
    assert np.array_equal(transforms.NestClassesd()({"pred": found})["pred"], expected)
    with pytest.raises(DgsegError, match="two classes"):
        transforms.NestClassesd()({"pred": found + 1})


@pytest.mark.parametrize("corner", [(5, 12), (-6, 30), (20, -3)])
def test_a_square_is_pasted_back_where_it_was_cut(corner):
    picture, canvas = torch.rand(3, 30, 40) + 1, torch.zeros(3, 30, 40)
    square = Square(*corner, 16)
    square.paste(square.cut(picture, (16, 16)), canvas)
    expected = torch.zeros_like(picture)
    inside = (..., *(slice(max(start, 0), start + 16) for start in corner))
    expected[inside] = picture[inside]
    assert torch.equal(canvas, expected)


def test_training_crops_are_centred_on_the_disc_of_a_whole_photograph():
    rows, columns = np.indices((300, 400)) + 0.5
    label = torch.from_numpy((np.hypot(rows - 80, columns - 290) < 20).astype(np.uint8))[None]
    crop = transforms.CropAroundDiscd((64, 64), 0.5)({"image": label.float(), "label": label})
    for mask in (crop["image"][0] > 0.5, torch.as_tensor(crop["label"][0] > 0)):
        disc = Circle.of(mask)
        assert (disc.row, disc.column, disc.diameter) == pytest.approx((32, 32, 32), abs=0.5)


def chest():
    """Two lungs, one cut open by the field of view, with bowel gas below them and air all around."""
    volume = np.full((10, 40, 50), -1000, np.float32)
    volume[:, 5:35, :45] = 30
    volume[4:, 10:30, :18] = volume[4:, 10:30, 25:40] = volume[0, 12:15, 30:33] = -850
    return volume


def test_lesions_away_from_the_lungs_are_removed():
    kept, stray = np.zeros((2, 10, 40, 50), bool)
    kept[5:8, 12:16, 0:5] = kept[1:6, 22:30, 26:34] = True
    stray[0:2, 13:17, 31:36] = stray[6, 0:3, 20:30] = True
    lesion = torch.from_numpy(0.1 + 0.8 * (kept | stray))
    data = {"image": placed(chest()[None], WORKING), "pred": torch.stack([1 - lesion, lesion])}
    assert np.array_equal(transforms.KeepNearLungsd()(data)["pred"].argmax(dim=0), kept)
    no_lungs = data | {"image": placed(torch.zeros(1, 10, 40, 50), WORKING)}
    assert np.array_equal(transforms.KeepNearLungsd()(no_lungs)["pred"].argmax(dim=0), kept | stray)


def test_flattening_removes_a_coil_s_shading_and_keeps_local_contrast():
    tissue = np.ones((1, 9, 120, 170), np.float32)
    tissue[..., 30:36, 40:47] = tissue[..., 85:91, 120:127] = 2
    tissue[..., :4] = 0
    shaded = tissue * np.exp(np.linspace(0, 2, 120, dtype=np.float32))[:, None]
    flatten = transforms.FlattenShadingd([3, 10, 10], floor=0)
    flat = flatten({"image": torch.from_numpy(shaded)})["image"].numpy()
    expected = shaded / ndimage.gaussian_filter(shaded, (0, 3, 10, 10), mode="nearest")
    assert flat[..., 10:-10, 20:] == pytest.approx(expected[..., 10:-10, 20:], rel=0.03)
    assert flat[0, 4, 88, 123] == pytest.approx(flat[0, 4, 33, 43], rel=0.03)
    assert flatten({"image": torch.from_numpy(50 * shaded - 7)})["image"].numpy() == pytest.approx(flat, abs=1e-3)
    assert not flatten({"image": torch.zeros(1, 1, 3, 2)})["image"].any()
