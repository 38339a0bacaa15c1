import math

import pytest
import torch
from monai.bundle import ConfigParser
from monai.networks.nets import UNet as MonaiUNet
from torch.testing import assert_close

from common import losses, networks
from common.networks import IBN, SNR, InstanceNorm, SampleNorm
from tests.networks.builders import SIZES, both_dims, standardise


def styled(dims):
    return 3 * torch.randn(2, 5, *SIZES[dims]) + 4 * torch.randn(2, 5, *[1] * dims)


@both_dims
def test_each_norm_standardises_over_its_own_axes(dims):
    features = styled(dims)
    assert_close(InstanceNorm(5)(features), standardise(features, 2))
    assert_close(SampleNorm()(features), standardise(features, 1))
    over_batch = standardise(features[:, 2:].transpose(0, 1), 1).transpose(0, 1)
    assert_close(IBN(5, dims)(features), torch.cat([standardise(features[:, :2], 2), over_batch], dim=1))


def test_instance_norm_keeps_channels_last():
    features = styled(2).contiguous(memory_format=torch.channels_last)
    assert InstanceNorm(5)(features).is_contiguous(memory_format=torch.channels_last)


@both_dims
def test_snr_gives_back_the_gated_share_of_the_residual(dims):
    block = SNR(2)
    state = {
        "norm.weight": [1.0, 1.0],
        "norm.bias": [1.0, 1.0],
        "gate.0.weight": [[1.0, 0.0]],
        "gate.0.bias": [0.0],
        "gate.2.weight": [[math.log(3) / 2], [0.0]],
        "gate.2.bias": [0.0, 0.0],
    }
    block.load_state_dict({key: torch.tensor(value) for key, value in state.items()})
    features = torch.tensor([[1.0, 5.0], [0.0, 6.0]]).view(1, 2, *[1] * (dims - 1), 2)
    # N = (0, 2) in both channels, so R = (1, 3) and (0, 4). The first mean, 2, sets the gates to 3/4 and 1/2.
    assert block(features).flatten().tolist() == pytest.approx([0.75, 4.25, 0, 4], abs=1e-4)


@both_dims
@pytest.mark.parametrize(
    ("name", "kind"),
    [("sample", SampleNorm), ("instance_channels_last", InstanceNorm), ("ibn", IBN), ("snr", SNR)],
)
def test_norms_work_by_name_in_monais_unet(name, kind, dims):
    network = MonaiUNet(dims, 2, 1, channels=(4, 6), strides=(2,), num_res_units=1, norm=name)
    size = (4, 6, 10)[-dims:]
    assert {type(module) for key, module in network.named_modules() if key.endswith("adn.N")} == {kind}
    assert network(torch.randn(2, 2, *size)).shape == (2, 1, *size)


@pytest.mark.parametrize(
    ("package", "name", "arguments"),
    [
        (networks, "IBN", {"num_features": 4, "spatial_dims": 3}),
        (networks, "ISW", {"num_features": 4}),
        (networks, "SNR", {"num_features": 4}),
        (networks, "Controller", {"code_size": 3, "widths": [6, 6]}),
        (networks, "DomainPredictor", {"encoder_channels": [4, 8], "num_sites": 3}),
        (networks, "DCACHead", {"spatial_dims": 2, "in_channels": 4, "width": 6}),
        (networks, "DACHead", {}),
        (networks, "CACHead", {}),
        (networks, "UNet", {"spatial_dims": 2, "in_channels": 1, "channels": [4, 8], "norm": "ibn"}),
        (losses, "SegmentationLoss", {"batch_dice": False}),
        (losses, "DualCausalityLoss", {}),
    ],
)
def test_a_config_can_name_our_components(package, name, arguments):
    parser = ConfigParser({"part": {"_target_": f"{package.__name__}.{name}", **arguments}})
    assert type(parser.get_parsed_content("part")) is getattr(package, name)
