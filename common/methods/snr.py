"""Style normalisation and restitution (Jin et al., IEEE TMM 2021)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from common.losses import DualCausalityLoss
from common.methods.base import Batch, Criterion
from common.methods.deepall import DeepAll
from common.methods.options import as_stages
from common.networks import SNR, Backbone, InstanceNorm
from common.networks.recording import recording

RESIDUAL_STAGES = (1, 2, 3)


class SNRNet(DeepAll):
    """An :class:`SNR` block after each of some encoder stages, with the dual causality loss.

    Args:
        causality_weight: the weight of each block's dual causality loss.
        snr_stages: the stages that get a block. The stem is stage 0.
    """

    needs_own_losses = True

    def __init__(
        self,
        backbone: Backbone,
        num_classes: int,
        num_sites: int,
        *,
        causality_weight: float = 0.01,
        snr_stages: Sequence[int] = RESIDUAL_STAGES,
    ) -> None:
        super().__init__(backbone, num_classes, num_sites)
        self.causality_weight = causality_weight
        self.causality_loss = DualCausalityLoss()
        for stage in backbone.require_stages(as_stages(snr_stages, "snr_stages")):
            backbone.append_to_stage(stage, SNR(backbone.encoder_channels[stage]))

    def losses(self, batch: Batch, criterion: Criterion) -> dict[str, Tensor]:
        with recording(self, SNR) as blocks, recording(self, InstanceNorm) as norms:
            terms = super().losses(batch, criterion)
        causality = []
        for block, (features, enhanced) in blocks.items():
            normalised = norms[block.norm][1]
            # N + (1 - a) R, from N + a R, without running the gate again.
            causality.append(self.causality_loss(enhanced, normalised, features + normalised - enhanced))
        return terms | {"causality": self.causality_weight * torch.stack(causality).sum()}
