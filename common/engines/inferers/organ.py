"""Finding one organ in a volume, and segmenting its slices from a window centred on it."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage, special
from torch import Tensor

from common.engines.inferers.mirrored import MirroredInferer, Network, SearchingInferer, with_neighbours
from common.regions import extent, widened

_SEARCH_STRIDE = 2
_SURE, _SUREST = 0.95, 0.9999
# How much a voxel's log-odds count when it is not sure. They decide only where no region has sure voxels.
_UNSURE_WEIGHT = 0.02
# How far from the middle of a slice an organ usually lies, as a share of the slice's side.
_USUAL_OFFSET = 0.3
# A second region with this share of the first one's evidence is a doubt.
_CLOSE_RUNNER_UP = 0.3
_SPARE_SLICES, _SPARE_PIXELS = 4, 8


def surest_region(foreground: np.ndarray) -> tuple[np.ndarray, bool]:
    """The region of a stack of slices that is likeliest to be the organ, and whether another comes close.

    A false region can be several times as large as the organ, but little of it is sure, and it lies further out.
    """
    found = foreground > 0.5
    regions, count = ndimage.label(found)
    if count < 2:
        return found, False
    numbers = regions[found] - 1
    odds = special.logit(foreground[found].clip(max=_SUREST))
    evidence = np.bincount(numbers, (odds - special.logit(_SURE)).clip(min=0) + _UNSURE_WEIGHT * odds)
    places = (np.argwhere(found)[:, 1:] + 0.5) / found.shape[1:] - 0.5
    centres = np.stack([np.bincount(numbers, place) for place in places.T]) / np.bincount(numbers)
    best = int((evidence * np.exp(-0.5 * (centres**2).sum(axis=0) / _USUAL_OFFSET**2)).argmax())
    return regions == best + 1, bool(np.delete(evidence, best).max() > _CLOSE_RUNNER_UP * evidence[best])


class OrganInferer(SearchingInferer):
    """Searches every other slice for the organ, then segments the box around it with mirrors.

    Outside that box, all is background. An organ wider than the window gets several.

    Args:
        context_slices: how many adjacent slices become the channels of a slice.
        smoothing: the sigma, in slices, of a Gaussian that evens out the probabilities across slices.
        search_window: a larger window for the search, which then repeats less work where windows overlap.

    Example:
        ``OrganInferer([112, 112], context_slices=3, mirror_axes=[1])(volumes, network)``
    """

    def __init__(
        self,
        window: Sequence[int],
        *,
        context_slices: int = 1,
        mirror_axes: Sequence[int] = (),
        smoothing: float = 0.0,
        search_window: Sequence[int] | None = None,
    ) -> None:
        self.window = window
        self.context_slices = context_slices
        self.smoothing = smoothing
        self.search_window = np.maximum(search_window or window, window)
        self.mirrored = MirroredInferer(window, mirror_axes=mirror_axes)

    def segment(self, image: Tensor, network: Network, doubts: list[str]) -> Tensor:
        depth = image.shape[1]
        # A smaller slice is padded only up to the window that the network was trained on.
        search = MirroredInferer(np.clip(image.shape[2:], self.window, self.search_window).tolist(), overlap=0.25)
        glimpse = search(with_neighbours(image, np.arange(0, depth, _SEARCH_STRIDE), self.context_slices), network)
        probabilities = glimpse.new_zeros(glimpse.shape[1], *image.shape[1:])
        probabilities[0] = 1
        organ, has_rival = surest_region(1 - glimpse[:, 0].cpu().numpy())
        if has_rival:
            doubts.append("Another place looks nearly as much like the organ. Check that the mask is on it.")
        if not organ.any():
            return probabilities
        seen, *in_plane = (extent(organ, axis) for axis in range(3))
        reached = slice(seen.start * _SEARCH_STRIDE, (seen.stop - 1) * _SEARCH_STRIDE + 1)
        levels = widened(reached, _SPARE_SLICES, 1, depth)
        box = [
            widened(span, _SPARE_PIXELS, least, limit)
            for span, least, limit in zip(in_plane, self.window, image.shape[2:], strict=True)
        ]
        stack = with_neighbours(image[:, :, *box], np.arange(depth)[levels], self.context_slices)
        slices = self.mirrored(stack, network)
        probabilities[:, levels, *box] = self._smoothed(slices).transpose(0, 1)
        return probabilities

    def _smoothed(self, slices: Tensor) -> Tensor:
        if not self.smoothing:
            return slices
        smoothed = ndimage.gaussian_filter1d(slices.cpu().numpy(), self.smoothing, axis=0, mode="nearest")
        return torch.from_numpy(smoothed).to(slices.device)
