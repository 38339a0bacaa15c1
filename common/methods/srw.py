"""SRW: style restitution and selective whitening for endoscopy. It works on the encoder, so it goes with any head."""

from collections.abc import Sequence
from typing import Any, ClassVar

from common.methods.dcac import DCAC
from common.methods.deepall import DeepAll
from common.methods.snr import RESIDUAL_STAGES, Restituted, style_stages
from common.methods.whitened import Whitened
from common.networks import ISW, Backbone


class RestitutedAndWhitened(Whitened, Restituted):
    """SNR and then ISW, on SNR's output, after the stages at strides 4, 8 and 16.

    Args:
        isw_stages: the stages whose output is whitened, whether or not they are among ``snr_stages``.

    See :class:`Whitened`, :class:`Restituted` and :class:`ISW` for the other arguments.
    """

    published_options: ClassVar[dict[str, Any]] = Restituted.published_options | {"isw_stages": RESIDUAL_STAGES}

    def __init__(
        self,
        backbone: Backbone,
        num_classes: int,
        num_sites: int,
        *,
        isw_stages: Sequence[int] | None = None,
        clusters: int = 3,
        centre: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(backbone, num_classes, num_sites, **options)
        for stage in style_stages(backbone, isw_stages, "isw_stages"):
            block = ISW(backbone.encoder_channels[stage], clusters, centre, scaled=self.scales_losses)
            backbone.append_to_stage(stage, block)


class SRW(RestitutedAndWhitened, DeepAll):
    """The paper's method: those blocks, under the baseline's heads."""


class DCACWithSRW(RestitutedAndWhitened, DCAC):
    """Those blocks, under DCAC's dynamic heads. It takes the options of both methods."""

    published_options: ClassVar[dict[str, Any]] = RestitutedAndWhitened.published_options | DCAC.published_options
