"""Averaging over mirror images, on a whole image, in windows, or slice by slice."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer, sliding_window_inference
from torch import Tensor

from common.data.sampling import adjacent_slices

Network = Callable[[Tensor], Tensor]

# One pass of this size keeps a processor busy and its cache warm.
_VOXELS_A_PASS = 2**18


class MirroredInferer(Inferer):
    """Averages the softmax over mirror images, on the whole image or in Gaussian-weighted windows.

    Args:
        window: the size of the sliding window; None for the whole image.
        mirror_axes: every combination of these spatial axes is mirrored.
    """

    def __init__(
        self, window: Sequence[int] | None = None, overlap: float = 0.5, mirror_axes: Sequence[int] = ()
    ) -> None:
        self.window = window
        self.overlap = overlap
        choices = itertools.product(*[((), (axis + 2,)) for axis in mirror_axes])
        self.flips: list[tuple[int, ...]] = [sum(choice, ()) for choice in choices]

    def __call__(self, inputs: Tensor, network: Network, *args: Any, **kwargs: Any) -> Tensor:
        if self.window is None:
            batches = inputs.split(self._at_once(inputs.shape[2:]))
            return torch.cat([self._averaged(batch, network) for batch in batches])
        blended = sliding_window_inference(
            inputs,
            self.window,
            self._at_once(self.window),
            lambda windows: self._averaged(windows, network),
            self.overlap,
            mode="gaussian",
        )
        assert isinstance(blended, Tensor)
        return blended

    def _at_once(self, size: Sequence[int]) -> int:
        return max(_VOXELS_A_PASS // (math.prod(size) * len(self.flips)), 1)

    def _averaged(self, images: Tensor, network: Network) -> Tensor:
        total = images.new_zeros(())
        together = max(_VOXELS_A_PASS // images[:, 0].numel(), 1)
        for start in range(0, len(self.flips), together):
            flips = self.flips[start : start + together]
            probabilities = network(torch.cat([images.flip(axes) for axes in flips])).softmax(dim=1)
            for axes, view in zip(flips, probabilities.chunk(len(flips)), strict=True):
                total = total + view.flip(axes)
        return total / len(self.flips)


class SliceWiseInferer(Inferer):
    """Runs a 2D inferer on each axial slice of a volume, with its neighbours as channels."""

    def __init__(self, inferer: Inferer, context_slices: int = 1) -> None:
        self.inferer = inferer
        self.context_slices = context_slices

    def __call__(self, inputs: Tensor, network: Network, *args: Any, **kwargs: Any) -> Tensor:
        depth = inputs.shape[2]
        neighbours = torch.from_numpy(adjacent_slices(np.arange(depth), depth, self.context_slices))
        return torch.stack([self.inferer(volume[0, neighbours], network).transpose(0, 1) for volume in inputs])
