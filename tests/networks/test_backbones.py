import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

from common.errors import DgsegError
from common.networks import DeepLabV3Plus, LightUNet, UNet

# ResNet-18's layout in a third of the weights.
ENCODER = "resnet10t"


def shapes(features):
    return [tuple(one.shape[1:]) for one in features]


@pytest.fixture(scope="module")
def weights():
    state = timm.create_model(ENCODER, num_classes=7).state_dict()
    return {key: tensor + 1 for key, tensor in state.items()}


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    monkeypatch.setattr(timm.models, "load_state_dict_from_hf", lambda name: pytest.fail(f"Fetched {name}."))


def test_unet_follows_its_strides_on_odd_sizes():
    unet = UNet(3, 1, [2, 3, 4], strides=[[1, 2, 2], 2])
    encoded = unet.encode(torch.randn(1, 1, 5, 7, 10))
    assert shapes(encoded) == [(2, 5, 7, 10), (3, 5, 4, 5), (4, 3, 2, 3)]
    assert shapes(unet.decode(encoded)) == [(2, 5, 7, 10), (3, 5, 4, 5)]


def test_unet_starts_from_he_weights_and_zero_biases():
    convolution = UNet(2, 1, [32, 64]).stages[1][0]
    assert convolution.weight.std().item() == pytest.approx((2 / (32 * 9)) ** 0.5, rel=0.03)
    assert not convolution.bias.any()


@pytest.mark.parametrize("encoder", ["resnet18", "convnext_atto", "mobilenetv3_small_050"])
def test_stages_are_timms_own_feature_levels(encoder):
    torch.manual_seed(1)
    reference = timm.create_model(encoder, num_classes=0).eval()
    torch.manual_seed(1)
    backbone = LightUNet(encoder, depth=4, decoder_channels=[6, 5]).eval()
    image = torch.randn(1, 3, 37, 70)
    encoded = backbone.encode(image)
    assert_close(encoded, reference.forward_intermediates(image, [0, 1, 2, 3], intermediates_only=True))
    assert shapes(backbone.decode(encoded)) == [(5, *encoded[1].shape[2:]), (6, *encoded[2].shape[2:])]


def test_deeplab_encodes_to_stride_16_and_decodes_to_stride_4():
    deeplab = DeepLabV3Plus(ENCODER).eval()
    encoded = deeplab.encode(torch.rand(1, 3, 33, 48))
    assert shapes(encoded[3:]) == [(256, 3, 3), (512, 3, 3)]
    assert shapes(deeplab.decode(encoded)) == [(256, 9, 12)]
    rates = [layer.dilation[0] for layer in deeplab.aspp.branches.modules() if isinstance(layer, nn.Conv2d)]
    assert rates == [1, 6, 12, 18]


@pytest.mark.parametrize(("name", "save"), [("w.pth", torch.save), ("w.safetensors", save_file)])
def test_encoder_weights_load_exactly_from_a_file(tmp_path, weights, name, save):
    save(weights, tmp_path / name)
    backbone = LightUNet(ENCODER)
    backbone.load_encoder_weights(str(tmp_path / name))
    loaded = {key.partition(".")[2]: tensor for key, tensor in backbone.stages.state_dict().items()}
    kept = {key: tensor for key, tensor in weights.items() if not key.startswith(("layer4", "fc"))}
    assert_close(loaded, kept, rtol=0, atol=0)


def test_hub_weights_are_summed_over_colour_for_a_grey_encoder(monkeypatch, weights):
    monkeypatch.setattr(timm.models, "load_state_dict_from_hf", {"lab/net.a1_in1k": weights}.get)
    backbone = LightUNet(ENCODER, in_channels=1)
    backbone.load_encoder_weights("lab/net.a1_in1k")
    assert_close(backbone.stages[0].conv1[0].weight, weights["conv1.0.weight"].sum(1, keepdim=True))


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda weights, path: None, "no such file"),
        (lambda weights, path: path.touch(), ""),
        (lambda weights, path: torch.save({}, path), "No pretrained weights"),
        (lambda weights, path: torch.save({"stem.weight": torch.ones(3)}, path), "Missing key"),
        (lambda weights, path: torch.save(weights | {"layer1.1.bn1.bias": torch.ones(3)}, path), "layer1.1"),
    ],
    ids=["missing", "empty", "no tensors", "another family", "a deeper network"],
)
def test_wrong_encoder_weights_are_refused(tmp_path, weights, write, reason):
    write(weights, tmp_path / "wrong.pth")
    with pytest.raises(DgsegError, match=rf"wrong\.pth.*{ENCODER}.*{reason}.*--encoder_weights"):
        LightUNet(ENCODER).load_encoder_weights(str(tmp_path / "wrong.pth"))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: LightUNet("resnet19"), "no encoder called 'resnet19'"),
        (lambda: LightUNet(ENCODER, depth=6), "depth of 5, not 6"),
        (lambda: LightUNet(depth=3), "1 to 2 decoder_channels"),
        (lambda: LightUNet(ENCODER, input_norm="batch"), "input_norm is 'batch'"),
        (lambda: LightUNet(ENCODER, in_channels=1, input_norm="imagenet"), "3 channels, not 1"),
        (lambda: UNet(2, 1, [2, 2]).load_encoder_weights("w.pth"), "no pretrained encoder"),
    ],
)
def test_impossible_backbones_are_refused(attempt, message):
    with pytest.raises(DgsegError, match=message):
        attempt()
