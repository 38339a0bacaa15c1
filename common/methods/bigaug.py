"""BigAug (Zhang et al., IEEE TMI 2020)."""

from common.methods.base import Batch
from common.methods.deepall import DeepAll
from common.methods.options import as_fraction
from common.networks import Backbone
from common.transforms import RandBatchBigAugd


class BigAug(DeepAll):
    """The baseline, with :class:`RandBatchBigAugd` after the recipe's augmentation.

    Args:
        prob: the probability of each of the nine changes.
    """

    def __init__(self, backbone: Backbone, num_classes: int, num_sites: int, *, prob: float = 0.5) -> None:
        super().__init__(backbone, num_classes, num_sites)
        self.prob = as_fraction(prob, "prob")

    def augment(self, batch: Batch, in_colour: bool) -> Batch:
        batch = RandBatchBigAugd(self.prob)(batch)
        return batch | {"image": batch["image"].clamp(0, 1)} if in_colour else batch
