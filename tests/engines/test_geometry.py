"""Where masks land. A threshold stands in for the network, so any error is the pipeline's."""

import itertools

import nibabel as nib
import numpy as np
import pytest
import torch

from common.engines import MirroredInferer, OrganInferer, SliceWiseInferer
from common.engines.prediction.review import UNCALIBRATED
from common.errors import DgsegError
from common.store.configs import open_config
from tests.engines.builders import Threshold, corner_piece, volume
from tests.support import dice


def predictor(bundle, level):
    overrides = {"postprocessing#transforms": [{"_target_": "common.transforms.ToSourceMaskd"}]}
    return open_config(
        bundle, "inference.json", network=Threshold(level), weights=None, calibration=None, **overrides
    ).get_parsed_content("predictor")


@pytest.mark.parametrize(("bundle", "level"), [("prostate_mri", 1.2), ("covid19_ct", 0.0)])
@pytest.mark.parametrize("seed", range(2))
def test_a_volume_in_any_axis_order_gives_the_same_mask_in_the_right_place(bundle, level, seed, tmp_path):
    model, (image, piece) = predictor(bundle, level), volume(bundle, seed)
    expected = model.segment(image.get_fdata(), image.affine).mask
    assert dice(expected > 0, piece) > 0.97
    random = np.random.default_rng(seed)
    for order in itertools.permutations(range(3)):
        turn = np.column_stack([order, random.choice([-1, 1], 3)])
        nib.save(image.as_reoriented(turn), tmp_path / "turned.nii")
        model.save(model.segment(tmp_path / "turned.nii"), tmp_path / "mask.nii.gz")
        mask = nib.load(tmp_path / "mask.nii.gz")
        assert np.allclose(mask.affine, nib.load(tmp_path / "turned.nii").affine)
        assert np.array_equal(mask.dataobj, nib.orientations.apply_orientation(expected, turn))


@pytest.mark.parametrize("shape", [(61, 97), (1024, 1280), (500, 130)])
def test_a_picture_is_neither_transposed_nor_shifted(shape):
    piece = corner_piece(shape)
    picture = np.stack([np.full(shape, 255), 255 * piece, np.zeros(shape)], axis=-1).astype(np.uint8)
    mask = predictor("polyp", 0.5).segment(picture).mask
    assert dice(mask > 0, piece) > 0.99


def test_a_network_that_gives_nan_gives_no_mask():
    with pytest.raises(DgsegError, match="not finite"):
        predictor("polyp", float("nan")).segment(np.zeros((20, 30), np.uint8))


def test_an_empty_prostate_and_a_doubtful_header_are_for_review():
    image, _ = volume("prostate_mri", 0)
    image = nib.Nifti1Image(image.get_fdata() + np.random.default_rng(0).random(image.shape), image.affine)
    found, empty = predictor("prostate_mri", 1.2), predictor("prostate_mri", 99)
    assert found.segment(image.get_fdata(), image.affine).doubts == (UNCALIBRATED,)
    assert empty.segment(image.get_fdata(), image.affine).doubts == ("No gland was found.", UNCALIBRATED)
    assert any("affine" in doubt for doubt in found.segment(image.get_fdata(), np.eye(4)).doubts)


@pytest.mark.parametrize("shape", [(3, 1, 9, 12), (1, 1, 4, 6, 5), (1, 1, 400, 700)])
def test_mirror_averaging_is_the_mean_of_each_mirrored_softmax(shape):
    torch.manual_seed(0)
    dims = len(shape) - 2
    network, image = (torch.nn.Conv2d, torch.nn.Conv3d)[dims - 2](1, 3, 3, padding=1), torch.randn(shape)
    flips = [axes for count in range(dims + 1) for axes in itertools.combinations(range(2, dims + 2), count)]
    expected = torch.stack([network(image.flip(axes)).softmax(1).flip(axes) for axes in flips]).mean(0)
    assert torch.allclose(MirroredInferer(mirror_axes=range(dims))(image, network), expected, atol=1e-6)


def test_each_slice_is_given_its_neighbours():
    depths = torch.arange(4.0).view(1, 1, 4, 1, 1).expand(1, 1, 4, 2, 3)
    stacks = SliceWiseInferer(lambda slices, network: slices, context_slices=3)(depths, None)
    assert stacks[0, :, :, 0, 0].T.tolist() == [[0, 0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 3]]


@pytest.mark.parametrize(
    "box",
    [np.s_[3:8, 50:62, 5:25], np.s_[0:2, 0:9, 80:90], np.s_[9:20, 4:66, 20:85]],
    ids=["inside", "in a corner", "wider than the window"],
)
def test_the_organ_is_segmented_whole_and_a_smaller_look_alike_is_left(box):
    volume = torch.zeros(1, 1, 20, 70, 90)
    volume[0, 0][box] = 1
    expected = volume[0, 0] > 0
    volume[0, 0, 2, 36:39, 1:4] = 0 if box[0].start else 1
    probabilities = OrganInferer([32, 32], context_slices=3, mirror_axes=[1])(volume, Threshold(0.5))[0]
    assert torch.equal(probabilities[1] > 0.5, expected)
    assert torch.allclose(probabilities.sum(dim=0), torch.ones(()))


def test_a_larger_but_fainter_blob_is_not_taken_for_the_organ():
    volume = torch.zeros(1, 1, 12, 60, 110)
    volume[0, 0, 3:9, 5:20, 8:20] = 1.5
    volume[0, 0, 2:10, 30:55, 70:100] = 0.55
    found = OrganInferer([32, 32])(volume, Threshold(0.5))[0, 1] > 0.5
    assert torch.equal(found, volume[0, 0] > 1)


def test_smoothing_bridges_one_missed_slice_and_no_organ_is_all_background():
    volume = torch.zeros(1, 1, 12, 40, 50)
    inferer = OrganInferer([32, 32], smoothing=1.0)
    assert not inferer(volume, Threshold(0.5))[0, 1].any()
    volume[0, 0, [2, 3, 4, 6, 7, 8], 10:20, 30:45] = 2
    assert (inferer(volume, Threshold(1))[0, 1, :, 15, 35] > 0.5).nonzero()[:, 0].tolist() == list(range(2, 9))
