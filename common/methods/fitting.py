"""Adding instance norms to a pretrained encoder without undoing what it has learned."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from common.arguments import as_flag
from common.methods.base import Method, Training
from common.networks import Backbone, InstanceNorm, Rescale
from common.networks.norms import channel_deviations, spatial_mean

Affine = InstanceNorm | Rescale
_SAMPLES = 32


def source_images(training: Training) -> Tensor:
    """Enough unaugmented samples to tell the scale of an encoder's features."""
    return torch.cat([batch["image"] for batch in training.source_batches(_SAMPLES, 0)])


class WithFittedNorms(Method):
    """A method whose norms start by giving each channel the mean and deviation that it had without them.

    A fresh norm gives every channel a deviation of one, which the pretrained layers after it have never seen.

    Args:
        fit_norms: False leaves the norms fresh, as the papers do. So does an encoder that is not pretrained.
    """

    published_options: ClassVar[dict[str, Any]] = {"fit_norms": False}

    def __init__(
        self, backbone: Backbone, num_classes: int, num_sites: int, *, fit_norms: bool = True, **options: Any
    ) -> None:
        super().__init__(backbone, num_classes, num_sites, **options)
        self.fits_norms = as_flag(fit_norms, "fit_norms")
        self._norms: list[tuple[InstanceNorm, Affine]] = []

    def fit_later(self, norm: InstanceNorm, affine: Affine, replaced: nn.Module | None = None) -> None:
        """Have ``affine`` restore what ``norm`` takes away, or take over from the batch norm that they ``replaced``."""
        if replaced is None:
            self._norms.append((norm, affine))
        elif self.fits_norms and self.backbone.is_pretrained:
            affine.load_state_dict(dict(replaced.named_parameters()))

    def before_training(self, training: Training) -> None:
        super().before_training(training)
        if not (self.fits_norms and self.backbone.is_pretrained):
            return
        with ExitStack() as hooks, torch.no_grad(), training.autocast():
            for norm, affine in self._norms:
                if not affine.bias.any():  # Otherwise it was learned, by the bundle that this run starts from.
                    hooks.enter_context(norm.register_forward_pre_hook(_fitting(affine)))
            # In one pass, so that each norm is fitted to what the fitted ones before it give.
            self.backbone.train().encode(source_images(training))


def _fitting(affine: Affine) -> Callable[[nn.Module, tuple[Tensor]], None]:
    def fit(_: nn.Module, inputs: tuple[Tensor]) -> None:
        affine.weight.copy_(channel_deviations(inputs[0]))
        affine.bias.copy_(spatial_mean(inputs[0].float()).mean(dim=0))

    return fit
