"""Finding one organ in a volume, and segmenting its slices from a window centred on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from scipy import ndimage, special
from torch import Tensor

from common.data.sampling import adjacent_slices
from common.engines.inferers.mirrored import MirroredInferer, Network

_SEARCH_STRIDE = 2
_SUREST = 0.9999
_SPARE_SLICES, _SPARE_PIXELS = 4, 8


def _widened(span: slice, spare: int, least: int, limit: int) -> slice:
    """``span`` with ``spare`` on each side and at least ``least`` long, moved to lie within ``0..limit``."""
    length = min(max(span.stop - span.start + 2 * spare, least), limit)
    start = min(max((span.start + span.stop - length) // 2, 0), limit - length)
    return slice(start, start + length)


def _surest_region(foreground: np.ndarray) -> np.ndarray:
    """The region with the most log-odds. A faint blob in a dark part of the scan may be larger than the organ."""
    found = foreground > 0.5
    regions, _ = ndimage.label(found)
    odds = np.bincount(regions[found], special.logit(foreground[found].clip(max=_SUREST)), minlength=1)
    return found & (regions == odds.argmax())


class OrganInferer(Inferer):
    """Searches every other slice for the organ, then segments the box around it with mirrors.

    Outside that box, all is background. An organ wider than the window gets several.

    Args:
        context_slices: how many adjacent slices become the channels of a slice.
        smoothing: the sigma, in slices, of a Gaussian that evens out the probabilities across slices.
    """

    def __init__(
        self, window: Sequence[int], context_slices: int = 1, mirror_axes: Sequence[int] = (), smoothing: float = 0.0
    ) -> None:
        self.window = window
        self.context_slices = context_slices
        self.smoothing = smoothing
        self.search = MirroredInferer(window, overlap=0.25)
        self.mirrored = MirroredInferer(window, mirror_axes=mirror_axes)

    def __call__(self, inputs: Tensor, network: Network, *args: Any, **kwargs: Any) -> Tensor:
        return torch.stack([self._segment(volume[0], network) for volume in inputs])

    def _segment(self, volume: Tensor, network: Network) -> Tensor:
        depth = len(volume)
        neighbours = torch.from_numpy(adjacent_slices(np.arange(depth), depth, self.context_slices))
        glimpse = self.search(volume[neighbours[::_SEARCH_STRIDE]], network)
        probabilities = glimpse.new_zeros(glimpse.shape[1], *volume.shape)
        probabilities[0] = 1
        organ = _surest_region(1 - glimpse[:, 0].cpu().numpy())
        for seen, *in_plane in ndimage.find_objects(organ.view(np.uint8)):
            reached = slice(seen.start * _SEARCH_STRIDE, (seen.stop - 1) * _SEARCH_STRIDE + 1)
            levels = _widened(reached, _SPARE_SLICES, 1, depth)
            box = [
                _widened(span, _SPARE_PIXELS, least, limit)
                for span, least, limit in zip(in_plane, self.window, volume.shape[1:], strict=True)
            ]
            slices = self.mirrored(volume[:, *box][neighbours[levels]], network)
            probabilities[:, levels, *box] = self._smoothed(slices).transpose(0, 1)
        return probabilities

    def _smoothed(self, slices: Tensor) -> Tensor:
        if not self.smoothing:
            return slices
        smoothed = ndimage.gaussian_filter1d(slices.cpu().numpy(), self.smoothing, axis=0, mode="nearest")
        return torch.from_numpy(smoothed).to(slices.device)
