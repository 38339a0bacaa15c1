"""Style normalisation and restitution (Jin et al., IEEE TMM 2021)."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from common.arguments import as_flag
from common.losses import DualCausalityLoss
from common.methods.base import Batch, Criterion
from common.methods.deepall import DeepAll
from common.methods.fitting import WithFittedNorms
from common.methods.options import as_stages
from common.networks import SNR, Backbone, InstanceNorm
from common.networks.norms import at_least_small, per_channel
from common.networks.recording import recording

RESIDUAL_STAGES = (1, 2, 3)
_COARSEST_STRIDE = 16


def style_stages(backbone: Backbone, asked: Sequence[int] | None, setting: str) -> Sequence[int]:
    """The stages that were asked for, or else those at the strides of a ResNet's stages 1 to 3: 4, 8 and 16."""
    if asked is not None:
        return backbone.require_stages(as_stages(asked, setting))
    strides = [stride for stride in backbone.stage_strides if stride <= _COARSEST_STRIDE]
    last = max(strides.index(max(strides)), 2) if strides else RESIDUAL_STAGES[-1]
    return backbone.require_stages(range(last - 2, last + 1))


class Restituted(WithFittedNorms):
    """An :class:`SNR` block after each of some encoder stages, with the dual causality loss.

    Args:
        causality_weight: the weight of each block's dual causality loss.
        snr_stages: the stages that get a block. The stem is stage 0.
        scale_losses: the losses see each channel in units of its own deviation, for which their weights were set.
    """

    needs_own_losses = True
    published_options: ClassVar[dict[str, Any]] = {
        "fit_norms": False,
        "scale_losses": False,
        "snr_stages": RESIDUAL_STAGES,
    }

    def __init__(
        self,
        backbone: Backbone,
        num_classes: int,
        num_sites: int,
        *,
        causality_weight: float = 0.01,
        snr_stages: Sequence[int] | None = None,
        scale_losses: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(backbone, num_classes, num_sites, **options)
        self.causality_weight = causality_weight
        self.causality_loss = DualCausalityLoss()
        self.scales_losses = as_flag(scale_losses, "scale_losses")
        for stage in style_stages(backbone, snr_stages, "snr_stages"):
            block = SNR(backbone.encoder_channels[stage])
            backbone.append_to_stage(stage, block)
            self.fit_later(block.norm, block.norm)

    def losses(self, batch: Batch, criterion: Criterion) -> dict[str, Tensor]:
        with recording(self, SNR) as blocks, recording(self, InstanceNorm) as norms:
            terms = super().losses(batch, criterion)
        causality = []
        for block, (features, enhanced) in blocks.items():
            normalised = norms[block.norm][1]
            # N + (1 - a) R, from N + a R, without running the gate again.
            views = [enhanced, normalised, features + normalised - enhanced]
            if self.scales_losses:
                views = [_standardised(view, block.norm) for view in views]
            causality.append(self.causality_loss(*views))
        return terms | {"causality": self.causality_weight * torch.stack(causality).sum()}


class SNRNet(Restituted, DeepAll):
    """The baseline with :class:`Restituted`'s blocks."""


def _standardised(features: Tensor, norm: InstanceNorm) -> Tensor:
    """Without the scale and shift of ``norm``. A ConvNeXt's largest channel would otherwise win every softmax."""
    gain = 1 / at_least_small(norm.weight.detach().abs())
    return torch.addcmul(per_channel(-gain * norm.bias.detach(), features), features, per_channel(gain, features))
