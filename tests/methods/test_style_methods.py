"""IBN-Net, RobustNet, SNR and SRW."""

import functools

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.testing import assert_close

from common.losses import DualCausalityLoss
from common.methods import build_network
from common.networks import ISW, SNR, DeepLabV3Plus, InstanceNorm, LightUNet, UNet
from common.networks.recording import recording
from tests.methods.builders import OneBatchTraining, loss_terms, small_batch, small_network

whitened = pytest.mark.parametrize("method", ["robustnet", "srw"])

# Each backbone with the widths of its stages 0 to 3.
BACKBONES = {
    "resnet18": (lambda: DeepLabV3Plus("resnet18"), [64, 64, 128, 256]),
    "resnet50": (lambda: DeepLabV3Plus("resnet50"), [64, 256, 512, 1024]),
    "convnext_atto": (lambda: LightUNet("convnext_atto", input_norm="instance"), [40, 80, 160, 320]),
    "unet": (lambda: UNet(2, 3, [4, 6, 8, 10], norm="instance"), [4, 6, 8, 10]),
}


@functools.lru_cache(maxsize=1)
def backbone(name):
    built = BACKBONES[name][0]()
    # timm starts each residual branch at zero, which would hide where a norm sits.
    for layer in built.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.ones_(layer.weight)
    return built


def run_encoder(name, method, kind):
    """The network, its stages' outputs, and what each ``kind`` of block in the stages took and gave."""
    network = build_network(method, backbone(name), 2, 1).eval()
    with torch.no_grad(), recording(network.backbone.stages, kind) as seen:
        encoded = network.backbone.encode(torch.rand(1, 3, 45, 70))
    return network, encoded, seen


