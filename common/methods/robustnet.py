"""RobustNet (Choi et al., CVPR 2021)."""

from typing import Any

from torch import nn

from common.methods.deepall import DeepAll
from common.methods.fitting import WithFittedNorms
from common.methods.ibn import EARLY_STAGES
from common.methods.whitened import Whitened
from common.networks import ISW, Backbone, InstanceNorm, Rescale


class RobustNet(Whitened, WithFittedNorms, DeepAll):
    """Plain instance norm at IBN-Net b's three places, with selective whitening of its output.

    With ``fit_norms``, a scale and a shift follow the whitening. The default warm-up is six epochs of the SRW paper's
    fifty. See :class:`Whitened`, :class:`WithFittedNorms` and :class:`ISW` for the arguments.
    """

    def __init__(
        self,
        backbone: Backbone,
        num_classes: int,
        num_sites: int,
        *,
        warm_up: float = 0.12,
        estimates: int = 10,
        clusters: int = 3,
        **options: Any,
    ) -> None:
        super().__init__(backbone, num_classes, num_sites, warm_up=warm_up, estimates=estimates, **options)
        for stage in backbone.require_stages(EARLY_STAGES):
            channels = backbone.encoder_channels[stage]
            norm = InstanceNorm(channels, affine=False)
            block = nn.Sequential(norm, ISW(channels, clusters, centre=False))
            replaced = backbone.insert_early_norm(stage, block)
            if self.fits_norms:
                block.append(rescale := Rescale(channels))
                self.fit_later(norm, rescale, replaced)
