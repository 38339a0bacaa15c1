"""IBN-Net, variant b (Pan et al., ECCV 2018)."""

from typing import Any

from common.methods.deepall import DeepAll
from common.methods.fitting import WithFittedNorms
from common.networks import Backbone, InstanceNorm

EARLY_STAGES = (0, 1, 2)


class IBNNet(WithFittedNorms, DeepAll):
    """Affine instance norm in the stem and at the end of stages 1 and 2."""

    def __init__(self, backbone: Backbone, num_classes: int, num_sites: int, **options: Any) -> None:
        super().__init__(backbone, num_classes, num_sites, **options)
        for stage in backbone.require_stages(EARLY_STAGES):
            norm = InstanceNorm(backbone.encoder_channels[stage])
            self.fit_later(norm, norm, backbone.insert_early_norm(stage, norm))
