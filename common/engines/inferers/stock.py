"""Letting MONAI's own inferers take the place of ours."""

from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer, SliceInferer
from monai.utils import ensure_tuple
from torch import Tensor

from common.engines.inferers.mirrored import Network, SliceWiseInferer, with_neighbours
from common.errors import DgsegError


def as_probabilities(scores: Tensor) -> Tensor:
    """``(classes, ...)`` as probabilities. Our inferers return those, and MONAI's return the network's logits."""
    sample = scores.flatten(1)[:, :: max(scores[0].numel() // 1000, 1)]
    is_normalised = sample.min() >= 0 and torch.allclose(sample.sum(dim=0), sample.new_ones(()), atol=0.02)
    return scores if is_normalised else scores.float().softmax(dim=0)


class OnSlices(Inferer):
    """Gives one of MONAI's inferers a volume for a 2D network, which may take adjacent slices as its channels."""

    def __init__(self, inferer: Inferer, context_slices: int) -> None:
        if isinstance(inferer, SliceInferer) and inferer.spatial_dim != 0:
            raise DgsegError(
                f"SliceInferer's spatial_dim is {inferer.spatial_dim}, but the network learns from slices along the "
                "first axis of the preprocessed volume. Use 0."
            )
        self.inferer = inferer
        self.context_slices = context_slices

    def __call__(self, inputs: Tensor, network: Network, *args: Any, **kwargs: Any) -> Tensor:
        is_sliced = isinstance(self.inferer, SliceInferer)
        if not is_sliced and len(ensure_tuple(getattr(self.inferer, "roi_size", ()))) != 3:
            return SliceWiseInferer(self.inferer, self.context_slices)(inputs, network)
        levels = np.arange(inputs.shape[2])
        stacked = torch.stack([with_neighbours(volume, levels, self.context_slices) for volume in inputs])

        def on_windows(windows: Tensor) -> Tensor:
            slices = network(windows.transpose(1, 2).flatten(0, 1))
            return slices.unflatten(0, (len(windows), -1)).transpose(1, 2)

        return self.inferer(stacked.transpose(1, 2), network if is_sliced else on_windows)
