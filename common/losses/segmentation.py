"""Dice plus cross-entropy, with deep supervision."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

_SMOOTH = 1e-5


def scale_weights(outputs: int) -> list[float]:
    """Halving with each coarser output and summing to one. The coarsest of several gets none."""
    weights = [0.5**scale for scale in range(max(outputs - 1, 1))]
    return [weight / sum(weights) for weight in weights] + [0.0] * (outputs > 1)


def weighted_over_scales(
    one_scale: Callable[[Tensor, Tensor], Tensor], logits: Tensor | Sequence[Tensor], label: Tensor
) -> Tensor:
    outputs = [logits] if isinstance(logits, Tensor) else logits
    weighted = zip(scale_weights(len(outputs)), outputs, strict=True)
    return torch.stack([weight * one_scale(output, label) for weight, output in weighted if weight]).sum()


def label_at_scale(label: Tensor, logits: Tensor) -> Tensor:
    if label.shape[2:] == logits.shape[2:]:
        return label
    return functional.interpolate(label.float(), size=logits.shape[2:], mode="nearest-exact")


class SegmentationLoss(nn.Module):
    """Voxel-mean softmax cross-entropy plus soft Dice loss without the background, as in nnU-Net.

    Takes logits ``(batch, classes, ...)`` or a list of them, finest first, and class numbers
    ``(batch, 1, ...)``, which are subsampled to each scale.

    Args:
        batch_dice: sum Dice's terms over the whole batch, not over each sample.
        dice_weight: 0 leaves cross-entropy alone.
    """

    def __init__(self, batch_dice: bool = True, dice_weight: float = 1.0) -> None:
        super().__init__()
        self.batch_dice = batch_dice
        self.dice_weight = dice_weight

    def forward(self, logits: Tensor | Sequence[Tensor], label: Tensor) -> Tensor:
        return weighted_over_scales(self._one_scale, logits, label)

    def _one_scale(self, logits: Tensor, label: Tensor) -> Tensor:
        log_probabilities = logits.flatten(2).float().contiguous().log_softmax(dim=1)
        classes = label_at_scale(label, logits).flatten(1).long()
        cross_entropy = functional.nll_loss(log_probabilities, classes)
        if not self.dice_weight:
            return cross_entropy
        probabilities = log_probabilities[:, 1:].exp()
        truth = classes.unsqueeze(1) == torch.arange(1, logits.shape[1], device=logits.device).view(-1, 1)
        axes = (0, 2) if self.batch_dice else (2,)
        overlap = 2 * (probabilities * truth).sum(axes) + _SMOOTH
        dice = overlap / (probabilities.sum(axes) + truth.sum(axes) + _SMOOTH)
        return cross_entropy + self.dice_weight * (1 - dice.mean())
