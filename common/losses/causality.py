"""The loss that teaches an SNR block's gate."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Entropy(torch.autograd.Function):
    """Of the softmax over the last axis. Autograd's own gradient takes five passes over the features, and this one."""

    @staticmethod
    def forward(context: Any, logits: Tensor) -> Tensor:
        probabilities, logarithms = logits.softmax(dim=-1), logits.log_softmax(dim=-1)
        terms = logarithms.mul_(probabilities)
        entropy = -terms.sum(dim=-1, keepdim=True)
        context.save_for_backward(terms.addcmul_(probabilities, entropy))
        return entropy

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return context.saved_tensors[0] * -gradient


@torch.jit.unused
def _entropy(features: Tensor) -> Tensor:
    """Each sample's entropy of the softmax over channels, averaged over positions."""
    return _Entropy.apply(features.movedim(1, -1).float()).flatten(1).mean(dim=1)


class DualCausalityLoss(nn.Module):
    """``softplus(H(F+) - H(N)) + softplus(H(N) - H(F-))`` (Jin et al., IEEE TMM 2021).

    What the gate gives back should make the features more decisive, and what it withholds less so.
    """

    def forward(self, enhanced: Tensor, normalised: Tensor, corrupted: Tensor) -> Tensor:
        plain = _entropy(normalised)
        gains = functional.softplus(_entropy(enhanced) - plain) + functional.softplus(plain - _entropy(corrupted))
        return gains.mean()
