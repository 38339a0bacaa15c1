"""Domain-oriented feature embedding (Wang et al., IEEE TMI 2020)."""

import torch
from monai.networks import eval_mode
from monai.networks.layers import Conv
from torch import Tensor, nn
from torch.nn import functional

from common.methods.base import Batch, Criterion, Training, full_size
from common.methods.deepall import DeepAll
from common.methods.options import as_factor, as_fraction
from common.networks import Backbone
from common.networks.norms import spatial_mean

_FIRST_SAMPLES_A_SITE = 16


def soft_labels(sites: Tensor, num_sites: int) -> Tensor:
    """0.8 to 1 for each sample's own site, and the rest shared at random among the others."""
    own = functional.one_hot(sites, num_sites).float()
    sure = torch.empty_like(own[:, :1]).uniform_(0.8, 1)
    return sure * own + (1 - sure) * functional.normalize(torch.rand_like(own) * (1 - own), p=1, dim=1)


class DoFE(DeepAll):
    """Adds to the bottleneck a mixture of the source sites' prototypes, weighted by the image's domain code.

    The pool of prototypes is zero, and the network the baseline, until plain training ends.

    Args:
        pretraining: the fraction of the run that trains the plain network.
        momentum: the share of a prototype that each step keeps.
        domain_weight: the weight of the domain code's squared error.
    """

    needs_own_losses = True
    fewest_sites = 2
    balances_sites = True
    pool: Tensor
    pool_filled: Tensor

    def __init__(
        self,
        backbone: Backbone,
        num_classes: int,
        num_sites: int,
        *,
        pretraining: float = 1 / 3,
        momentum: float = 0.9,
        domain_weight: float = 0.1,
    ) -> None:
        super().__init__(backbone, num_classes, num_sites)
        self.pretraining = as_fraction(pretraining, "pretraining")
        self.momentum = as_fraction(momentum, "momentum")
        self.domain_weight = as_factor(domain_weight, "domain_weight")
        width = backbone.encoder_channels[-1]
        self.register_buffer("pool", torch.zeros(num_sites, width))
        self.register_buffer("pool_filled", torch.tensor(False))
        self.domain_classifier = nn.Sequential(nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, num_sites))
        self.selector = Conv[Conv.CONV, backbone.spatial_dims](width, width, 1)
        # So that filling the pool does not undo the plain training.
        nn.init.zeros_(self.selector.weight)
        nn.init.zeros_(self.selector.bias)

    def forward(self, image: Tensor) -> Tensor:
        encoded = self.backbone.encode(image)
        return full_size(self.heads[0](self._decode(encoded, self.domain_code(encoded))[0]), image)

    def domain_code(self, encoded: list[Tensor]) -> Tensor:
        return self.domain_classifier(encoded[-1].flatten(2).amax(dim=2)).float().softmax(dim=1)

    def smallest_batch(self) -> int:
        # The domain classifier's batch norm sees one value a sample.
        return max(super().smallest_batch(), 2)

    def phases(self) -> dict[str, float]:
        return {"embedding": self.pretraining}

    def start_phase(self, name: str, training: Training) -> None:
        means, sites = [], []
        with eval_mode(self), training.autocast():
            for batch in training.source_batches(_FIRST_SAMPLES_A_SITE * self.num_sites, 0):
                means.append(spatial_mean(self.backbone.encode(batch["image"])[-1].float()))
                sites.append(batch["site"])
        self.pool_filled.fill_(True)
        self._move_pool(torch.cat(means), torch.cat(sites), 1.0)

    def losses(self, batch: Batch, criterion: Criterion) -> dict[str, Tensor]:
        encoded = self.backbone.encode(batch["image"])
        if self.training:
            self._move_pool(spatial_mean(encoded[-1].detach().float()), batch["site"], 1 - self.momentum)
        code = self.domain_code(encoded)
        logits = [head(features) for head, features in zip(self.heads, self._decode(encoded, code), strict=True)]
        error = functional.mse_loss(code, soft_labels(batch["site"], self.num_sites))
        terms = self.segmentation_losses(logits, encoded, batch["label"], criterion)
        return terms | {"domain": self.domain_weight * self.pool_filled * error}

    def _decode(self, encoded: list[Tensor], code: Tensor) -> list[Tensor]:
        features = encoded[-1]
        prior = (code @ self.pool).view(list(features.shape[:2]) + [1] * (features.dim() - 2))
        return self.backbone.decode(encoded[:-1] + [features + self.selector(features).tanh() * prior])  # noqa: RUF005

    def _move_pool(self, means: Tensor, sites: Tensor, share: float) -> None:
        """Move each site's prototype towards the mean of its samples. A site with none keeps its own."""
        counts = functional.one_hot(sites, self.num_sites).sum(dim=0)[:, None]
        totals = torch.zeros_like(self.pool).index_add_(0, sites, means)
        self.pool.lerp_(totals / counts.clamp(min=1), share * ((counts > 0) & self.pool_filled))
