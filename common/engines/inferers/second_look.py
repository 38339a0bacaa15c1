"""Segmenting a picture, and then looking again, more closely, at what was found."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from torch import Tensor

from common.engines.inferers.mirrored import Network, SearchingInferer
from common.regions import widened
from common.transforms.resize import resize_planes

_POSSIBLE = 0.2
_MOST_CLOSE_UPS = 2
# A close-up is this many times as wide as its finding, so that it shows the tissue around it.
_SURROUNDINGS = 2.5
# As shares of the picture's side: the narrowest close-up, and the size to which each is enlarged.
_NARROWEST, _ENLARGED = 0.4, 0.75


class SecondLookInferer(SearchingInferer):
    """Averages the whole picture's probabilities with those of a second view, which is upside down.

    For a small finding, that view is an enlarged close-up. If the first view shows nothing, there is no second.

    Example:
        ``SecondLookInferer()(pictures, network)``
    """

    first_pass_shows_all = True

    def segment(self, image: Tensor, network: Network, doubts: list[str]) -> Tensor:
        probabilities = network(image[None]).float().softmax(dim=1)[0]
        size = image.shape[1:]
        findings = _findings(1 - probabilities[0].cpu().numpy())
        shares = [_SURROUNDINGS * max(_lengths(box) / size) for box in findings]
        if any(share > _ENLARGED for share in shares):
            return (probabilities + _upside_down(image, network, size)) / 2
        enlarged = [round(_ENLARGED * length) for length in size]
        for box, share in zip(findings, shares, strict=True):
            sides = [round(max(share, _NARROWEST) * length) for length in size]
            close_up = [widened(span, 0, side, length) for span, side, length in zip(box, sides, size, strict=True)]
            probabilities[:, *close_up].lerp_(_upside_down(image[:, *close_up], network, enlarged), 0.5)
        return probabilities


def _lengths(box: Sequence[slice]) -> np.ndarray:
    return np.array([span.stop - span.start for span in box])


def _findings(foreground: np.ndarray) -> list[tuple[slice, ...]]:
    """The boxes of the regions that hold the most probability."""
    is_possible = foreground > _POSSIBLE
    numbered, _ = ndimage.label(is_possible)
    weights = np.bincount(numbered[is_possible], foreground[is_possible])[1:]
    boxes = ndimage.find_objects(numbered)
    return [boxes[index] for index in np.argsort(-weights)[:_MOST_CLOSE_UPS]]


def _upside_down(picture: Tensor, network: Network, size: Sequence[int]) -> Tensor:
    """The probabilities on the grid of ``picture``, from a view of it that is turned half round and has ``size``."""
    probabilities = network(resize_planes(picture[None], size).flip(2, 3)).float().softmax(dim=1).flip(2, 3)
    return resize_planes(probabilities, picture.shape[1:])[0]
