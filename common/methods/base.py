"""The contract between a method and the trainer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import torch
from monai.networks.layers import Conv, Norm
from torch import Tensor, nn
from torch.optim import Optimizer

from common.networks.backbone import Backbone, resize_like
from common.networks.unet import initialise_he

Batch = dict[str, Tensor]
"""``image`` (batch, channels, ...), ``label`` (batch, 1, ...) and ``site`` (batch,), on the device."""

Criterion = Callable[[Tensor | Sequence[Tensor], Tensor], Tensor]


class Training(Protocol):
    """What the trainer lends a method."""

    loss_function: Criterion
    optimizers: list[Optimizer]

    @property
    def in_colour(self) -> bool:
        """Whether the channels are red, green and blue, in 0..1."""

    def autocast(self) -> AbstractContextManager[Any]:
        """Forward passes go inside this."""

    def descend(self, loss: Tensor, optimizer: Optimizer) -> None:
        """Backpropagate ``loss`` and take one step of ``optimizer``."""

    def source_images(self, count: int, draw: int) -> Iterator[Tensor]:
        """Batches of about ``count`` unaugmented training images in all. Each ``draw`` gives others."""


class Method(nn.Module):
    """A network together with the way it is trained. ``forward`` returns logits alone.

    A subclass defines ``forward`` and ``losses``, and overrides the rest where it must. State that
    training changes belongs in buffers, so that checkpoints hold it.
    """

    def __init__(self, backbone: Backbone, num_classes: int, num_sites: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.num_classes = num_classes
        self.num_sites = num_sites
        # Taken before a subclass adds its own blocks to the encoder.
        self.pretrained_parameters = list(backbone.stages.parameters()) if backbone.is_pretrained else []
        self.auxiliary = self._auxiliary_head() if backbone.auxiliary_weight else None

    def infer(self, image: Tensor) -> Tensor:
        """The logits that prediction uses. Only a method that adapts at test time differs from ``forward``."""
        return self(image)

    def domain_code(self, encoded: list[Tensor]) -> Tensor | None:
        """Each image's probability of each source site, if the method estimates it."""
        return None

    def losses(self, batch: Batch, criterion: Criterion) -> dict[str, Tensor]:
        """The named terms of the training loss, each with its weight applied."""
        raise NotImplementedError

    def train_step(self, batch: Batch, training: Training) -> dict[str, Tensor]:
        with training.autocast():
            terms = self.losses(batch, training.loss_function)
        training.descend(torch.stack(list(terms.values())).sum(), training.optimizers[0])
        return terms

    def create_optimizers(self, create: Callable[[Iterable[nn.Parameter]], Optimizer]) -> list[Optimizer]:
        return [create(self.parameters())]

    def phases(self) -> dict[str, float]:
        """Where each phase after the first begins, as a fraction of the run."""
        return {}

    def start_phase(self, name: str, training: Training) -> None:
        """Called once for each of ``phases``, before its first step."""

    def notice(self) -> str | None:
        """What the user should know about how the method behaves on this data."""
        return None

    def write_pictures(self, folder: Path) -> None:
        """Draw what the method learned, after training."""

    def segmentation_losses(
        self, logits: list[Tensor], encoded: list[Tensor], label: Tensor, criterion: Criterion
    ) -> dict[str, Tensor]:
        """The loss on ``logits`` (finest first), and on the backbone's auxiliary head if it asks for one."""
        terms = {"segmentation": criterion([full_size(logits[0], label), *logits[1:]], label)}
        if self.auxiliary is not None:
            auxiliary = criterion(full_size(self.auxiliary(encoded[-2]), label), label)
            terms["auxiliary"] = self.backbone.auxiliary_weight * auxiliary
        return terms

    def classifier(self, inputs: int) -> nn.Module:
        layer = Conv[Conv.CONV, self.backbone.spatial_dims](inputs, self.num_classes, 1)
        initialise_he(layer)
        return layer

    def _auxiliary_head(self, width: int = 512) -> nn.Module:
        dims = self.backbone.spatial_dims
        return nn.Sequential(
            Conv[Conv.CONV, dims](self.backbone.encoder_channels[-2], width, 3, padding=1),
            Norm[Norm.BATCH, dims](width),
            nn.ReLU(inplace=True),
            nn.Dropout(0.1),
            self.classifier(width),
        )


def full_size(logits: Tensor, image: Tensor) -> Tensor:
    """``logits`` in float32 at the size of ``image``."""
    logits = logits.float().contiguous()
    return logits if logits.shape[2:] == image.shape[2:] else resize_like(logits, image)
