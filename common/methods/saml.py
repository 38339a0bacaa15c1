"""Shape-aware meta-learning (Liu et al., MICCAI 2020)."""

from typing import Any

import torch
from torch import Tensor, nn

from common.losses import compactness, outline_embeddings, semi_hard_triplet
from common.methods.base import Batch, Training, full_size
from common.methods.episodic import Episodic, samples
from common.methods.options import as_factor
from common.networks import Backbone

_MOST_GRADIENT_NORM = 10.0


def _clip(gradient: Tensor) -> Tensor:
    return gradient.mul_((_MOST_GRADIENT_NORM / gradient.norm()).clamp_(max=1))


class SAML(Episodic):
    """One site of each batch plays the unseen site, and is segmented after a virtual step on the others.

    Args:
        compactness_weight: the weight of the foreground's mean ``perimeter² / (4π area)`` at that site.
        smoothness_weight: the weight of the triplet loss that parts contours from the bands around them.

    See :class:`Episodic` for the other arguments.
    """

    needs_own_losses = True

    def __init__(
        self,
        backbone: Backbone,
        num_classes: int,
        num_sites: int,
        *,
        compactness_weight: float = 5e-4,
        smoothness_weight: float = 5e-3,
        **options: Any,
    ) -> None:
        super().__init__(backbone, num_classes, num_sites, **options)
        self.compactness_weight = as_factor(compactness_weight, "compactness_weight")
        self.smoothness_weight = as_factor(smoothness_weight, "smoothness_weight")
        self.metric = nn.Sequential(
            nn.Linear(sum(backbone.decoder_channels[:2]), 24), nn.LeakyReLU(), nn.Linear(24, 16)
        )

    def train_step(self, batch: Batch, training: Training) -> dict[str, Tensor]:
        sites, optimizer = training.batch_sites, training.optimizers[0]
        # The sampler deals the sites out in a new order at each step, and the last has the fewest samples.
        unseen = list(dict.fromkeys(sites))[-1]
        meta_train = samples(batch, [position for position, site in enumerate(sites) if site != unseen])
        meta_test = samples(batch, [position for position, site in enumerate(sites) if site == unseen])

        segmentation, _, features = self.half_pass(meta_train, training)
        training.backward(segmentation)
        with torch.no_grad():
            known = outline_embeddings(features, meta_train["label"] > 0)
        with self.virtual_step(training, optimizer, _clip):
            loss, logits, features = self.half_pass(meta_test, training)
            foreground = 1 - full_size(logits, meta_test["label"]).softmax(dim=1)[:, 0]
            new = outline_embeddings(features, meta_test["label"] > 0)
            embeddings, present = (torch.cat(parts)[:, 0] for parts in zip(known, new, strict=True))
            terms = {
                "meta_test": loss,
                "compactness": self.compactness_weight / 2 * compactness(foreground),
                "smoothness": self.smoothness_weight / 2 * semi_hard_triplet(self.metric(embeddings), present),
            }
            training.backward(torch.stack(list(terms.values())).sum())
        training.update(optimizer)
        return {"segmentation": segmentation, **terms}
