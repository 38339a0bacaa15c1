"""SRW: style restitution and selective whitening for endoscopy."""

from collections.abc import Sequence
from typing import Any

from common.methods.options import as_stages
from common.methods.snr import RESIDUAL_STAGES, SNRNet
from common.methods.whitened import Whitened
from common.networks import ISW, Backbone


class SRW(Whitened, SNRNet):
    """SNR and then ISW, on SNR's output, after each of stages 1 to 3.

    Args:
        isw_stages: the stages whose output is whitened, whether or not they are among ``snr_stages``.

    See :class:`Whitened`, :class:`SNRNet` and :class:`ISW` for the other arguments.
    """

    def __init__(
        self,
        backbone: Backbone,
        num_classes: int,
        num_sites: int,
        *,
        isw_stages: Sequence[int] = RESIDUAL_STAGES,
        clusters: int = 3,
        centre: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(backbone, num_classes, num_sites, **options)
        for stage in backbone.require_stages(as_stages(isw_stages, "isw_stages")):
            backbone.append_to_stage(stage, ISW(backbone.encoder_channels[stage], clusters, centre))
