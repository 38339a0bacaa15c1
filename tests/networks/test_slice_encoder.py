"""A 2D encoder under a 3D decoder."""

import pytest
import timm
import torch
from torch.nn import functional
from torch.testing import assert_close

from common.methods import ABLATIONS, METHODS, build_network
from common.networks import LightUNet
from common.networks.backbone import resize_like
from tests.methods.builders import OneBatchTraining, small_batch


def test_each_slice_is_encoded_as_the_2d_encoder_would(tmp_path):
    torch.save(timm.create_model("resnet18").state_dict(), tmp_path / "weights.pth")
    flat, deep = (LightUNet(in_channels=1, spatial_dims=dims).eval() for dims in (2, 3))
    for backbone in (flat, deep):
        backbone.load_encoder_weights(str(tmp_path / "weights.pth"))
    volumes = torch.randn(2, 1, 3, 21, 34)
    for level in range(3):
        expected = flat.encode(volumes[:, :, level])
        assert_close([features[:, :, level] for features in deep.encode(volumes)], expected, atol=1e-4, rtol=1e-4)


def test_the_decoder_joins_the_slices():
    volume = torch.randn(1, 1, 9, 20, 28, requires_grad=True)
    LightUNet(in_channels=1, spatial_dims=3).eval()(volume)[0][:, :, 4].sum().backward()
    assert (volume.grad.abs().sum((0, 1, 3, 4)) > 0).tolist() == [False] + [True] * 7 + [False]


def test_resizing_slice_by_slice_is_trilinear():
    features, reference = torch.randn(2, 3, 4, 5, 7), torch.empty(1, 1, 4, 9, 15)
    assert_close(resize_like(features, reference), functional.interpolate(features, (4, 9, 15), mode="trilinear"))


@pytest.mark.parametrize("method", [name for name in METHODS if name not in ABLATIONS])
def test_every_method_learns_on_it(method):
    network = build_network(method, LightUNet(spatial_dims=3), 2, 3)
    training = OneBatchTraining(network, small_batch(3, size=(2, 33, 40))).start_phases()
    losses = [training.step()["segmentation"] for _ in range(4)]
    assert losses[-1] < losses[0]
