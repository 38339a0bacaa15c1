"""SAML and FedDG."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from common.losses import SegmentationLoss
from common.methods import DeepAll, build_network
from common.networks import UNet
from tests.methods.builders import OneBatchTraining, small_batch, small_network

RATE = 0.01
NO_SHAPE_TERMS = {"compactness_weight": 0, "smoothness_weight": 0}


def with_batch_norm(method, **options):
    return build_network(method, UNet(2, 3, [4, 6, 8], norm="batch"), 2, 3, options)


def plain_descent(network, batch):
    training = OneBatchTraining(network, batch)
    training.optimizers = network.create_optimizers(lambda parameters: torch.optim.SGD(parameters, RATE))
    return training


def part(batch, positions):
    return {key: value[positions] for key, value in batch.items()}


def gradients(network, batch):
    loss = DeepAll.losses(network, batch, SegmentationLoss())["segmentation"]
    return torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)


def episode_by_hand(network, first, second, virtual_rate):
    """A copy of the network after one first-order episode, on separate copies and with no swapping."""
    real, virtual = copy.deepcopy(network), copy.deepcopy(network)
    inner = gradients(real, first)
    for parameter, gradient in zip(virtual.parameters(), inner, strict=True):
        parameter.data -= virtual_rate * RATE * gradient
    for parameter, *both in zip(real.parameters(), inner, gradients(virtual, second), strict=True):
        parameter.data -= RATE * sum(both) / 2
    return real.state_dict()


def test_saml_takes_the_held_out_sites_gradient_at_the_virtual_weights():
    network = with_batch_norm("saml", virtual_rate=5, **NO_SHAPE_TERMS)
    batch = small_batch() | {"site": torch.tensor([2, 0, 2])}
    expected, without = (episode_by_hand(network, part(batch, [0, 2]), part(batch, [1]), rate) for rate in (5, 0))
    plain_descent(network, batch).step()
    # The running statistics too, which the virtual pass must leave alone.
    assert_close(network.state_dict(), expected, atol=1e-6, rtol=1e-5)
    stem = "backbone.stages.0.0.weight"
    assert (expected[stem] - without[stem]).abs().max() > 1e-4


@pytest.mark.parametrize(
    ("method", "weight"), [("saml", "compactness_weight"), ("saml", "smoothness_weight"), ("feddg", "boundary_weight")]
)
def test_each_shape_term_trains_the_encoder(method, weight):
    stems = []
    for value in (0, 1):
        torch.manual_seed(0)
        network = small_network(method, **{weight: value})
        plain_descent(network, small_batch()).step()
        stems.append(network.backbone.stages[0][0].weight)
    assert (stems[0] - stems[1]).abs().max() > 1e-5


@pytest.mark.parametrize("method", ["saml", "feddg"])
def test_a_batch_with_no_foreground_and_a_missing_site_trains(method):
    network, batch = small_network(method), part(small_batch(), [2, 0])
    terms = OneBatchTraining(network, batch | {"label": 0 * batch["label"]}).step()
    assert np.isfinite(list(terms.values())).all()
    assert all(parameter.isfinite().all() for parameter in network.parameters())


def test_feddg_averages_each_sites_own_episode_by_its_number_of_cases(monkeypatch):
    network, batch = with_batch_norm("feddg", virtual_rate=5, boundary_weight=0), small_batch()
    restyled = batch | {"image": batch["image"].square()}
    local = [episode_by_hand(network, part(batch, [site]), part(restyled, [site]), 5) for site in range(3)]
    monkeypatch.setattr(network, "restyle", lambda *_: restyled["image"])
    training = plain_descent(network, batch)
    training.site_sizes = [1, 2, 7]
    training.step()
    for key, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            assert_close(tensor, 0.1 * local[0][key] + 0.2 * local[1][key] + 0.7 * local[2][key], atol=1e-6, rtol=1e-5)


def test_feddgs_network_changes_only_as_a_round_ends_and_the_last_step_ends_one():
    network = small_network("feddg", rounds=3)
    training, stem = OneBatchTraining(network, small_batch()), network.backbone.stages[0][0].weight
    training.max_steps, changes = 7, []
    for training.step_number in range(7):
        before = stem.detach().clone()
        training.step()
        changes.append(not torch.equal(stem, before))
        assert len(network.training_state()["copies"]) == (0 if changes[-1] else 3)
    assert changes == [False, False, True, False, True, False, True]
    assert network.state_dict().keys() == small_network("deepall").state_dict().keys()


def test_feddg_takes_styles_only_from_other_sites():
    images = torch.tensor([0.2, 0.2, 0.2, 0.8]).view(4, 1, 1, 1).repeat(1, 3, 8, 12)
    means = torch.stack([small_network("feddg").restyle(images, [0, 0, 0, 1], True).mean((1, 2, 3)) for _ in range(8)])
    assert ((means > 0.2001) & (means < 0.7999)).all()
