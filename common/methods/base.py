"""The contract between a method and the trainer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Protocol

import torch
from monai.networks.layers import Conv, Norm
from torch import Tensor, nn
from torch.optim import Optimizer

from common.errors import DgsegError
from common.networks.backbone import Backbone, resize_like
from common.networks.unet import initialise_he

Batch = dict[str, Tensor]
"""``image`` (batch, channels, ...), ``label`` (batch, 1, ...) and ``site`` (batch,), on the device."""

Criterion = Callable[[Tensor | Sequence[Tensor], Tensor], Tensor]


class Training(Protocol):
    """What the trainer lends a method.

    Attributes:
        batch_sites: the site of each sample of this step's batch, as numbers on the host.
    """

    loss_function: Criterion
    optimizers: list[Optimizer]
    max_steps: int
    batch_sites: list[int]

    @property
    def step_number(self) -> int:
        """The step under way, counted from 0."""

    @property
    def site_sizes(self) -> list[int]:
        """How many training cases each site has."""

    @property
    def in_colour(self) -> bool:
        """Whether the channels are red, green and blue, in 0..1."""

    def autocast(self) -> AbstractContextManager[Any]:
        """Forward passes go inside this."""

    def backward_and_step(self, loss: Tensor, optimizer: Optimizer) -> None:
        """Backpropagate ``loss`` and take one step of ``optimizer``."""

    def backward(self, loss: Tensor) -> None:
        """The first half of ``backward_and_step``. Gradients add up until the next ``update``."""

    def gradient(self, parameter: Tensor) -> Tensor | None:
        """What has added up so far, without the scale that float16 needs."""

    def update(self, optimizer: Optimizer) -> None:
        """The second half of ``backward_and_step``."""

    def source_batches(self, count: int, draw: int) -> Iterator[Batch]:
        """Batches of about ``count`` unaugmented training samples in all. Each ``draw`` gives others."""


class Method(nn.Module):
    """A network together with the way it is trained. ``forward`` returns logits alone.

    A subclass defines ``forward`` and ``losses``, and overrides the rest where it must. State that
    training changes belongs in buffers, so that checkpoints hold it, or, if no bundle needs it, in
    ``training_state``.

    Attributes:
        adapts_at_test_time: ``infer`` optimises something for each image, which ``forward`` does not.
        fewest_sites: the fewest source sites that the method can train on.
        balances_sites: each site gets an equal share of each batch, whatever the recipe says.
        needs_own_losses: a loss on the logits of ``forward`` alone would not train this method, and is refused.
        published_options: the options that leave out what we added to the method's paper.
    """

    published_options: ClassVar[dict[str, Any]] = {}
    adapts_at_test_time = False
    fewest_sites = 1
    balances_sites = False
    needs_own_losses = False

    def __init__(self, backbone: Backbone, num_classes: int, num_sites: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.num_classes = num_classes
        self.num_sites = num_sites
        # Taken before a subclass adds its own blocks to the encoder.
        self.pretrained_parameters = list(backbone.stages.parameters()) if backbone.is_pretrained else []
        self.auxiliary = self._auxiliary_head() if backbone.auxiliary_weight else None

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        logits = super().__call__(*args, **kwargs)
        if self.needs_own_losses and self.training and logits.requires_grad:
            logits.register_hook(self._refuse_plain_training)
        return logits

    def _refuse_plain_training(self, gradient: Tensor) -> None:
        raise DgsegError(
            f"A loss on its logits alone does not train {type(self).__name__}, which has losses and phases of its own. "
            "Add common.engines.MethodHandler to the trainer's handlers, or call network.losses(batch, criterion)."
        )

    def infer(self, image: Tensor) -> Tensor:
        """The logits that prediction uses. Only a method that adapts at test time differs from ``forward``."""
        return self(image)

    def domain_code(self, encoded: list[Tensor]) -> Tensor | None:
        """Each image's probability of each source site, if the method estimates it."""
        return None

    def scoring(self, predict_another_case: Callable[[], object] | None) -> AbstractContextManager[Any]:
        """A case is scored inside this. A test case comes with a way to run another; a validation case with None."""
        return nullcontext()

    def smallest_batch(self) -> int:
        return self.backbone.smallest_batch

    def augment(self, batch: Batch, in_colour: bool) -> Batch:
        """The method's own augmentation, which follows the recipe's."""
        return batch

    def losses(self, batch: Batch, criterion: Criterion) -> dict[str, Tensor]:
        """The named terms of the training loss, each with its weight applied."""
        raise NotImplementedError

    def train_step(self, batch: Batch, training: Training) -> dict[str, Tensor]:
        with training.autocast():
            terms = self.losses(batch, training.loss_function)
        training.backward_and_step(torch.stack(list(terms.values())).sum(), training.optimizers[0])
        return terms

    def create_optimizers(self, create: Callable[[Iterable[nn.Parameter]], Optimizer]) -> list[Optimizer]:
        return [create(self.parameters())]

    def training_state(self) -> dict[str, Any]:
        """Tensors and plain numbers that a checkpoint holds, but not the trained bundle."""
        return {}

    def load_training_state(self, state: dict[str, Any]) -> None:
        """Take back ``training_state``, after the state dict."""

    def before_training(self, training: Training) -> None:
        """Called once, before the run's first step."""

    def before_validation(self, training: Training) -> None:
        """Called before each point at which the weights may be scored or kept, the end of the run included."""

    def phases(self) -> dict[str, float]:
        """Where each phase after the first begins, in order, as a fraction of the run."""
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
