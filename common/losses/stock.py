"""Letting MONAI's and torch's own losses take the place of ours."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from monai.networks import one_hot
from torch import Tensor, nn

from common.errors import DgsegError
from common.losses.segmentation import label_at_scale, weighted_over_scales


def as_criterion(loss: Any) -> Callable[[Tensor | Sequence[Tensor], Tensor], Tensor]:
    """A loss of logits at several scales and of class numbers. One of ours, or a user's like it, already is one.

    Example:
        ``as_criterion(DiceCELoss(softmax=True))([fine_logits, coarse_logits], label)``
    """
    if not isinstance(loss, nn.modules.loss._Loss):
        return loss
    parts = list(loss.modules())
    for part in parts:
        has_no_activation = not any(getattr(part, name, None) for name in ("softmax", "sigmoid", "other_act"))
        if hasattr(part, "softmax") and has_no_activation:
            raise DgsegError(f"{type(loss).__name__} would take logits for probabilities. Give it softmax: true.")
    takes_classes = any(getattr(part, "to_onehot_y", False) for part in parts)

    def one_scale(logits: Tensor, label: Tensor) -> Tensor:
        classes = label_at_scale(label, logits).long()
        with torch.autocast(logits.device.type, enabled=False):
            target = classes if takes_classes else one_hot(classes, logits.shape[1])
            return loss.to(logits.device)(logits.float().contiguous(), target).mean()

    return lambda logits, label: weighted_over_scales(one_scale, logits, label)
