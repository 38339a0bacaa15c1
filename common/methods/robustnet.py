"""RobustNet (Choi et al., CVPR 2021)."""

from typing import Any

from torch import nn

from common.methods.ibn import EARLY_STAGES
from common.methods.whitened import Whitened
from common.networks import ISW, Backbone, InstanceNorm


class RobustNet(Whitened):
    """Plain instance norm at IBN-Net b's three places, with selective whitening of its output.

    The default warm-up is six epochs of the SRW paper's fifty. See :class:`Whitened` and :class:`ISW`
    for the arguments.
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
            norm = nn.Sequential(InstanceNorm(channels, affine=False), ISW(channels, clusters, centre=False))
            backbone.insert_early_norm(stage, norm)
