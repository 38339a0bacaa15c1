"""What SAML and FedDG share: a batch cut by site, and a second loss at the weights of a virtual step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from common.methods.base import Batch, Training
from common.methods.deepall import DeepAll
from common.methods.options import as_factor
from common.networks import Backbone
from common.transforms.transfer import upload


@contextmanager
def standing_in(tensors: Sequence[Tensor], values: Sequence[Tensor]) -> Iterator[None]:
    """Let ``tensors`` use the memory of ``values``, with no copy. Backpropagate before leaving."""
    own = [tensor.data for tensor in tensors]
    try:
        for tensor, value in zip(tensors, values, strict=True):
            tensor.data = value
        yield
    finally:
        for tensor, value in zip(tensors, own, strict=True):
            tensor.data = value


@contextmanager
def _untracked_statistics(network: nn.Module) -> Iterator[None]:
    norms = [
        norm
        for norm in network.modules()
        if isinstance(norm, nn.modules.batchnorm._BatchNorm) and norm.track_running_stats
    ]
    try:
        for norm in norms:
            norm.track_running_stats = False
        yield
    finally:
        for norm in norms:
            norm.track_running_stats = True


def samples(batch: Batch, positions: Sequence[int]) -> Batch:
    index = upload(torch.tensor(positions), batch["image"].device)
    return {key: batch[key][index] for key in ("image", "label")}


class Episodic(DeepAll):
    """Learns from one loss at its weights, and from another at the weights that the first would lead to.

    Each pass counts half, so that the gradient is of the baseline's size.

    Args:
        virtual_rate: the size of the virtual step, as a factor on the learning rate.
    """

    fewest_sites = 2
    balances_sites = True

    def __init__(self, backbone: Backbone, num_classes: int, num_sites: int, *, virtual_rate: float = 1.0) -> None:
        super().__init__(backbone, num_classes, num_sites)
        self.virtual_rate = as_factor(virtual_rate, "virtual_rate")

    def smallest_batch(self) -> int:
        # One site's share of a batch goes through the network alone.
        alone = self.backbone.smallest_batch
        return 2 if alone == 1 else alone * self.num_sites

    def half_pass(self, batch: Batch, training: Training) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Half the recipe's loss, the finest logits, and the two finest decoder outputs."""
        with training.autocast():
            encoded = self.backbone.encode(batch["image"])
            decoded = self.backbone.decode(encoded)
            logits = [head(features) for head, features in zip(self.heads, decoded, strict=True)]
            terms = self.segmentation_losses(logits, encoded, batch["label"], training.loss_function)
        return torch.stack(list(terms.values())).sum() / 2, logits[0], decoded[:2]

    @contextmanager
    def virtual_step(
        self, training: Training, optimizer: Optimizer, clip: Callable[[Tensor], Tensor]
    ) -> Iterator[None]:
        """Inside, the weights are one plain step down the half pass that was just backpropagated.

        What is backpropagated there adds to the real weights' gradient: the first-order approximation. Batch
        norm's running statistics stay those of the real weights.
        """
        parameters, values = [], []
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if (gradient := training.gradient(parameter)) is not None:
                    parameters.append(parameter)
                    values.append(parameter.data.add(clip(2 * gradient), alpha=-self.virtual_rate * group["lr"]))
        with standing_in(parameters, values), _untracked_statistics(self):
            yield
