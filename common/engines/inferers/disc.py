"""Finding the optic disc in a crop or a whole photograph, and segmenting it at full detail."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from scipy import ndimage
from torch import Tensor

from common.engines.inferers.mirrored import MirroredInferer, Network
from common.transforms.disc import Circle, Square
from common.transforms.postprocessing import largest_component
from common.transforms.resize import resize_planes

_OVERVIEW_SIDE = 192
# The disc's diameter as a share of the retina's, from 60-degree to 20-degree cameras.
_DISC_SHARES = (0.07, 0.1, 0.14, 0.2, 0.28)
_SMALLEST_SHARE, _LARGEST_SHARE = 0.06, 0.33
_PROPOSALS = 6
_LOOKS = 3


@dataclass(frozen=True)
class _Sighting:
    circle: Circle
    confidence: float


class _Overview:
    """A small copy of a picture, for telling retina from the black around it and for proposing bright spots."""

    def __init__(self, picture: Tensor) -> None:
        self.scale = max(picture.shape[1:]) / _OVERVIEW_SIDE
        size = [max(round(length / self.scale), 1) for length in picture.shape[1:]]
        small = resize_planes(picture[None], size)[0].cpu().numpy()
        peak = small.max(axis=0)
        self.lit = ndimage.binary_fill_holes(largest_component(peak > 0.12 * np.percentile(peak, 99)))
        self.brightness = small[:2].mean(axis=0)
        self.width = 2 * math.sqrt(self.lit.sum() / math.pi)
        self.shows_aperture = not self.lit[[0, 0, -1, -1], [0, -1, 0, -1]].any()

    def bright_spots(self) -> list[Circle]:
        """Round patches that are brighter than the retina around them, the most so first."""
        # The aperture's rim often glares.
        inside = ndimage.binary_erosion(self.lit, iterations=2).astype(np.float32)

        def mean(sigma: float) -> np.ndarray:
            weights = ndimage.gaussian_filter(inside, sigma, mode="constant")
            return ndimage.gaussian_filter(self.brightness * inside, sigma, mode="constant") / (weights + 1e-6)

        diameters = [share * self.width for share in _DISC_SHARES]
        contrast = np.stack([(mean(diameter / 4) - mean(diameter / 2)) * inside for diameter in diameters])
        peaks = np.argwhere((contrast == ndimage.maximum_filter(contrast, (3, 9, 9))) & (contrast > 1e-3))
        strongest = peaks[np.argsort(-contrast[tuple(peaks.T)], kind="stable")[:_PROPOSALS]]
        return [
            Circle(self.scale * (row + 0.5), self.scale * (column + 0.5), self.scale * diameters[level])
            for level, row, column in strongest.tolist()
        ]

    def could_be_disc(self, circle: Circle) -> bool:
        """Whether the circle has a disc's size for this retina, and mostly retina around it."""
        size = circle.diameter / self.scale
        if size < _SMALLEST_SHARE * self.width or (self.shows_aperture and size > _LARGEST_SHARE * self.width):
            return False
        rows, columns = (np.indices(self.lit.shape) + 0.5) * self.scale
        distance = np.hypot(rows - circle.row, columns - circle.column) / (circle.diameter / 2)
        ring = (distance > 1.1) & (distance < 1.5)
        return bool(self.lit[ring].sum() > 0.55 * ring.sum())


class DiscInferer(Inferer):
    """Segments the cup and disc in a picture of any size. With no disc, all is background.

    The network looks at the whole picture, as if it were a crop, and, unless that settles it, at the
    brightest round spots. Each look is centred and scaled on the disc that the last one showed. The most
    confident disc that stays in place is segmented once more, with mirrors.

    Args:
        size: the size of the network's crops.
        share: the share of a crop's side that the disc spans, as in training.
        confidence: the least mean probability, over a disc, for it to count as one.
    """

    def __init__(
        self, size: Sequence[int], share: float, confidence: float = 0.92, mirror_axes: Sequence[int] = (0, 1)
    ) -> None:
        self.size = size
        self.share = share
        self.confidence = confidence
        self.mirrored = MirroredInferer(mirror_axes=mirror_axes)

    def __call__(self, inputs: Tensor, network: Network, *args: Any, **kwargs: Any) -> Tensor:
        return torch.stack([self._segment(picture, network) for picture in inputs])

    def _segment(self, picture: Tensor, network: Network) -> Tensor:
        probabilities = picture.new_zeros(3, *picture.shape[1:])
        probabilities[0] = 1
        if disc := self._find(picture, network):
            square = Square.around(disc.circle, self.share)
            square.paste(self.mirrored(square.cut(picture, self.size)[None], network)[0], probabilities)
        return probabilities

    def _find(self, picture: Tensor, network: Network) -> _Sighting | None:
        overview = _Overview(picture)
        rows, columns = picture.shape[1:]
        as_crop = self._follow(
            [Circle(rows / 2, columns / 2, self.share * min(rows, columns))], picture, network, overview
        )
        if as_crop and overview.lit.mean() > 0.95:
            return as_crop[0]
        sightings = as_crop + self._follow(overview.bright_spots(), picture, network, overview)
        return max(sightings, key=lambda sighting: sighting.confidence, default=None)

    def _follow(self, guesses: list[Circle], picture: Tensor, network: Network, overview: _Overview) -> list[_Sighting]:
        settled: list[_Sighting] = []
        for _ in range(_LOOKS):
            if not guesses:
                break
            squares = [Square.around(guess, self.share) for guess in guesses]
            backgrounds = network(torch.stack([square.cut(picture, self.size) for square in squares])).softmax(dim=1)[
                :, 0
            ]
            moved: list[_Sighting] = []
            for guess, square, background in zip(guesses, squares, backgrounds.cpu(), strict=True):
                if seen := self._sight(1 - background, square):
                    (settled if _agree(seen.circle, guess) else moved).append(seen)
            guesses = [seen.circle for seen in moved if overview.could_be_disc(seen.circle)]
        return [seen for seen in settled if seen.confidence >= self.confidence and overview.could_be_disc(seen.circle)]

    def _sight(self, disc_probability: Tensor, square: Square) -> _Sighting | None:
        disc = torch.from_numpy(largest_component((disc_probability > 0.5).numpy()))
        if disc.float().mean() < 0.01:
            return None
        return _Sighting(square.locate(Circle.of(disc), self.size[0]), float(disc_probability[disc].mean()))


def _agree(first: Circle, second: Circle, tolerance: float = 0.12) -> bool:
    apart = math.hypot(first.row - second.row, first.column - second.column)
    return max(apart, abs(first.diameter - second.diameter)) < tolerance * second.diameter
