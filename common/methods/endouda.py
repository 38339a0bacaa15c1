"""EndoUDA (Celik et al., MICCAI 2021)."""

import torch
from torch import Tensor
from torch.nn import functional

from common.arguments import as_count
from common.methods.base import Batch, Criterion
from common.methods.deepall import DeepAll
from common.methods.options import as_factor
from common.networks import Backbone, EdgeVAE
from common.networks.backbone import to_slices, to_volumes

_RECONSTRUCTION_WEIGHT = 10
_MOMENTUM = 0.5


def correlation(first: Tensor, second: Tensor) -> Tensor:
    """Pearson's, over all of each sample's channels and positions; 0 for a blank image."""
    centred = [images.flatten(1) - images.flatten(1).mean(dim=1, keepdim=True) for images in (first, second)]
    return functional.cosine_similarity(centred[0], centred[1])


def _planes(image: Tensor) -> Tensor:
    return to_slices(image) if image.dim() == 5 else image


def _shaped_like(planes: Tensor, image: Tensor) -> Tensor:
    return torch.empty_like(image).copy_(to_volumes(planes, image.shape[2]) if image.dim() == 5 else planes)


class EndoUDA(DeepAll):
    """Segments the closest image that a VAE of the source sites can draw. A volume is redrawn slice by slice.

    ``forward`` is the segmenter alone, and ``infer`` the whole method.

    Args:
        search_steps: the steps of the search for each image's latent vector.
        search_rate: the length of the first of them. The lengths fall evenly towards zero.
    """

    needs_own_losses = True
    adapts_at_test_time = True

    def __init__(
        self, backbone: Backbone, num_classes: int, num_sites: int, *, search_steps: int = 40, search_rate: float = 0.2
    ) -> None:
        super().__init__(backbone, num_classes, num_sites)
        self.search_steps = as_count(search_steps, "search_steps", least=0)
        self.search_rate = as_factor(search_rate, "search_rate")
        self.vae = EdgeVAE(backbone.in_channels)

    def infer(self, image: Tensor) -> Tensor:
        return self(self.redraw(image))

    def redraw(self, image: Tensor) -> Tensor:
        """The VAE's image that correlates best with each of ``image``."""
        planes = _planes(image).float()
        with torch.no_grad():
            detail, start = self.vae.detail(planes), self.vae.encode(planes)[0]
            return _shaped_like(self.vae(self._search(start, planes, detail), detail), image)

    def losses(self, batch: Batch, criterion: Criterion) -> dict[str, Tensor]:
        image, planes = batch["image"], _planes(batch["image"])
        mean, log_variance = self.vae.encode(planes)
        redrawn = self.vae(mean + (log_variance / 2).exp() * torch.randn_like(mean), self.vae.detail(planes))
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        # The segmenter is tested on redrawn images, so it trains on some too.
        real = (len(image) + 1) // 2
        mixed = torch.cat([image[:real], _shaped_like(redrawn.detach(), image)[real:]])
        return super().losses(batch | {"image": mixed}, criterion) | {
            "reconstruction": functional.mse_loss(redrawn, planes),
            "divergence": divergence / (_RECONSTRUCTION_WEIGHT * planes.numel()),
        }

    def _search(self, latent: Tensor, planes: Tensor, detail: Tensor) -> Tensor:
        # Late steps are finer than bfloat16 can tell.
        with torch.autocast(planes.device.type, enabled=False):
            grid = self.vae.coarse(latent).shape[2:]
            target, detail = (functional.adaptive_avg_pool2d(images, grid) for images in (planes, detail))
            velocity = torch.zeros_like(latent)
            for step in range(self.search_steps):
                ahead = (latent + _MOMENTUM * velocity).requires_grad_()
                with torch.enable_grad():
                    (uphill,) = torch.autograd.grad(correlation(self.vae.coarse(ahead) + detail, target).sum(), ahead)
                length = self.search_rate * (1 - step / self.search_steps)
                velocity = _MOMENTUM * velocity + length * functional.normalize(uphill, dim=1)
                latent = latent + velocity
        return latent
