"""A method of your own: MixStyle (Zhou et al., ICLR 2021). Train it with --method my_methods.MixStyle."""

import torch
from torch import Tensor, nn

from common.methods import DeepAll
from common.networks import Backbone


class MixStatistics(nn.Module):
    """In training, gives each sample a blend of its own channel statistics and another sample's."""

    def __init__(self, prob: float, alpha: float) -> None:
        super().__init__()
        self.prob = prob
        self.alpha = alpha

    def forward(self, features: Tensor) -> Tensor:
        if not self.training or bool(torch.rand(()) > self.prob):
            return features
        axes = list(range(2, features.dim()))
        mean = features.detach().mean(axes, keepdim=True)
        deviation = features.detach().std(axes, keepdim=True) + 1e-6
        other = torch.randperm(len(features))
        share = self._shares(len(features)).to(features).view([-1] + [1] * (features.dim() - 1))
        return (features - mean) / deviation * deviation.lerp(deviation[other], share) + mean.lerp(mean[other], share)

    @torch.jit.unused
    def _shares(self, count: int) -> Tensor:
        return torch.distributions.Beta(self.alpha, self.alpha).sample((count,))


class MixStyle(DeepAll):
    """The baseline, with mixed statistics after the first two encoder stages. Its keyword arguments are its options."""

    def __init__(
        self, backbone: Backbone, num_classes: int, num_sites: int, *, prob: float = 0.5, alpha: float = 0.1
    ) -> None:
        super().__init__(backbone, num_classes, num_sites)
        for stage in (0, 1):
            backbone.append_to_stage(stage, MixStatistics(prob, alpha))
