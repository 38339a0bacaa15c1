import itertools
import time

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from common.networks import ISW
from common.networks.whitening import channel_covariance, lowest_cluster_limit
from tests.networks.builders import SIZES, both_dims

# Means 2, 2 and 1. Above the diagonal the covariances are -2, 0 and 0; uncentred they are 4, 3 and 3.
FEATURES = torch.tensor([[1.0, 2, 3], [4, 2, 0], [0, 3, 0]]).view(1, 3, 1, 3)


def brute_force_limit(values, clusters):
    ordered = np.sort(values)
    best = min(
        itertools.combinations(range(1, len(values)), clusters - 1),
        key=lambda cuts: sum(len(part) * part.var() for part in np.split(ordered, cuts)),
    )
    return ordered[best[0] - 1]


@both_dims
def test_covariance_is_each_samples_own(dims):
    features = torch.randn(2, 4, *SIZES[dims]) + 3
    assert_close(channel_covariance(features), torch.stack([one.flatten(1).cov() for one in features]))


def test_covariance_of_many_positions_does_not_overflow_float16():
    features = torch.tensor([-10.0, 10.0]).repeat(1, 1, 30, 20).half()
    assert channel_covariance(features).item() == pytest.approx(100, rel=0.01)


@pytest.mark.parametrize(("centre", "first_sample"), [(True, (2 + 0) / 2), (False, (4 + 3) / 2)])
def test_loss_is_the_mean_absolute_masked_covariance(centre, first_sample):
    block = ISW(3, centre=centre)
    block.mask[0, 1:] = True
    loss = block.loss(torch.cat([FEATURES, 2 * FEATURES]))
    assert loss.item() == pytest.approx((first_sample + 4 * first_sample) / 2)


def test_an_empty_mask_gives_zero_and_no_gradient():
    features = FEATURES.clone().requires_grad_()
    loss = ISW(3).loss(features)
    loss.backward()
    assert loss == 0
    assert not features.grad.any()


def test_pair_variance_is_a_quarter_of_the_squared_difference():
    # The first pair's covariances are -2 and -8; the second pair's are equal.
    variance = ISW(3).pair_variance(torch.cat([FEATURES, FEATURES]), torch.cat([2 * FEATURES, FEATURES]))
    assert variance[0, 1].item() == pytest.approx((6**2 / 4 + 0) / 2)


@pytest.mark.parametrize("clusters", [2, 3, 4, 5])
def test_k_means_equals_brute_force(clusters):
    random = np.random.default_rng(clusters)
    for _ in range(12):
        distinct = random.exponential(size=random.integers(clusters, 10)) ** 2
        values = random.permutation(np.concatenate([distinct, random.choice(distinct, 3)]))
        assert lowest_cluster_limit(values, clusters) == brute_force_limit(values, clusters)


def test_selects_the_upper_two_clusters_above_the_diagonal():
    variance = torch.tensor([[99, 0.1, 5, 0.2], [0.1, 99, 0.1, 9], [5, 0.1, 99, 5.1], [0.2, 9, 5.1, 99]])
    assert ISW(4).select(variance).nonzero().tolist() == [[0, 2], [1, 3], [2, 3]]


def test_selects_nothing_where_style_moves_nothing():
    assert not ISW(4).select(torch.zeros(4, 4)).any()


def test_selection_is_exact_and_quick_at_resnet50s_width():
    level = torch.randint(3, (1024, 1024))
    started = time.process_time()
    mask = ISW(1024).select(10 * level + torch.rand(1024, 1024))
    assert time.process_time() - started < 5
    assert torch.equal(mask, (level > 0).triu(1))


def test_the_covariance_has_the_gradient_of_torchs_own():
    random = torch.Generator().manual_seed(0)
    features = (torch.randn(2, 4, 5, 7, generator=random) + 3).requires_grad_()
    weights = torch.randn(2, 4, 4, generator=random)
    covariances = channel_covariance(features), torch.stack([sample.flatten(1).cov() for sample in features])
    ours, expected = (torch.autograd.grad((each * weights).sum(), features)[0] for each in covariances)
    torch.testing.assert_close(ours, expected)
