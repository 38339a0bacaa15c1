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
_VOXELS_A_GPU_PASS = 2**21


def _voxels_a_pass(images: Tensor) -> int:
    return _VOXELS_A_GPU_PASS if images.is_cuda else _VOXELS_A_PASS


def with_neighbours(volume: Tensor, levels: np.ndarray, context_slices: int) -> Tensor:
    """A batch of the slices at ``levels`` of ``(channels, depth, ...)``, with their neighbours as more channels."""
    neighbours = torch.from_numpy(adjacent_slices(levels, volume.shape[1], context_slices))
    return volume[:, neighbours].transpose(0, 1).flatten(1, 2)


def _adapting(network: Network) -> Network:
    """MONAI Label passes a method itself, and one that adapts at test time does so in ``infer``."""
    return getattr(network, "infer", network)


class SearchingInferer(Inferer):
    """An inferer that has to find its structure first, and may be unsure that it found the right one.

    Attributes:
        first_pass_shows_all: the network's first input is the whole image, so the review flag judges that alone.
    """

    first_pass_shows_all = False

    def __call__(
        self, inputs: Tensor, network: Network, *args: Any, doubts: list[str] | None = None, **kwargs: Any
    ) -> Tensor:
        """Reasons for review are added to ``doubts``."""
        network = _adapting(network)
        return torch.stack([self.segment(image, network, [] if doubts is None else doubts) for image in inputs])

    def segment(self, image: Tensor, network: Network, doubts: list[str]) -> Tensor:
        raise NotImplementedError


class MirroredInferer(Inferer):
    """Averages the softmax over mirror images, on the whole image or in Gaussian-weighted windows.

    Args:
        window: the size of the sliding window; None for the whole image.
        mirror_axes: every combination of these spatial axes is mirrored.

    Example:
        ``MirroredInferer([96, 96], mirror_axes=[0, 1])(pictures, network)``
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
            batches = inputs.split(self._at_once(inputs, inputs.shape[2:]))
            return torch.cat([self._averaged(batch, network) for batch in batches])
        blended = sliding_window_inference(
            inputs,
            self.window,
            self._at_once(inputs, self.window),
            lambda windows: self._averaged(windows, network),
            self.overlap,
            mode="gaussian",
        )
        assert isinstance(blended, Tensor)
        return blended

    def _at_once(self, inputs: Tensor, size: Sequence[int]) -> int:
        return max(_voxels_a_pass(inputs) // (math.prod(size) * len(self.flips)), 1)

    def _averaged(self, images: Tensor, network: Network) -> Tensor:
        total = images.new_zeros(())
        together = max(_voxels_a_pass(images) // images[:, 0].numel(), 1)
        for start in range(0, len(self.flips), together):
            flips = self.flips[start : start + together]
            probabilities = _adapting(network)(torch.cat([images.flip(axes) for axes in flips])).softmax(dim=1)
            for axes, view in zip(flips, probabilities.chunk(len(flips)), strict=True):
                total = total + view.flip(axes)
        return total / len(self.flips)


class SliceWiseInferer(Inferer):
    """Runs a 2D inferer on each axial slice of a volume, with its neighbours as channels.

    Example:
        ``SliceWiseInferer(MirroredInferer([96, 96]), context_slices=3)(volumes, network)``
    """

    def __init__(self, inferer: Inferer, context_slices: int = 1) -> None:
        self.inferer = inferer
        self.context_slices = context_slices

    def __call__(self, inputs: Tensor, network: Network, *args: Any, **kwargs: Any) -> Tensor:
        levels = np.arange(inputs.shape[2])
        stacks = (with_neighbours(volume, levels, self.context_slices) for volume in inputs)
        return torch.stack([self.inferer(stack, network).transpose(0, 1) for stack in stacks])
