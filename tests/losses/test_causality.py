from math import exp, log

import pytest
import torch

from common.losses import DualCausalityLoss

EVEN, LEANING, CERTAIN = [0.0, 0.0], [log(3), 0.0], [200.0, 0.0]
LEANING_ENTROPY = log(4) - 0.75 * log(3)


def features(*samples):
    """Each sample is one row of positions, and each position its two channels."""
    return torch.tensor(samples).transpose(1, 2).unsqueeze(2)


def softplus(value):
    return log(1 + exp(value))


def test_equal_entropies_cost_two_ln_two():
    same = torch.arange(120.0).view(2, 3, 1, 4, 5).sin()
    assert DualCausalityLoss()(same, same, same).item() == pytest.approx(2 * log(2))


def test_entropy_is_averaged_over_positions_and_softplus_over_samples():
    enhanced = features([CERTAIN] * 3, [EVEN, EVEN, CERTAIN])
    normalised = features([LEANING] * 3, [CERTAIN] * 3)
    corrupted = features([EVEN] * 3, [LEANING] * 3)
    first = softplus(0 - LEANING_ENTROPY) + softplus(LEANING_ENTROPY - log(2))
    second = softplus(2 / 3 * log(2) - 0) + softplus(0 - LEANING_ENTROPY)
    assert DualCausalityLoss()(enhanced, normalised, corrupted).item() == pytest.approx((first + second) / 2)


def test_the_gradient_is_that_of_torchs_own_entropy():
    def reference(*maps):
        plus, plain, minus = (
            torch.distributions.Categorical(logits=m.movedim(1, -1)).entropy().mean((1, 2)) for m in maps
        )
        return (torch.nn.functional.softplus(plus - plain) + torch.nn.functional.softplus(plain - minus)).mean()

    maps = (3 * torch.randn(3, 2, 5, 4, 7, generator=torch.Generator().manual_seed(0))).requires_grad_()
    ours, expected = (torch.autograd.grad(loss(*maps), maps)[0] for loss in (DualCausalityLoss(), reference))
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-7)
