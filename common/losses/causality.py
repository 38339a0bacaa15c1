"""The loss that teaches an SNR block's gate."""

from torch import Tensor, nn
from torch.nn import functional


def _entropy(features: Tensor) -> Tensor:
    """Each sample's entropy of the softmax over channels, averaged over positions."""
    log_probabilities = features.movedim(1, -1).float().log_softmax(dim=-1)
    return -(log_probabilities.exp() * log_probabilities).sum(dim=-1).flatten(1).mean(dim=1)


class DualCausalityLoss(nn.Module):
    """``softplus(H(F+) - H(N)) + softplus(H(N) - H(F-))`` (Jin et al., IEEE TMM 2021).

    What the gate gives back should make the features more decisive, and what it withholds less so.
    """

    def forward(self, enhanced: Tensor, normalised: Tensor, corrupted: Tensor) -> Tensor:
        plain = _entropy(normalised)
        gains = functional.softplus(_entropy(enhanced) - plain) + functional.softplus(plain - _entropy(corrupted))
        return gains.mean()
