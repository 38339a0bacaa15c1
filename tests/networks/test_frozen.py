"""The fused copy that prediction runs, against the network itself."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from common import load_bundle
from common.engines import Hardware
from common.networks import DeepLabV3Plus, LightUNet, UNet
from common.networks.frozen import FrozenCopy, frozen

pytestmark = pytest.mark.skipif(not Hardware("cpu").fuses_layers, reason="This processor has no such kernels.")

BACKBONES = {
    "resnet": lambda: LightUNet("resnet18"),
    "bottleneck": lambda: DeepLabV3Plus("resnet50"),
    "convnext": lambda: LightUNet("convnext_atto"),
    "edgenext": lambda: LightUNet("edgenext_small"),
    "mobilenet": lambda: LightUNet("mobilenetv3_small_050"),
    "slices": lambda: LightUNet("resnet18", in_channels=1, spatial_dims=3),
    "unet": lambda: UNet(3, 1, [8, 16, 16], norm="batch"),
}


@torch.no_grad()
def as_if_trained(network):
    """A new norm is the identity and a new scale is next to 0, so neither would show a wrong fold."""
    torch.manual_seed(0)
    for name, tensor in network.state_dict().items():
        if tensor.dim() == 1:
            tensor.uniform_(-0.3, 0.3) if name.endswith(("bias", "mean")) else tensor.uniform_(0.5, 1)
    return network.eval()


@pytest.mark.parametrize("name", BACKBONES)
@torch.no_grad()
def test_the_copy_gives_the_network_s_output_at_any_size(name):
    network = as_if_trained(BACKBONES[name]())
    before = copy.deepcopy(network.state_dict())
    fused = frozen(network, torch.float32)
    for batch, size in ((1, [5, 64, 96]), (3, [7, 71, 45])):
        image = torch.randn(batch, network.in_channels, *size[-network.spatial_dims :])
        expected = network(image)[0]
        torch.testing.assert_close(fused(image)[0], expected, rtol=0, atol=1e-4 * expected.abs().max().item())
    torch.testing.assert_close(network.state_dict(), before)
    if name != "mobilenet":
        assert not any(isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d) for layer in fused.modules())


@torch.no_grad()
def test_a_layer_that_is_called_twice_gets_only_what_follows_it_there():
    shared = nn.Conv2d(3, 3, 1)
    network = as_if_trained(nn.Sequential(shared, nn.BatchNorm2d(3), nn.ReLU(), shared, nn.Tanh(), nn.BatchNorm2d(3)))
    image = torch.randn(2, 3, 4, 6)
    torch.testing.assert_close(frozen(network, torch.float32)(image), network(image))


def take_fused_step(network):
    network(torch.randn(2, 3, 4, 6)).sum().backward()
    torch.optim.AdamW(network.parameters(), lr=0.1, fused=True).step()


CHANGES = {
    "step": take_fused_step,
    "edit": lambda network: network.state_dict()["0.weight"][-1].fill_(2),
    "statistics": lambda network: network[1].running_mean.data.add_(1),
    "layer": lambda network: network.__setitem__(2, nn.Tanh()),
    "hook": lambda network: network[0].register_forward_hook(lambda layer, inputs, output: -output),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_copy_is_made_again_only_once_the_network_has_changed(change):
    network = as_if_trained(nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.ReLU()))
    kept, image = FrozenCopy(), torch.randn(2, 3, 4, 6)
    first = kept.of(network, torch.float32)
    assert kept.of(network, torch.float32) is first is not network
    CHANGES[change](network)
    with torch.no_grad():
        torch.testing.assert_close(kept.of(network, torch.float32)(image), network(image))
        assert not torch.allclose(first(image), network(image))


def test_a_model_that_has_predicted_keeps_its_weights_and_can_be_copied():
    model = load_bundle("barrett", device="cpu")
    picture = np.random.default_rng(0).integers(0, 255, (60, 90, 3), np.uint8)
    model.require_weights()
    names = list(model.network.state_dict())
    first = model.segment(picture, probabilities=True).probabilities
    assert list(model.network.state_dict()) == names
    np.testing.assert_array_equal(copy.deepcopy(model).segment(picture, probabilities=True).probabilities, first)


def test_one_channel_images_keep_the_fast_layout_through_a_convolution():
    layer, hardware = nn.Conv2d(1, 8, 3), Hardware("cpu")
    hardware.place(layer)
    assert layer(hardware.lay_out(torch.randn(2, 1, 9, 12))).is_contiguous(memory_format=torch.channels_last)


def test_prediction_follows_a_precision_that_the_trainer_changes_later():
    model, exact = (load_bundle("barrett", "cpu", precision) for precision in ("auto", "float32"))
    picture = np.random.default_rng(0).integers(0, 255, (60, 90, 3), np.uint8)
    model.segment(picture)
    model.hardware.dtype = torch.float32
    np.testing.assert_allclose(
        *(each.segment(picture, probabilities=True).probabilities for each in (model, exact)), atol=1e-6
    )