@pytest.mark.parametrize("name", BACKBONES, scope="module")
class TestPlacement:
    @pytest.mark.parametrize("method", ["ibn", "robustnet"])
    def test_early_norms_end_stages_0_to_2(self, name, method):
        network, encoded, seen = run_encoder(name, method, InstanceNorm | ISW)
        norms = [block for block in seen if isinstance(block, InstanceNorm)]
        assert [(norm.num_channels, norm.affine) for norm in norms] == [
            (width, method == "ibn") for width in BACKBONES[name][1][:3]
        ]
        in_resnet = name.startswith("resnet")
        for norm, output in zip(norms, encoded, strict=False):
            before, after = seen[norm]
            assert before.min() < 0
            assert torch.equal(output, after.relu() if in_resnet else after)
        assert not any(isinstance(layer, nn.BatchNorm2d) for layer in network.backbone.stages[0].modules())
        if method == "robustnet":
            for norm, block in zip(norms, network.whitening_blocks(), strict=True):
                assert seen[block][0] is seen[norm][1]
                assert seen[block][0].min() < 0

    @pytest.mark.parametrize("method", ["snr", "srw"])
    def test_snr_follows_stages_1_to_3(self, name, method):
        network, encoded, seen = run_encoder(name, method, SNR | ISW)
        blocks = [block for block in seen if isinstance(block, SNR)]
        assert [tuple(block.gate[0].weight.shape) for block in blocks] == [
            (max(width // 16, 1), width) for width in BACKBONES[name][1][1:]
        ]
        for block, output in zip(blocks, encoded[1:], strict=False):
            assert seen[block][1] is output
            assert (seen[block][0].min() >= 0) == name.startswith("resnet")
        if method == "srw":
            for block, whitening in zip(blocks, network.whitening_blocks(), strict=True):
                assert seen[whitening][0] is seen[block][1]


@whitened
@pytest.mark.parametrize("name", ["resnet18", "convnext_atto"])
def test_trains_on_a_timm_encoder(name, method):
    network = build_network(method, backbone(name), 2, 1, {"estimates": 1}, as_published=False)
    batch = small_batch(num_sites=1, size=(33, 66))
    OneBatchTraining(network, batch).start_phases()
    loss_terms(network, batch)["whitening"].backward()
    stem = next(network.backbone.stages.parameters()).grad
    assert stem.isfinite().all()
    assert stem.any()
    assert network.eval()(batch["image"][:1]).shape == (1, 2, 33, 66)


def test_snr_and_isw_each_go_to_their_own_stages():
    network = small_network("srw", snr_stages=[2, 0], isw_stages=(2, 3))
    blocks = [[type(block) for block in stage if isinstance(block, SNR | ISW)] for stage in network.backbone.stages]
    assert blocks == [[SNR], [], [SNR, ISW], [ISW]]
    terms = OneBatchTraining(network, small_batch()).start_phases().step()
    assert terms["whitening"] > 0
    assert terms["causality"] == pytest.approx(2 * 0.01 * 2 * np.log(2), rel=0.1)
    alone = small_network("snr", snr_stages=1).backbone.stages
    assert [hasattr(stage, "snr") for stage in alone] == [False, True, False, False]


def test_causality_term_sums_the_blocks_with_the_withheld_residual():
    network = small_network("snr", scale_losses=False)
    with recording(network, SNR) as seen:
        term = loss_terms(network, small_batch())["causality"]
    expected = 0
    for block, (features, _) in seen.items():
        normalised = block.norm(features)
        residual = features - normalised
        gate = block.gate(residual.mean((2, 3)))[..., None, None]
        enhanced, corrupted = normalised + gate * residual, normalised + (1 - gate) * residual
        expected += 0.01 * DualCausalityLoss()(enhanced, normalised, corrupted)
    assert_close(term, expected, atol=1e-7, rtol=0)


@whitened
def test_whitening_term_is_zero_in_the_warm_up_and_then_a_fifth_of_each_block(method):
    network, batch = small_network(method), small_batch()
    assert loss_terms(network, batch)["whitening"] == 0
    for block in network.whitening_blocks():
        block.mask[0, 1] = True
    with recording(network, ISW) as seen:
        term = loss_terms(network, batch)["whitening"]
    covariances = [one[:2].flatten(1).cov()[0, 1] for features, _ in seen.values() for one in features]
    assert_close(term, 0.2 * torch.stack(covariances).abs().sum() / 3)


@whitened
def test_estimation_changes_only_the_masks_which_are_strictly_upper_triangular(method):
    network = build_network(method, UNet(2, 3, [6, 8, 8, 8], norm="batch"), 2, 1, {"estimates": 2})
    before = {key: tensor.clone() for key, tensor in network.state_dict().items()}
    OneBatchTraining(network, small_batch()).start_phases()
    changed = {key: new for key, new in network.state_dict().items() if not torch.equal(new, before[key])}
    assert [key.rpartition(".")[2] for key in changed] == ["mask"] * 3
    assert not any(mask.tril().any() for mask in changed.values())
    assert network.training


def test_estimates_are_intersected(monkeypatch):
    network = small_network("robustnet", estimates=2)
    block = network.whitening_blocks()[0]
    draws = iter([[0, 1, 1, 0], [0, 0, 1, 1]])
    monkeypatch.setattr(block, "select", lambda variance: torch.tensor(next(draws), dtype=torch.bool))
    OneBatchTraining(network, small_batch()).start_phases()
    assert block.mask[0].tolist() == [False, False, True, False]


@whitened
def test_training_lowers_the_masked_covariance(method):
    def covariance_before_and_after(weight):
        torch.manual_seed(0)
        network = small_network(method, whitening_weight=weight, estimates=1)
        training = OneBatchTraining(network, small_batch()).start_phases()
        history = [training.step()["whitening"] / weight for _ in range(10)]
        return history[0], history[-1]

    before, after = covariance_before_and_after(0.6)
    _, unpenalised = covariance_before_and_after(1e-9)
    assert after < 0.9 * min(before, unpenalised)


def test_the_picture_is_dark_where_the_mask_selects(tmp_path):
    network = small_network("robustnet")
    network.whitening_blocks()[0].mask[0, 2] = True
    network.write_pictures(tmp_path, side=40, gap=60)
    cells = np.asarray(Image.open(tmp_path / "whitening_masks.png"))[65:100:10, 65:100:10]
    assert np.argwhere(cells == 0).tolist() == [[0, 2], [2, 0]]
