"""IBN-Net, variant b (Pan et al., ECCV 2018)."""

from common.methods.deepall import DeepAll
from common.networks import Backbone, InstanceNorm

EARLY_STAGES = (0, 1, 2)


class IBNNet(DeepAll):
    """Affine instance norm in the stem and at the end of stages 1 and 2."""

    def __init__(self, backbone: Backbone, num_classes: int, num_sites: int) -> None:
        super().__init__(backbone, num_classes, num_sites)
        for stage in backbone.require_stages(EARLY_STAGES):
            backbone.insert_early_norm(stage, InstanceNorm(backbone.encoder_channels[stage]))
